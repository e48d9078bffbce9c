"""Reads a shuffled lane, whose windows have blocks from all over the data, in the way that costs least.

Where a seek is cheap, a window's blocks are read when it is due. Otherwise each seek also serves later windows, whose
rows wait in a stash. None of this changes the order.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from xloader.engine.fragments import MOST_UNSORTED_BYTES, Sorter, Stash
from xloader.engine.lanes import LaneReader
from xloader.engine.reading import Budget, Reading
from xloader.engine.windows import Window, build_window
from xloader.formats.base import CHUNK_BYTES
from xloader.plan.order import Pieces, ShuffledLane, power_of_two_below
from xloader.ranges import bounds_of, cut, lengths_of, merged, ranges_of, runs_of
from xloader.workers import Task

_MOST_WAITING_BLOCKS = 1 << 19  # Each takes some memory, wherever its rows are.
# A stream is read this many times as far as its seek costs, if it can be.
_READ_PER_SEEK = 4
_LOCAL_READ_PER_SEEK = 2  # If one block is that long, making rows wait would cost more than it saves.
_MOST_BLOCKS_IN_A_READ = 16
# As multiples of the rows that are wanted: the cost at which a lane is better read whole.
_MOST_LOCAL_COST, _MOST_REMOTE_COST = 3, 1.4


class Depth(NamedTuple):
    """A stream is read for `windows` at a time. `together`, all are read at once, in stored order; or else in turns."""

    windows: int
    together: bool


def choose_depth(
    lane: ShuffledLane, seek_rows: Callable[[int], int], units: int, is_remote: bool, room: Callable[[], int]
) -> Depth:
    """`seek_rows` takes the ranges in one read, as `Source.seek_rows` does. `room` tells how many rows can wait."""
    if lane.windows <= 1:
        return Depth(1, False)
    blocks_in_a_read = min(max(1, lane.rows // lane.windows // lane.block_rows // units), _MOST_BLOCKS_IN_A_READ)
    if seek_rows(blocks_in_a_read) * (_READ_PER_SEEK if is_remote else _LOCAL_READ_PER_SEEK) <= lane.block_rows:
        return Depth(1, False)
    seek = seek_rows(1) / lane.block_rows
    most = 1 + min(room(), _MOST_WAITING_BLOCKS * lane.block_rows) * lane.windows // lane.rows
    # In turns, a stream has half of what it last read still waiting.
    depth = power_of_two_below(min(int(2 * _READ_PER_SEEK * seek), lane.run_blocks, 2 * most - 1))
    cost, passes = 1 + seek / depth, -(-lane.windows // most)
    if passes < cost and (2 * depth >= lane.windows or cost > (_MOST_REMOTE_COST if is_remote else _MOST_LOCAL_COST)):
        return Depth(-(-lane.windows // passes), True)
    return Depth(depth, False)


class _Read:
    """Ascending pieces, read by one task after another."""

    def __init__(self, reading: Reading, pieces: Pieces, stash: Stash) -> None:
        self._chunks = reading.reads.watch(reading.read(merged(pieces.ranges)))
        self._sorter = Sorter(reading, pieces, stash)

    def advance(self, rows: int) -> None:
        while self._sorter.rows < rows:
            self._sorter.add(next(self._chunks))

    def finish(self) -> None:
        for chunk in self._chunks:
            self._sorter.add(chunk)
        self._sorter.flush()


class SweepingReader(LaneReader):
    _lane: ShuffledLane

    def __init__(self, epoch: int, lane: ShuffledLane, reading: Reading, budget: Budget) -> None:
        super().__init__(epoch, lane)
        self._reading, self._budget = reading, budget
        units = len(reading.selection.source.units.rows)
        self._depth = choose_depth(lane, reading.seek_rows, units, reading.is_remote, self._room)
        self._stash = Stash(budget, reading.reads.scratch)
        self._first = self._next = -1
        self._swept: list[Task[None]] = []

    def _room(self) -> int:
        in_memory = self._budget.waiting // self._reading.row_bytes
        return in_memory + (self._budget.scratch() // self._reading.row_bytes if in_memory < self.rows else 0)

    def _submit(self, window: int) -> Task[Window]:
        lane, reading, memory = self._lane, self._reading, self._budget.window
        if window != self._next:
            self._first, self._stash = window, Stash(self._budget, reading.reads.scratch)
        self._next, stash = window + 1, self._stash
        stash.mark_due(window)
        depth, together = self._depth
        if not together:
            self._sweep(lane.pieces_due(window, depth, window == self._first))
        elif (window - self._first) % depth == 0:
            self._sweep(lane.pieces(window, min(window + depth, lane.windows)))

        def build() -> Window:
            return build_window(stash.take(window), lane.shuffle(window), reading, memory)

        return reading.reads.workers.submit(build, self._swept, urgent=True)

    def _sweep(self, pieces: Pieces) -> None:
        if not len(pieces.windows):
            return
        reading, by_start = self._reading, np.argsort(pieces.ranges[:, 0])
        ranges, windows = pieces.ranges[by_start], pieces.windows[by_start]
        offsets, bounds = bounds_of(lengths_of(ranges)), reading.read_bounds(ranges)
        places, origin, numbers = cut(ranges_of(offsets[:-1], offsets[1:]), bounds)
        ranges, windows = places + (ranges[:, 0] - offsets[:-1])[origin, None], windows[origin]
        unsorted = min(CHUNK_BYTES * self._depth.windows, MOST_UNSORTED_BYTES)
        tasks = self._swept
        for run, rows in zip(runs_of(numbers), np.diff(bounds).tolist(), strict=True):
            read = _Read(reading, Pieces(ranges[run], windows[run]), self._stash)
            stops = range(reading.task_rows, rows - reading.task_rows // 2, reading.task_rows)
            steps: list[Callable[[], None]] = [*(partial(read.advance, stop) for stop in stops), read.finish]
            tasks.append(reading.reads.submit(steps, reading.reader_bytes + unsorted))
        self._swept = [reading.reads.workers.submit(_do_nothing, tasks)]


def _do_nothing() -> None:
    """One task stands for all reads so far."""
