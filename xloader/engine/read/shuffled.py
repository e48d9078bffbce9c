"""Reads a shuffled lane, whose windows have blocks from all over the data, in the way that costs least.

Where a seek is cheap, a window's blocks are read when it is due. Otherwise each seek also serves later windows, whose
rows wait in a `FragmentStore`. None of this changes the order.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from xloader.engine.read.fragments import MAX_UNSORTED_BYTES, FragmentSorter, FragmentStore
from xloader.engine.read.lane import LaneReader
from xloader.engine.read.spec import LaneBudget, ReadSpec
from xloader.engine.read.windows import Window, build_window
from xloader.formats.base import CHUNK_BYTES
from xloader.plan.order import Blocks, ShuffledLane, power_of_two_below
from xloader.runtime.threads import Task
from xloader.utils.ranges import bounds_of, cut, lengths_of, merged, ranges_of, runs_of

_MAX_WAITING_BLOCKS = 1 << 19  # Each takes some memory, wherever its rows are.
# A stream is read this many times as far as its seek costs, if it can be.
_READ_PER_SEEK = 4
_LOCAL_READ_PER_SEEK = 2  # If one block is that long, making rows wait would cost more than it saves.
_MAX_BLOCKS_IN_A_READ = 16
# As multiples of the rows that are wanted: the cost at which a lane is better read whole.
_MAX_LOCAL_COST, _MAX_REMOTE_COST = 3, 1.4


class ReadDepth(NamedTuple):
    """How far ahead each stream is read: for `windows` at a time. All streams are read `together`, or else in turns."""

    windows: int
    together: bool


def choose_depth(
    lane: ShuffledLane, seek_rows: Callable[[int], int], units: int, is_remote: bool, room: Callable[[], int]
) -> ReadDepth:
    """The cheapest depth. `seek_rows` takes the ranges in one read, and `room` tells how many rows can wait."""
    if lane.windows <= 1:
        return ReadDepth(1, False)
    blocks_in_a_read = min(max(1, lane.rows // lane.windows // lane.block_rows // units), _MAX_BLOCKS_IN_A_READ)
    if seek_rows(blocks_in_a_read) * (_READ_PER_SEEK if is_remote else _LOCAL_READ_PER_SEEK) <= lane.block_rows:
        return ReadDepth(1, False)
    seek = seek_rows(1) / lane.block_rows
    most = 1 + min(room(), _MAX_WAITING_BLOCKS * lane.block_rows) * lane.windows // lane.rows
    # In turns, a stream has half of what it last read still waiting.
    depth = power_of_two_below(min(int(2 * _READ_PER_SEEK * seek), lane.run_blocks, 2 * most - 1))
    cost, passes = 1 + seek / depth, -(-lane.windows // most)
    if passes < cost and (2 * depth >= lane.windows or cost > (_MAX_REMOTE_COST if is_remote else _MAX_LOCAL_COST)):
        return ReadDepth(-(-lane.windows // passes), True)
    return ReadDepth(depth, False)


class _Read:
    """Ascending blocks, read by one task after another."""

    def __init__(self, spec: ReadSpec, blocks: Blocks, store: FragmentStore) -> None:
        self._chunks = spec.queue.watch(spec.read(merged(blocks.ranges)))
        self._sorter = FragmentSorter(spec, blocks, store)

    def advance(self, rows: int) -> None:
        while self._sorter.rows < rows:
            self._sorter.add(next(self._chunks))

    def finish(self) -> None:
        for chunk in self._chunks:
            self._sorter.add(chunk)
        self._sorter.flush()


class ShuffledLaneReader(LaneReader):
    """Reads a shuffled lane. A sweep reads blocks in stored order, for one window or several."""

    _lane: ShuffledLane

    def __init__(self, epoch: int, lane: ShuffledLane, spec: ReadSpec, budget: LaneBudget) -> None:
        super().__init__(epoch, lane)
        self._spec, self._budget = spec, budget
        units = len(spec.row_set.reader.units.rows)
        self._depth = choose_depth(lane, spec.seek_rows, units, spec.is_remote, self._room)
        self._store = FragmentStore(budget, spec.queue.scratch)
        self._first = self._next = -1
        self._swept: list[Task[None]] = []

    def _room(self) -> int:
        row_bytes = self._spec.row_bytes + self._spec.overlap_bytes // self._lane.block_rows
        in_memory = self._budget.waiting // row_bytes
        return in_memory + (self._budget.scratch() // row_bytes if in_memory < self.rows else 0)

    def _submit(self, window: int, after: Sequence[Task[Any]]) -> Task[Window]:
        lane, spec, memory = self._lane, self._spec, self._budget.window
        if window != self._next:
            self._first, self._store = window, FragmentStore(self._budget, spec.queue.scratch)
        self._next, store = window + 1, self._store
        store.mark_due(window)
        depth, together = self._depth
        order = spec.queue.pool.submit(partial(lane.shuffle, window))
        if not together:
            self._sweep(lane.blocks_due(window, depth, window == self._first))
        elif (window - self._first) % depth == 0:
            self._sweep(lane.blocks(window, min(window + depth, lane.windows)))

        def build() -> Window:
            return build_window(store.take(window), order.result, spec, memory)

        return spec.queue.pool.submit(build, [order, *self._swept, *after], urgent=True)

    def _sweep(self, blocks: Blocks) -> None:
        if not len(blocks.windows):
            return
        spec, by_start = self._spec, np.argsort(blocks.ranges[:, 0])
        ranges, windows = blocks.ranges[by_start], blocks.windows[by_start]
        offsets, bounds = bounds_of(lengths_of(ranges)), spec.read_bounds(ranges)
        places, origin, numbers = cut(ranges_of(offsets[:-1], offsets[1:]), bounds)
        ranges, windows = places + (ranges[:, 0] - offsets[:-1])[origin, None], windows[origin]
        unsorted = min(CHUNK_BYTES * self._depth.windows, MAX_UNSORTED_BYTES)
        tasks = self._swept
        for run, rows in zip(runs_of(numbers), np.diff(bounds).tolist(), strict=True):
            read = _Read(spec, Blocks(ranges[run], windows[run]), self._store)
            stops = range(spec.task_rows, rows - spec.task_rows // 2, spec.task_rows)
            steps: list[Callable[[], None]] = [*(partial(read.advance, stop) for stop in stops), read.finish]
            tasks.append(spec.queue.submit(steps, spec.reader_bytes + unsorted))
        self._swept = [spec.queue.pool.submit(_do_nothing, tasks)]


def _do_nothing() -> None:
    """One task stands for all reads so far."""
