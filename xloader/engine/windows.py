"""The rows that are mixed together, and where each of them lies."""

import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader._native.rows import Rows, copy, gather
from xloader.engine.direct import Picks
from xloader.engine.fragments import MOST_UNSORTED_BYTES, Dropped, Fragment, Held, Spilled, spill
from xloader.engine.reading import Reading
from xloader.ranges import ascending, bounds_of, cut, lengths_of, one_range, runs_of
from xloader.workers import Task


def hold(batch: pa.RecordBatch) -> Rows:
    return Rows([batch.__arrow_c_array__()[1]])


def build_window(fragments: list[Fragment], order: NDArray[np.uint32], reading: Reading, memory: float) -> "Window":
    """`order` counts the rows of `fragments` in stored order."""
    kinds, size = set(map(type, fragments)), sum(fragment.nbytes for fragment in fragments)
    if size > memory and Spilled in kinds and Dropped not in kinds:
        return _SlicedWindow(fragments, order, reading, max(1, int(len(order) * memory / 2 / size)))
    held = [each for fragment in _emptying(fragments) for each in fragment.load(reading)]
    return _HeldWindow(sorted(held, key=lambda fragment: fragment.ranges[0, 0]), order, reading)


class Window:
    """Every array has an entry for each place in the mixed order. `intact` is `None` if no row is lost."""

    def __init__(self, fragments: list[Fragment] | list[Held], order: NDArray[np.uint32], reading: Reading) -> None:
        stretches, listed = reading.selection.stretches, [fragment.ranges for fragment in fragments]
        ranges, origin, _ = cut(np.concatenate(listed), stretches.bounds)
        lengths, lowest_first = lengths_of(ranges), ascending(ranges)
        self._order = order if lowest_first is None else lowest_first.take(order)
        self._starts = bounds_of(lengths)[:-1]
        self._shift = ranges[:, 0] - self._starts
        files = reading.selection.files_of(ranges[:, 0])
        self._file = np.repeat(files.astype(np.min_scalar_type(files.max())), lengths).take(self._order)
        self._index = self._order  # Among the rows that are not lost.
        self.intact: NDArray[np.bool_] | None = None
        if not all(readable := list(map(_is_readable, fragments))):
            intact = np.repeat(np.repeat(readable, list(map(len, listed)))[origin], lengths)
            self._index = (np.cumsum(intact) - intact).astype(np.uint32)[self._order]
            self.intact = intact[self._order]

    def picks(self, places: slice) -> Picks:
        """The rows at `places` that are not lost."""
        raise NotImplementedError

    def row_numbers(self, places: slice) -> NDArray[np.int64]:
        order = self._order[places].astype(np.int64)
        return order + self._shift[self._starts.searchsorted(order, "right") - 1]

    def files(self, places: slice) -> NDArray[np.integer]:
        return self._file[places]

    def _indices(self, places: slice) -> NDArray[np.uint32]:
        return self._index[places] if self.intact is None else self._index[places][self.intact[places]]


class Part(NamedTuple):
    """Consecutive places in a window that may still be on its way."""

    epoch: int
    window: Task[Window]
    places: slice


class _HeldWindow(Window):
    def __init__(self, fragments: list[Held], order: NDArray[np.uint32], reading: Reading) -> None:
        super().__init__(fragments, order, reading)
        self._rows = Rows([fragment.capsule for fragment in fragments if fragment.capsule is not None])

    def picks(self, places: slice) -> Picks:
        return [(self._rows, self._indices(places))]


class _SlicedWindow(Window):
    """One that is larger than its memory. Its rows are sorted into slices of `slice_rows` places, in the scratch file.

    Two slices are in memory at a time.
    """

    def __init__(self, fragments: list[Fragment], order: NDArray[np.uint32], reading: Reading, slice_rows: int) -> None:
        super().__init__(fragments, order, reading)
        self._reading, self._slice_rows = reading, slice_rows
        self._slices: list[list[Fragment]] = [[] for _ in range(0, len(order), slice_rows)]
        self._loaded: dict[int, Rows] = {}
        self._lock = threading.Lock()
        places = np.arange(len(order)) if self.intact is None else np.flatnonzero(self.intact)
        place_of = np.empty(len(places), np.uint32)
        place_of[self._index[places]] = places
        self._index = np.empty_like(order)  # Among the rows of the place's slice.
        filled, done = [0] * len(self._slices), 0
        for group in _in_groups(fragments, reading):
            count = sum(int(lengths_of(fragment.ranges).sum()) for fragment in group)
            self._divide(Rows([fragment.capsule for fragment in group]), place_of[done : done + count], filled)
            done += count

    def picks(self, places: slice) -> Picks:
        size = self._slice_rows
        return [
            (self._load(start // size), self._indices(slice(max(start, places.start), min(start + size, places.stop))))
            for start in range(places.start - places.start % size, places.stop, size)
        ]

    def _divide(self, rows: Rows, places: NDArray[np.uint32], filled: list[int]) -> None:
        reading, by_place = self._reading, np.argsort(places).astype(np.uint32)
        schema, places = reading.schema.__arrow_c_schema__(), places[by_place]
        for run in runs_of(places.astype(np.int64) // self._slice_rows):
            number, whole = int(places[run.start]) // self._slice_rows, one_range(0, run.stop - run.start)
            taken = copy(schema, Rows([gather(schema, [(rows, by_place[run])])]), whole, reading.packer)
            size = taken.nbytes
            fragment = spill(reading.reads.scratch, whole, size, taken) or Held(whole, size, taken.capsule())
            self._slices[number].append(fragment)
            self._index[places[run]] = np.arange(filled[number], filled[number] + run.stop - run.start)
            filled[number] += run.stop - run.start

    def _load(self, number: int) -> Rows:
        with self._lock:
            if number not in self._loaded:
                self._loaded = {other: rows for other, rows in self._loaded.items() if abs(other - number) == 1}
                held = (each for fragment in self._slices[number] for each in fragment.load(self._reading))
                self._loaded[number] = Rows([each.capsule for each in held])
            return self._loaded[number]


def _is_readable(fragment: Fragment) -> bool:
    return not isinstance(fragment, Held) or fragment.capsule is not None


def _emptying(fragments: list[Fragment]) -> Iterator[Fragment]:
    """Lets go of each, so that its memory or scratch space is free before the last is done."""
    fragments.reverse()
    while fragments:
        yield fragments.pop()


def _in_groups(fragments: list[Fragment], reading: Reading) -> Iterator[list[Held]]:
    group: list[Held] = []
    size = 0
    for fragment in filter(_is_readable, _emptying(fragments)):
        group += fragment.load(reading)
        if (size := size + fragment.nbytes) >= MOST_UNSORTED_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group
