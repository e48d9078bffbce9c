"""Takes the rows of a few steps out of their windows, and finds stand-ins for rows that are padding or damaged."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import pairwise
from operator import itemgetter

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader._native import rows as native
from xloader.columns import batches
from xloader.columns.batches import PaddedSteps
from xloader.columns.buffers import import_batch
from xloader.columns.values import Batch, leaves, map_leaves
from xloader.engine.read.early import EarlyDecoder
from xloader.engine.read.windows import WindowSlice, hold
from xloader.engine.stages.fused import fused_gathers, number_dtypes
from xloader.errors import DataError
from xloader.formats.base import LostRows
from xloader.plan.keys import key_for, row_keys
from xloader.rows.base import GatherIndices, RowSet
from xloader.storage.context import ReadContext
from xloader.utils.ranges import one_range

# In place of a file's index, for a row that is no row of the data.
PADDING = -1
DAMAGED = -2

_SCHEMAS = 16
_NO_COLUMNS = pa.record_batch({})
_SKIPPED, _AS_ARROW, _AS_NUMBERS = "-", "a", "n"  # The forms of `native.gather_columns`.


@dataclass
class Gathered:
    """The rows of some steps, as Arrow.

    `files` gives each row's file, and `numbers` its number among the selected rows, once someone has asked. `finished`
    has the outputs of the columns that went straight into their final form, and `batch` only the other columns.
    """

    batch: pa.RecordBatch
    files: NDArray[np.int32]
    slices: Sequence[WindowSlice]
    numbers: NDArray[np.int64] | None = None
    finished: Batch = field(default_factory=dict)

    def row_numbers(self) -> NDArray[np.int64]:
        if self.numbers is None:
            self.numbers = np.concatenate([each.window.result.row_numbers(each.places) for each in self.slices])
        return self.numbers

    def epoch_of(self, row: int) -> int:
        ends = np.cumsum([each.rows for each in self.slices[:-1]])
        return self.slices[int(ends.searchsorted(row, "right"))].epoch

    def split(self, bounds: Sequence[int]) -> list["Gathered"]:
        """The steps between `bounds`. Each piece shares `files` with the whole."""
        numbers, pieces = self.row_numbers(), []
        finished: list[Batch] = [{}] * (len(bounds) - 1)
        if any(isinstance(value, PaddedSteps) for value in leaves(self.finished)):
            finished = batches.split(self.finished, len(bounds) - 1)
        for (start, stop), padded in zip(pairwise(bounds), finished, strict=True):
            own, piece = slices_within(self.slices, start, stop), slice(start, stop)
            done = padded or map_leaves(itemgetter(piece), self.finished)
            pieces.append(Gathered(self.batch[piece], self.files[piece], own, numbers[piece], done))
        return pieces

    def keys(self, seed: int) -> NDArray[np.uint64]:
        """Random bits that follow a row through an epoch, whichever rank and step it lands in."""
        numbers = self.row_numbers()
        keys = row_keys(key_for("rows", seed, self.slices[0].epoch), numbers)
        start = 0
        for each in self.slices:
            stop = start + each.rows
            if each.epoch != self.slices[0].epoch:
                keys[start:stop] = row_keys(key_for("rows", seed, each.epoch), numbers[start:stop])
            start = stop
        return keys


def has_lost_rows(slices: Sequence[WindowSlice]) -> bool:
    masks = ((each.window.result.intact, each.places) for each in slices)
    return any(intact is not None and not intact[places].all() for intact, places in masks)


def slices_within(slices: Sequence[WindowSlice], start: int, stop: int) -> list[WindowSlice]:
    """Those parts of `slices` that hold the rows from `start` to `stop`."""
    found = []
    for each in slices:
        if (first := max(start, 0)) < (last := min(stop, each.rows)):
            places = each.places
            part = slice(places.start + first, places.start + last) if isinstance(places, slice) else places[first:last]
            found.append(each._replace(places=part))
        start, stop = start - each.rows, stop - each.rows
    return found


class Gatherer:
    """Copies one source's rows out of their windows. With `keep_arrow`, no column goes straight into NumPy."""

    def __init__(self, row_set: RowSet, early: EarlyDecoder, context: ReadContext, keep_arrow: bool) -> None:
        self._row_set, self._early, self._context = row_set, early, context
        self._fuses = not (keep_arrow or context.max_errors)  # Stand-ins are made in Arrow.
        self._fused = fused_gathers(early.schema, early.codecs) if self._fuses else {}
        self._names = names = early.schema.names
        self._interned = [
            (names[index], index, len(names) + number, column)
            for number, (index, column) in enumerate(early.interned.items())
        ]
        self._dtypes = number_dtypes(early.schema, early.codecs)
        usual = dict.fromkeys(self._dtypes, _AS_NUMBERS) | dict.fromkeys(early.interned, _SKIPPED)
        forms = [usual.get(index, _AS_ARROW) for index in range(len(names))]
        self._forms = lru_cache(_SCHEMAS)(partial(_forms, names, forms, len(early.interned)))
        self._schema_of = lru_cache(_SCHEMAS)(partial(_selected, early.held_schema))
        self._layout = early.held_schema.__arrow_c_schema__()
        self._spare: tuple[int, pa.RecordBatch] | None = None  # Kept, since a lost row group may be many steps.

    def gather(self, slices: Sequence[WindowSlice], valid: int, rows: int, steps: int = 1) -> Gathered:
        """The first `valid` rows of `slices`, then copies of them up to `rows`. `steps` is as for `FusedGather`."""
        windows = [(each.window.result, each.places) for each in slices]
        found = [window.files(places) for window, places in windows]
        files = found[0] if len(found) == 1 else np.concatenate(found)
        try:
            if has_lost_rows(slices):
                gathered = self._gather_damaged(slices, files)
            else:
                indices = [each for window, places in windows for each in window.indices(places)]
                fuses = self._fuses and valid == rows
                batch, finished = self._finish(indices, steps) if fuses else (self._take(indices), {})
                gathered = Gathered(batch, files, slices, None, finished)
        except OverflowError as error:
            raise DataError(f"The batch is too large: {error}. Use a smaller batch.") from None
        if valid < rows:
            self._rearrange(gathered, np.arange(rows) % len(files))
            gathered.files = np.where(np.arange(rows) < valid, np.resize(gathered.files, rows), PADDING).astype(
                np.int32
            )
        return gathered

    def replace(self, gathered: Gathered, bad: set[int]) -> None:
        """Puts a row that is not known to be `bad` in the place of each that is."""
        numbers = gathered.row_numbers()
        unfit = np.isin(numbers, list(bad))
        gathered.files[unfit & (gathered.files != PADDING)] = DAMAGED
        if unfit.all():
            self._fill_with_spare(gathered, bad)
        else:
            self._rearrange(gathered, np.where(unfit, unfit.argmin(), np.arange(len(unfit))))

    def _gather_damaged(self, slices: Sequence[WindowSlice], files: NDArray[np.int32]) -> Gathered:
        masks = []
        taken: GatherIndices = []
        for each in slices:
            window, places = each.window.result, each.places
            masks.append(np.ones(each.rows, np.bool_) if window.intact is None else window.intact[places])
            taken += window.indices(places)
        intact = np.concatenate(masks)
        files[~intact] = DAMAGED
        gathered = Gathered(self._take(taken), files, slices)
        if intact.any():
            gathered.numbers = gathered.row_numbers()[intact]
            self._rearrange(gathered, np.maximum(np.cumsum(intact) - 1, 0))
        else:
            self._fill_with_spare(gathered, set())
        return gathered

    def _rearrange(self, gathered: Gathered, order: NDArray[np.int64]) -> None:
        gathered.numbers, gathered.batch = gathered.row_numbers()[order], _rows_at(gathered.batch, order)

    def _fill_with_spare(self, gathered: Gathered, bad: set[int]) -> None:
        self._spare = self._spare or self._first_row(set())
        number, row = self._first_row(bad) if self._spare[0] in bad else self._spare
        gathered.batch = _rows_at(row, np.zeros(len(gathered.files), np.int64))
        gathered.numbers = np.full(len(gathered.files), number)

    def _first_row(self, bad: set[int]) -> tuple[int, pa.RecordBatch]:
        with closing(self._readable_rows()) as candidates:  # type: ignore[type-var]
            for number, row in candidates:
                if number not in bad:
                    return number, self._take([(hold(row), np.zeros(1, np.uint32))])
        raise DataError("Every row of the dataset is damaged, so none can stand in for another. Run `xloader check`.")

    def _readable_rows(self) -> Iterator[tuple[int, pa.RecordBatch]]:
        number = 0
        for chunk in self._early.read(self._row_set, one_range(0, self._row_set.rows), self._context):
            if not isinstance(chunk, LostRows):
                yield from ((number + row, chunk.slice(row, 1)) for row in range(chunk.num_rows))
            number += chunk.num_rows

    def _finish(self, indices: GatherIndices, steps: int) -> tuple[pa.RecordBatch, Batch]:
        """The rows, and the outputs of those columns that can go straight into their final form."""
        fused = {name: made for name, gather in self._fused.items() if (made := gather(indices, steps)) is not None}
        finished = {name: value for made in fused.values() for name, value in made.items()}
        numbers, others, capsule = native.gather_columns(self._layout, indices, self._forms(tuple(fused)))
        rows = sum(len(own) for _, own in indices)
        for name, rest, codes, column in self._interned:
            finished[name] = column.objects(np.ndarray(rows, np.uint16, numbers.pop(codes)), indices, rest)
            if finished[name] is None:
                return self._take(indices), {}
        for index, memory in numbers.items():
            finished[self._names[index]] = np.ndarray(rows, self._dtypes[index], memory)
        return import_batch(self._schema_of(others), capsule) if others else _NO_COLUMNS, finished

    def _take(self, indices: GatherIndices) -> pa.RecordBatch:
        batch = self._row_set.gather(self._early.held_schema, indices)
        if not self._interned:
            return batch
        columns = batch.columns
        for _, rest, codes, column in self._interned:
            columns[rest] = column.restore(columns[rest], columns[codes])
        return pa.RecordBatch.from_arrays(columns[: -len(self._interned)], self._early.schema.names)


def _rows_at(batch: pa.RecordBatch, order: NDArray[np.int64]) -> pa.RecordBatch:
    rows = [(hold(batch), order.astype(np.uint32))]
    return import_batch(batch.schema, native.gather(batch.schema.__arrow_c_schema__(), rows))


def _forms(names: list[str], usual: list[str], codes: int, skipped: tuple[str, ...]) -> bytes:
    """The columns of so many `codes` follow the others."""
    own = (_SKIPPED if name in skipped else form for name, form in zip(names, usual, strict=True))
    return ("".join(own) + _AS_NUMBERS * codes).encode()


def _selected(schema: pa.Schema, columns: tuple[int, ...]) -> pa.Schema:
    return pa.schema(map(schema.field, columns), schema.metadata)
