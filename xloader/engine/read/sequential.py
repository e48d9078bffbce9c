"""Reads a lane that is not shuffled: forward, with a read left open from one window to the next."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from xloader.engine.read.fragments import Chunk, FragmentSorter, FragmentStore
from xloader.engine.read.lane import LaneReader
from xloader.engine.read.spec import ReadSpec
from xloader.engine.read.windows import Window, build_window
from xloader.formats.base import LostRows
from xloader.plan.order import Blocks, StoredLane
from xloader.runtime.threads import Task
from xloader.utils.ranges import one_range

# A lane has one such read open at a time.
_HEAVY_READER_BYTES = 128 << 20


class _OpenRead:
    """Rows `start` to `end`, read by one task after another."""

    def __init__(self, spec: ReadSpec, start: int, end: int) -> None:
        self._spec = spec
        self._chunks = spec.queue.watch(spec.read(one_range(start, end)))
        self._left_over: Chunk | None = None
        self.planned, self.end = start, end

    def take(self, start: int, stop: int, store: FragmentStore) -> None:
        sorter = FragmentSorter(self._spec, Blocks(one_range(start, stop), np.zeros(1, np.int64)), store, borrows=True)
        while rows := stop - start - sorter.rows:
            chunk = next(self._chunks) if self._left_over is None else self._left_over
            chunk, self._left_over = _cut(chunk, rows) if chunk.num_rows > rows else (chunk, None)
            sorter.add(chunk)
        sorter.flush()
        if stop == self.end:  # A format checks what follows its last row, such as a gzip trailer, when asked for more.
            for _ in self._chunks:
                pass


def _cut(chunk: Chunk, rows: int) -> tuple[Chunk, Chunk]:
    if isinstance(chunk, LostRows):
        return LostRows(rows), LostRows(chunk.num_rows - rows)
    return chunk.slice(0, rows), chunk.slice(rows)


class SequentialLaneReader(LaneReader):
    """Reads a lane in stored order. Without `stays_open`, each window seeks anew."""

    _lane: StoredLane

    def __init__(self, epoch: int, lane: StoredLane, spec: ReadSpec, stays_open: bool) -> None:
        super().__init__(epoch, lane)
        self._spec, self._stays_open = spec, stays_open
        self._open_read: _OpenRead | None = None
        self._latest: list[Task[None]] = []

    def _submit(self, window: int, after: Sequence[Task[Any]]) -> Task[Window]:
        spec, store = self._spec, FragmentStore.unbounded(self._spec)
        first, last = (self._lane.first + self._lane.window_start(each) for each in (window, window + 1))
        queue, start = [], first
        if self._open_read and self._open_read.planned == first < self._open_read.end:
            start = min(last, self._open_read.end)
            queue.append(self._advance(self._open_read, start, store))
        bounds = (start + spec.read_bounds(one_range(start, last))).tolist() if start < last else []
        for start, stop in pairwise(bounds):
            self._open_read = _OpenRead(spec, start, self._end_for(stop) if stop == last else stop)
            if not self._stays_open:
                queue.append(spec.queue.submit([partial(self._open_read.take, start, stop, store)], spec.reader_bytes))
                continue
            if spec.reader_bytes <= _HEAVY_READER_BYTES:
                self._latest = []
            queue.append(self._advance(self._open_read, stop, store))

        def build() -> Window:
            return build_window(store.take(0), np.arange(last - first, dtype=np.uint32), spec, float("inf"))

        return spec.queue.pool.submit(build, [*queue, *after], urgent=True)

    def _end_for(self, stop: int) -> int:
        """Where a read that reaches the end of a window should end, given what the next would pay to seek."""
        row_map, worth = self._spec.row_set.row_map, self._spec.rows_worth_a_seek
        if not self._stays_open or worth < self._lane.window_start(1):
            return stop
        unit_stop = row_map.unit.searchsorted(row_map.unit[row_map.holding(stop - 1)], "right")
        end = min(
            int(row_map.bounds[-1 if self._spec.row_set.crosses_units else unit_stop]),
            self._lane.first + self._lane.rows,
        )
        return end if end - stop < 2 * worth else stop + worth

    def _advance(self, open_read: _OpenRead, stop: int, store: FragmentStore) -> Task[None]:
        take, open_read.planned = partial(open_read.take, open_read.planned, stop, store), stop
        self._latest = [self._spec.queue.pool.submit(take, self._latest)]
        return self._latest[0]
