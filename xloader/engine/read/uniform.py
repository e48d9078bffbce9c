"""Reads a lane of a uniform shuffle. A window is the next part of the permutation, so its size changes no order."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xloader.engine.read.lane import LaneReader
from xloader.engine.read.spec import ReadSpec
from xloader.engine.read.windows import ListedWindow, Window
from xloader.plan.order import StoredLane
from xloader.plan.uniform import UniformShuffle
from xloader.rows.picking import HeldRows
from xloader.rows.row_list import lists_rows
from xloader.rows.selection import Selection
from xloader.runtime.threads import Task
from xloader.utils.ranges import merged, one_range, ranges_of

_WINDOW_BYTES = 4 << 20
_UNIT_BYTES = 64 << 10  # What a window should take from each unit, to be worth the Python around a read.
_COSTLY_WINDOWS = 16
_BOOKKEEPING_BYTES = 32  # For each row, while its window is read.
_PLACE_BITS = 23
_MAX_SORTED_ROWS = 1 << (63 - _PLACE_BITS)


def window_bytes(spec: ReadSpec, memory: int) -> int:
    """For a rank. Small, unless rows are found by reading their neighbours: each window may then pass over all."""
    row_set = spec.row_set
    if not row_set.reader.units.in_memory:  # A state has brought its order to files that are not mapped.
        return memory // 2
    is_whole = type(row_set) is Selection and row_set.condition is None
    if is_whole or (isinstance(row_set, Selection) and lists_rows(row_set.reader)):
        wanted = len(row_set.reader.units.rows) * _UNIT_BYTES
    else:
        wanted = row_set.rows * _row_bytes(spec) // _COSTLY_WINDOWS
    return min(max(wanted, _WINDOW_BYTES), memory // 2)


def windows_ahead(spec: ReadSpec, memory: int, sources: int) -> int:
    """Two for each thread, if they are small."""
    room = min(memory // 2, 2 * spec.queue.pool.threads * _WINDOW_BYTES // sources)
    return max(1, min(room // max(1, window_bytes(spec, memory)), 2 * spec.queue.pool.threads))


def _row_bytes(spec: ReadSpec) -> int:
    return spec.row_bytes + spec.overlap_bytes + _BOOKKEEPING_BYTES


class UniformLaneReader(LaneReader):
    """Reads each window in one task, which needs no other."""

    def __init__(self, epoch: int, shuffle: UniformShuffle, lane: int, lanes: int, spec: ReadSpec, size: int) -> None:
        window_rows = min(max(1, size // _row_bytes(spec)), 1 << _PLACE_BITS)
        super().__init__(epoch, StoredLane(spec.row_set.rows, lane, lanes, window_rows))
        self._number, self._lanes, self._spec = lane, lanes, spec
        self._order = cache(partial(shuffle.order, spec.row_set.rows, epoch))  # Made by the first task.

    def _submit(self, window: int, after: Sequence[Task[Any]]) -> Task[Window]:
        start, stop = self._lane.window_start(window), self._lane.window_start(window + 1)

        def build() -> Window:
            positions = np.arange(start, stop) * self._lanes + self._number
            return _ScatteredWindow(self._order()(positions), self._spec)

        return self._spec.queue.pool.submit(build, after, urgent=True)


class _ScatteredWindow(ListedWindow):
    """A window that has the distinct rows `numbers`, in that order. They are read in stored order."""

    def __init__(self, numbers: NDArray[np.int64], spec: ReadSpec) -> None:
        row_set, index = spec.row_set, numbers
        ranges = one_range(0, row_set.rows)
        if len(numbers) < row_set.rows:
            wanted, places = _sorted(numbers, row_set.rows)
            ranges, index = merged(ranges_of(wanted, wanted + 1)), np.empty_like(numbers)
            index[places] = np.arange(len(numbers))
        self._held, held_places = HeldRows.of_chunks(list(spec.queue.watch(spec.read(ranges))))
        is_whole = held_places.min() >= 0
        self._numbers, self._index = numbers, (index if is_whole else held_places[index]).astype(np.uint32)
        self.intact = None if is_whole else held_places[index] >= 0
        is_one_file = len(row_set.reader.files) == 1
        self._file = np.zeros(len(numbers), np.int32) if is_one_file else row_set.files_of(numbers).astype(np.int32)


def _sorted(numbers: NDArray[np.int64], bound: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The numbers in order, and where each was. One sort of both is several times faster than `argsort`."""
    if bound > _MAX_SORTED_ROWS:
        return np.sort(numbers), np.argsort(numbers)
    both = numbers << _PLACE_BITS | np.arange(len(numbers))
    both.sort()
    return both >> _PLACE_BITS, both & ((1 << _PLACE_BITS) - 1)
