"""The rows that are shuffled together, and where each of them lies."""

import threading
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader._native.rows import ChunkedRows, RowFiles, copy, gather
from xloader.columns.buffers import export
from xloader.engine.read.fragments import (
    MAX_UNSORTED_BYTES,
    DroppedFragment,
    Fragment,
    HeldFragment,
    SpilledFragment,
    load,
)
from xloader.engine.read.spec import ReadSpec
from xloader.rows.base import GatherIndices
from xloader.rows.picking import HeldRows
from xloader.runtime.threads import Task
from xloader.utils.ranges import ascending, bounds_of, cut, lengths_of, one_range, runs_of

# Places in a window's shuffled order. After `bucket`, they are not consecutive.
Places = slice | NDArray[np.int64]


def hold(batch: pa.RecordBatch) -> ChunkedRows:
    return ChunkedRows([export(batch)])


def build_window(fragments: list[Fragment], order: NDArray[np.uint32], spec: ReadSpec, memory: float) -> "Window":
    """`order` counts the rows of `fragments` in stored order."""
    kinds, size = set(map(type, fragments)), sum(fragment.nbytes for fragment in fragments)
    # Rows that overlap would share nothing once they were sorted into sections.
    if size > memory and SpilledFragment in kinds and DroppedFragment not in kinds and not spec.overlap_bytes:
        return _SpilledWindow(fragments, order, spec, max(1, int(len(order) * memory / 2 / size)))
    held = list(chain.from_iterable(_in_groups(_emptying(fragments), spec)))
    return _HeldWindow(sorted(held, key=lambda fragment: fragment.ranges[0, 0]), order, spec)


class Window:
    """Rows that are shuffled together.

    Every array has an entry for each place in the shuffled order. `intact` is `None` if no row is lost.
    """

    def __init__(
        self, fragments: list[Fragment] | list[HeldFragment], order: NDArray[np.uint32], spec: ReadSpec
    ) -> None:
        row_map, listed = spec.row_set.row_map, [fragment.ranges for fragment in fragments]
        ranges, origin, _ = cut(np.concatenate(listed), row_map.bounds)
        lengths, lowest_first = lengths_of(ranges), ascending(ranges)
        self._order = order if lowest_first is None else lowest_first.take(order)
        self._starts = bounds_of(lengths)[:-1]
        self._shift = ranges[:, 0] - self._starts
        self._files = RowFiles(lengths, spec.row_set.files_of(ranges[:, 0]))
        self._index = self._order  # Among the rows that are not lost.
        self.intact: NDArray[np.bool_] | None = None
        if not all(readable := list(map(_is_readable, fragments))):
            intact = np.repeat(np.repeat(readable, list(map(len, listed)))[origin], lengths)
            self._index = (np.cumsum(intact) - intact).astype(np.uint32)[self._order]
            self.intact = intact[self._order]

    def indices(self, places: Places) -> GatherIndices:
        """The rows at `places` that are not lost."""
        raise NotImplementedError

    def row_numbers(self, places: Places) -> NDArray[np.int64]:
        order = self._order[places].astype(np.int64)
        return order + self._shift[self._starts.searchsorted(order, "right") - 1]

    def files(self, places: Places) -> NDArray[np.int32]:
        return self._files.of(self._order[places])

    def _intact_indices(self, places: Places) -> NDArray[np.uint32]:
        return self._index[places] if self.intact is None else self._index[places][self.intact[places]]


class ListedWindow(Window):
    """A window whose subclass lists its rows one by one, and sets every array itself."""

    _held: HeldRows
    _numbers: NDArray[np.int64]
    _file: NDArray[np.int32]

    def indices(self, places: Places) -> GatherIndices:
        return [(self._held.rows, self._intact_indices(places))]

    def row_numbers(self, places: Places) -> NDArray[np.int64]:
        return self._numbers[places]

    def files(self, places: Places) -> NDArray[np.int32]:
        return self._file[places].copy()  # The gather marks damaged rows in it.


