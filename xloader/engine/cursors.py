"""Reads a lane that is not shuffled: forward, with a read left open from one window to the next."""

from functools import partial
from itertools import pairwise

import numpy as np

from xloader.engine.fragments import Chunk, Sorter, Stash
from xloader.engine.lanes import LaneReader
from xloader.engine.reading import Reading
from xloader.engine.windows import Window, build_window
from xloader.formats.base import Lost
from xloader.plan.order import Pieces, StoredLane
from xloader.ranges import one_range
from xloader.workers import Task

# A lane has one such read open at a time.
_HEAVY_READER_BYTES = 128 << 20


class _Cursor:
    """Rows `start` to `end`, read by one task after another."""

    def __init__(self, reading: Reading, start: int, end: int) -> None:
        self._reading = reading
        self._chunks = reading.reads.watch(reading.read(one_range(start, end)))
        self._left_over: Chunk | None = None
        self.planned, self.end = start, end

    def take(self, start: int, stop: int, stash: Stash) -> None:
        sorter = Sorter(self._reading, Pieces(one_range(start, stop), np.zeros(1, np.int64)), stash, borrows=True)
        while rows := stop - start - sorter.rows:
            chunk = next(self._chunks) if self._left_over is None else self._left_over
            chunk, self._left_over = _cut(chunk, rows) if chunk.num_rows > rows else (chunk, None)
            sorter.add(chunk)
        sorter.flush()
        if stop == self.end:  # A format checks what follows its last row, such as a gzip trailer, when asked for more.
            for _ in self._chunks:
                pass


def _cut(chunk: Chunk, rows: int) -> tuple[Chunk, Chunk]:
    if isinstance(chunk, Lost):
        return Lost(rows), Lost(chunk.num_rows - rows)
    return chunk.slice(0, rows), chunk.slice(rows)


class ForwardReader(LaneReader):
    """Without `stays_open`, each window seeks anew."""

    _lane: StoredLane

    def __init__(self, epoch: int, lane: StoredLane, reading: Reading, stays_open: bool) -> None:
        super().__init__(epoch, lane)
        self._reading, self._stays_open = reading, stays_open
        self._cursor: _Cursor | None = None
        self._latest: list[Task[None]] = []

    def _submit(self, window: int) -> Task[Window]:
        reading, stash = self._reading, Stash.unbounded(self._reading)
        first, last = (self._lane.first + self._lane.window_start(each) for each in (window, window + 1))
        reads, start = [], first
        if self._cursor and self._cursor.planned == first < self._cursor.end:
            start = min(last, self._cursor.end)
            reads.append(self._advance(self._cursor, start, stash))
        bounds = (start + reading.read_bounds(one_range(start, last))).tolist() if start < last else []
        for start, stop in pairwise(bounds):
            self._cursor = _Cursor(reading, start, self._end_for(stop) if stop == last else stop)
            if not self._stays_open:
                reads.append(
                    reading.reads.submit([partial(self._cursor.take, start, stop, stash)], reading.reader_bytes)
                )
                continue
            if reading.reader_bytes <= _HEAVY_READER_BYTES:
                self._latest = []
            reads.append(self._advance(self._cursor, stop, stash))

        def build() -> Window:
            return build_window(stash.take(0), np.arange(last - first, dtype=np.uint32), reading, float("inf"))

        return reading.reads.workers.submit(build, reads, urgent=True)

    def _end_for(self, stop: int) -> int:
        """Where a read that reaches the end of a window should end, given what the next would pay to seek."""
        stretches, worth = self._reading.selection.stretches, self._reading.rows_worth_a_seek
        if not self._stays_open or worth < self._lane.window_start(1):
            return stop
        unit_stop = stretches.unit.searchsorted(stretches.unit[stretches.holding(stop - 1)], "right")
        end = min(int(stretches.bounds[unit_stop]), self._lane.first + self._lane.rows)
        return end if end - stop < 2 * worth else stop + worth

    def _advance(self, cursor: _Cursor, stop: int, stash: Stash) -> Task[None]:
        take, cursor.planned = partial(cursor.take, cursor.planned, stop, stash), stop
        self._latest = [self._reading.reads.workers.submit(take, self._latest)]
        return self._latest[0]
