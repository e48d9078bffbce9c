"""Reads any rows of record batches that are at hand: long ranges as views, and scattered rows as one copy."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader._native import rows as native
from xloader.columns.buffers import export, import_batch
from xloader.columns.plain_types import plain_type, recast
from xloader.formats.arrow.encoded import take_plain
from xloader.formats.base import CHUNK_BYTES, Chunks, LostRows
from xloader.utils.properties import cached_property
from xloader.utils.ranges import Ranges, bounds_of, counting_up, cut, lengths_of, ranges_of, row_count, runs_of

_MIN_VIEW_BYTES = 256 << 10
_MAX_GATHERED_ROWS = (1 << 32) - 1  # Of the batches that the native gather takes from at once.
_MEASURED_ROWS = 1024


class HeldBatch:
    """A valid record batch of the columns that are being read."""

    def __init__(self, batch: pa.RecordBatch) -> None:
        self.batch = batch
        self._capsule: object = None

    @cached_property
    def plain_columns(self) -> list[int]:
        return [place for place, kind in enumerate(self.batch.schema.types) if kind == plain_type(kind)]

    def capsule(self, plain_columns: list[int]) -> object:
        if self._capsule is None:
            self._capsule = export(self.batch.select(plain_columns))
        return self._capsule


# Takes the ascending numbers of some batches. It gives None for one that is damaged.
LoadBatches = Callable[[list[int]], Sequence[HeldBatch | None]]


def read_held(bounds: NDArray[np.int64], load: LoadBatches, ranges: Ranges, row_bytes: int) -> Chunks:
    """As `FormatReader.read_ranges`. `bounds` has the first row of each batch, and then the end of the last."""
    step = max(1, CHUNK_BYTES // row_bytes)
    if len(ranges) > 1 and row_count(ranges) * row_bytes < len(ranges) * _MIN_VIEW_BYTES:
        for rows in numbers_of(ranges, step):
            yield from gather_held(bounds, load, rows)
        return
    ranges, _, numbers = cut(ranges, bounds)
    for (start, stop), number in zip((ranges - bounds[numbers, None]).tolist(), numbers.tolist(), strict=True):
        if (held := load([number])[0]) is None:
            yield LostRows(stop - start)
        else:
            yield from (held.batch.slice(first, min(step, stop - first)) for first in range(start, stop, step))


def numbers_of(ranges: Ranges, step: int) -> Iterator[NDArray[np.int64]]:
    """The rows of `ranges`, `step` at a time."""
    offsets = bounds_of(lengths_of(ranges))
    if offsets[-1] <= 8 * max(step, len(ranges)):
        rows = counting_up(ranges[:, 0], lengths_of(ranges))
        return (rows[first : first + step] for first in range(0, len(rows), step))
    places, origin, group = cut(ranges_of(offsets[:-1], offsets[1:]), np.arange(0, offsets[-1] + step, step))
    firsts = places[:, 0] + (ranges[:, 0] - offsets[:-1])[origin]
    return (counting_up(firsts[run], lengths_of(places[run])) for run in runs_of(group))


def gather_held(bounds: NDArray[np.int64], load: LoadBatches, rows: NDArray[np.int64]) -> Chunks:
    """Rows in any order, in plain types."""
    if len(bounds) == 2:
        touched, owners = np.zeros(1, np.int64), np.zeros(len(rows), np.int64)
    else:
        numbers = bounds.searchsorted(rows, "right") - 1
        is_touched = np.bincount(numbers) > 0
        touched, owners = np.flatnonzero(is_touched), (np.cumsum(is_touched) - 1)[numbers]
    loaded, within = load(touched.tolist()), rows - bounds[touched][owners]
    sizes = bounds[touched + 1] - bounds[touched]
    if len(sound := [held for held in loaded if held is not None]) == len(loaded):
        yield _gather(sound, sizes, owners, within)
        return
    for run in runs_of(owners):
        held, count, owner = loaded[owners[run.start]], run.stop - run.start, owners[run.start]
        yield LostRows(count) if held is None else _gather([held], sizes[[owner]], owners[run] - owner, within[run])


def _gather(
    held: Sequence[HeldBatch], sizes: NDArray[np.int64], owners: NDArray[np.int64], within: NDArray[np.int64]
) -> pa.RecordBatch:
    """Row `within[i]` of batch `owners[i]`, for each i."""
    stored, columns = held[0].batch.schema, {}
    if sizes.sum() <= _MAX_GATHERED_ROWS and (plain := held[0].plain_columns):
        schema = pa.schema([stored.field(place) for place in plain])
        source = native.ChunkedRows([one.capsule(plain) for one in held])
        wanted = (within if len(held) == 1 else within + bounds_of(sizes)[owners]).astype(np.uint32)
        gathered = import_batch(schema, native.gather(schema.__arrow_c_schema__(), [(source, wanted)]))
        if len(plain) == len(stored):
            return gathered
        columns = dict(zip(plain, gathered.columns, strict=True))
    order = np.argsort(owners, kind="stable") if (owners[1:] < owners[:-1]).any() else None
    if order is not None:
        owners, within = owners[order], within[order]
    runs = [(held[owners[run.start]].batch, within[run]) for run in runs_of(owners)]
    for place in set(range(len(stored))) - columns.keys():
        parts = [take_plain(batch.column(place), rows) for batch, rows in runs]
        joined = parts[0] if len(parts) == 1 else pa.concat_arrays(parts)
        columns[place] = joined if order is None else joined.take(np.argsort(order))
    fields = [field.with_type(columns[place].type) for place, field in enumerate(stored)]
    return pa.RecordBatch.from_arrays([columns[place] for place in range(len(stored))], schema=pa.schema(fields))


def plain_bytes(batch: pa.RecordBatch) -> float:
    """About what a batch takes in plain types. A column in another type is judged by its first rows."""
    size = 0.0
    for column in batch.columns:
        sample = column if (plain := plain_type(column.type)) == column.type else recast(column[:_MEASURED_ROWS], plain)
        size += sample.nbytes * len(column) / max(1, len(sample))
    return size