class WindowSlice(NamedTuple):
    """Places in a window that may still be on its way."""

    epoch: int
    window: Task[Window]
    places: Places

    @property
    def rows(self) -> int:
        return self.places.stop - self.places.start if isinstance(self.places, slice) else len(self.places)


class _HeldWindow(Window):
    """A window that is all in memory."""

    def __init__(self, fragments: list[HeldFragment], order: NDArray[np.uint32], spec: ReadSpec) -> None:
        super().__init__(fragments, order, spec)
        self._rows = ChunkedRows([fragment.capsule for fragment in fragments if fragment.capsule is not None])

    def indices(self, places: Places) -> GatherIndices:
        return [(self._rows, self._intact_indices(places))]


class _SpilledWindow(Window):
    """A window that is larger than its memory.

    Its rows are sorted into sections of `section_rows` places, in the scratch file. Two are in memory at a time.
    """

    def __init__(self, fragments: list[Fragment], order: NDArray[np.uint32], spec: ReadSpec, section_rows: int) -> None:
        super().__init__(fragments, order, spec)
        self._spec, self._section_rows = spec, section_rows
        self._sections: list[list[Fragment]] = [[] for _ in range(0, len(order), section_rows)]
        self._loaded: dict[int, ChunkedRows] = {}
        self._lock = threading.Lock()
        places = np.arange(len(order)) if self.intact is None else np.flatnonzero(self.intact)
        place_of = np.empty(len(places), np.uint32)
        place_of[self._index[places]] = places
        self._index = np.empty_like(order)  # Among the rows of the place's section.
        filled, done = [0] * len(self._sections), 0
        for group in _in_groups(filter(_is_readable, _emptying(fragments)), spec):
            count = sum(int(lengths_of(fragment.ranges).sum()) for fragment in group)
            self._divide(ChunkedRows([fragment.capsule for fragment in group]), place_of[done : done + count], filled)
            done += count

    def indices(self, places: Places) -> GatherIndices:
        listed = np.arange(places.start, places.stop) if isinstance(places, slice) else places
        sections = listed // self._section_rows
        return [(self._load(int(sections[run.start])), self._intact_indices(listed[run])) for run in runs_of(sections)]

    def _divide(self, rows: ChunkedRows, places: NDArray[np.uint32], filled: list[int]) -> None:
        spec, by_place = self._spec, np.argsort(places).astype(np.uint32)
        schema, places = spec.layout, places[by_place]
        for run in runs_of(places.astype(np.int64) // self._section_rows):
            number, whole = int(places[run.start]) // self._section_rows, one_range(0, run.stop - run.start)
            (taken,) = copy(schema, ChunkedRows([gather(schema, [(rows, by_place[run])])]), [whole], spec.packer)
            (slot,), size = spec.queue.scratch.put([taken]), taken.nbytes
            fragment = SpilledFragment(whole, size, slot) if slot else HeldFragment(whole, size, taken.capsule())
            self._sections[number].append(fragment)
            self._index[places[run]] = np.arange(filled[number], filled[number] + run.stop - run.start)
            filled[number] += run.stop - run.start

    def _load(self, number: int) -> ChunkedRows:
        with self._lock:
            if number not in self._loaded:
                self._loaded = {other: rows for other, rows in self._loaded.items() if abs(other - number) == 1}
                held = load(self._sections[number], self._spec)
                self._loaded[number] = ChunkedRows([each.capsule for each in held])
            return self._loaded[number]


def _is_readable(fragment: Fragment) -> bool:
    return not isinstance(fragment, HeldFragment) or fragment.capsule is not None


def _emptying(fragments: list[Fragment]) -> Iterator[Fragment]:
    """Lets go of each, so that its memory or scratch space is free before the last is done."""
    fragments.reverse()
    while fragments:
        yield fragments.pop()


def _in_groups(fragments: Iterable[Fragment], spec: ReadSpec) -> Iterator[list[HeldFragment]]:
    group: list[Fragment] = []
    size = 0
    for fragment in fragments:
        group.append(fragment)
        if (size := size + fragment.nbytes) >= MAX_UNSORTED_BYTES:
            yield load(group, spec)
            group, size = [], 0
    if group:
        yield load(group, spec)
