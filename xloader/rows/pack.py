"""The rows of `pack`: documents joined into rows of one length. Stored states depend on what each holds."""

from abc import abstractmethod
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from xloader._native import rows as native
from xloader.columns import nulls
from xloader.columns.buffers import export, import_batch
from xloader.columns.nested import is_ragged, list_parts, null_mask
from xloader.columns.plain_types import plain_type
from xloader.errors import DataError
from xloader.formats.arrow_types import storage, storage_type
from xloader.formats.base import Footprint, LostRows
from xloader.rows.base import GatherIndices
from xloader.rows.count_cache import Counts
from xloader.rows.regrouped import GROUP_BYTES, Inputs, Regrouped
from xloader.storage.context import ReadContext
from xloader.utils.properties import cached_property
from xloader.utils.ranges import Ranges, bounds_of, one_range

POSITION_IDS, SEGMENT_IDS = "position_ids", "segment_ids"

# Whole documents are fitted together within a stretch of about so many rows: fewer, if they are very long.
_MAX_STRETCH_ROWS, _MIN_STRETCH_ROWS, _STRETCH_ITEMS = 512, 64, 1 << 22
# Copying is most of what packing costs, and token ids are often stored far wider than they are.
_NARROW_TYPES = ((pa.uint16(), range(1 << 16)), (pa.int32(), range(-1 << 31, 1 << 31)))
_ANY_VALUES = (-1 << 63, 0)


class _Measured(NamedTuple):
    """For each column of a chunk: the items in each row, and the least and the greatest item."""

    lengths: list[NDArray[np.int64]]
    extremes: NDArray[np.int64]


@dataclass(frozen=True)
class Packed(Regrouped):
    """Rows of `length` items of list `columns`. `separators` and `paddings` have a value for each column.

    The counts have the `edges` of cells of documents, the `bounds` of what those give, and the `extremes` of each
    column. A held row has its integers as narrow as those allow, and the sizes of its pieces in place of its ids.
    """

    columns: tuple[str, ...]
    length: int
    separators: tuple[Any, ...] | None
    paddings: tuple[Any, ...]

    @property
    def counted_columns(self) -> tuple[str, ...]:
        return self.columns

    @cached_property
    def schema(self) -> pa.Schema:
        ids = pa.list_(pa.int64(), self.length)
        packed = [(field.name, pa.list_(field.type, self.length)) for field in self._items]
        return pa.schema([*packed, (POSITION_IDS, ids), (SEGMENT_IDS, ids)])

    def held_schema(self, schema: pa.Schema) -> pa.Schema:
        held = []
        for field, (low, high), fillers in zip(
            self._items, self._counts["extremes"].tolist(), self._fillers.columns, strict=True
        ):
            least, most = _extremes(fillers)
            narrow = (kind for kind, bounds in _NARROW_TYPES if min(low, least) in bounds and max(high, most) in bounds)
            held.append((field.name, pa.list_(next(narrow, field.type), self.length)))
        return pa.schema([*held, (POSITION_IDS, pa.list_(pa.int32()))])

    def gather(self, schema: pa.Schema, indices: GatherIndices) -> pa.RecordBatch:
        return import_batch(
            self.schema, native.gather(schema.__arrow_c_schema__(), indices, unfolded=self.schema.__arrow_c_schema__())
        )

    def footprint(self, columns: tuple[str, ...]) -> Footprint:
        stored, documents = self.selection.footprint(self.columns), self.selection.rows / max(1, self.rows)
        if all(pa.types.is_primitive(kind) and kind != pa.null() for kind in self._items.types):
            items = self.length * sum(kind.bit_width for kind in self._items.types) // 8
        else:
            items = int(stored.row_bytes * documents)
        return Footprint(items + 8 + 4 * min(self.length, int(documents)), stored.reader_bytes + GROUP_BYTES)

    def batch_row_bytes(self, columns: tuple[str, ...]) -> int:
        return self.footprint(columns).row_bytes + 16 * self.length

    def place(self, row: int, context: ReadContext, within: int = 0) -> str:
        first = int(self._spans(one_range(row, row + 1))[0, 0])
        return f"packed row {row}, which is made of rows from {self.selection.place(first, context)} on"

    @cached_property
    def _items(self) -> pa.Schema:
        return pa.schema([(name, item_type(self.reader.schema.field(name).type)) for name in self.columns])

    @cached_property
    def _fillers(self) -> pa.RecordBatch:
        """One document: a separator, and then a row of padding. Its offsets are as wide as the stored ones."""
        columns, separators = [], self.separators or self.paddings
        for name, kind, one, padding in zip(self.columns, self._items.types, separators, self.paddings, strict=True):
            items = [nulls.fill(pa.nulls(1, kind), one), nulls.fill(pa.nulls(self.length, kind), padding)]
            lists = (
                pa.LargeListArray
                if pa.types.is_large_list(_list_type(self.reader.schema.field(name).type))
                else pa.ListArray
            )
            columns.append(lists.from_arrays([0, 1 + self.length], pa.concat_arrays(items)))
        return pa.record_batch(columns, self.columns)

    @cached_property
    def _spare_rows(self) -> int:
        """A seek is more likely to land in a cell that gives much."""
        given = np.diff(self._counts["bounds"]).astype(np.float64)
        return int(self.selection.rows * np.square(given / max(1, given.sum())).sum())

    def _columns_in(self, held: pa.Schema) -> tuple[str, ...]:
        return self.columns

    def _input_columns(self, columns: tuple[str, ...]) -> tuple[str, ...]:
        return self.columns

    def _count(self, context: ReadContext, threads: int | None) -> Counts:
        lost: list[tuple[int, int]] = []
        extremes = np.zeros((len(self.columns), 2), np.int64)

        def sizes_of(measured: tuple[int, _Measured | LostRows]) -> NDArray[np.int64]:
            first, chunk = measured
            if isinstance(chunk, LostRows):  # Each takes some room, so that a row is marked in its stead.
                lost.append((first, first + chunk.num_rows))
                return np.ones(chunk.num_rows, np.int64)
            lengths, (lows, highs) = chunk.lengths, chunk.extremes.T
            extremes[:] = np.column_stack([np.minimum(extremes[:, 0], lows), np.maximum(extremes[:, 1], highs)])
            for name, other in zip(self.columns[1:], lengths[1:], strict=True):
                for row in np.flatnonzero(other != lengths[0])[:1].tolist():
                    raise DataError(
                        f"{self.selection.place(first + row, context)}: column {self.columns[0]!r} has "
                        f"{lengths[0][row]:,} items and {name!r} has {other[row]:,}. Columns that are packed together "
                        "need equal lengths in each row: leave one out, or filter such rows out."
                    )
            return lengths[0] + (lengths[0] > 0) if self.separators else lengths[0]

        with closing(self._scan(_measure, context, threads)) as chunks:
            counts = self._count_sizes(map(sizes_of, chunks)) | {"extremes": extremes}
        return counts | ({"lost": np.array(lost, np.int64)} if lost else {})

    @abstractmethod
    def _count_sizes(self, chunks: Iterable[NDArray[np.int64]]) -> Counts:
        """The counts, from the sizes of all documents in turn."""

    @abstractmethod
    def _as_counted(self, ranges: Ranges) -> Ranges:
        """Ranges of rows, in what the cells count."""

    def _spans(self, ranges: Ranges) -> Ranges:
        return self._counts["edges"][self._cells(self._as_counted(ranges))]

    def _build(self, ranges: Ranges, inputs: Inputs, schema: pa.Schema) -> pa.RecordBatch:
        wanted, fillers = self._as_counted(ranges), self._fillers
        counted = self._counts["bounds"][self._cells(wanted)]
        requests = np.hstack([inputs.places, np.hstack([counted[:, 1:], wanted]) - counted[:, :1]])
        batches = [_with_offsets(batch) for batch in inputs.batches] if self._has_fixed_sizes else inputs.batches
        documents = native.ChunkedRows([export(batch) for batch in (*batches, fillers)])
        stored, held = fillers.schema.__arrow_c_schema__(), schema.__arrow_c_schema__()
        settings = self.length, bool(self.separators), isinstance(self, PackedWhole)
        if not (packed := native.pack_documents(stored, held, documents, requests, *settings)):
            raise self._changed(int(inputs.spans[0, 0]))
        return import_batch(schema, packed)

    @cached_property
    def _has_fixed_sizes(self) -> bool:
        return not all(is_ragged(_list_type(self.reader.schema.field(name).type)) for name in self.columns)


class PackedStream(Packed):
    """Documents end to end, cut every `length` items. Its cells count items."""

    @property
    def verb(self) -> str:
        return f"pack({self.length}{', separator=...' if self.separators else ''})"

    def _count_sizes(self, chunks: Iterable[NDArray[np.int64]]) -> Counts:
        edges = self._even_edges(1)
        bounds, row, total = np.zeros_like(edges), 0, 0
        for sizes in chunks:
            ends = np.cumsum(sizes) + total
            reached = slice(*edges.searchsorted([row, row + len(sizes)], "right"))
            bounds[reached] = ends[edges[reached] - row - 1]
            row, total = row + len(sizes), int(ends[-1])
        return {"edges": edges, "bounds": bounds}

    def _made_before(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        return -(-super()._made_before(rows) // self.length)

    def _marks(self, selected: int, made: int) -> NDArray[np.int64]:
        return np.arange(0, self.rows + made, made)

    def _as_counted(self, ranges: Ranges) -> Ranges:
        return np.minimum(ranges * self.length, self._counts["bounds"][-1])


class PackedWhole(Packed):
    """Documents that are cut only if they are longer than a row. Its cells are stretches, and count rows.

    A stretch has the documents that would begin within it if they all lay end to end.
    """

    @property
    def verb(self) -> str:
        return f"pack({self.length}{', separator=...' if self.separators else ''}, whole=True)"

    def _count_sizes(self, chunks: Iterable[NDArray[np.int64]]) -> Counts:
        stretch = self.length * min(_MAX_STRETCH_ROWS, max(_MIN_STRETCH_ROWS, _STRETCH_ITEMS // self.length))
        edges, rows, row, total = [0], [], 0, 0
        waiting: list[NDArray[np.int64]] = [np.empty(0, np.int64)]

        def close_stretch(stop: int) -> None:
            rows.append(native.count_whole_rows(np.concatenate(waiting), self.length))
            edges.append(stop)

        for sizes in chunks:
            starts = bounds_of(sizes) + total
            lasts = np.flatnonzero(np.diff(starts // stretch))
            *closing_parts, rest = np.split(sizes, lasts + 1)
            for last, part in zip(lasts.tolist(), closing_parts, strict=True):
                waiting.append(part)
                close_stretch(row + last + 1)
                waiting = []
            waiting.append(rest[rest > 0])
            row, total = row + len(sizes), int(starts[-1])
        if row > edges[-1]:
            close_stretch(row)
        return {"edges": np.array(edges, np.int64), "bounds": bounds_of(np.array(rows, np.int64))}

    def _marks(self, selected: int, made: int) -> NDArray[np.int64]:
        return self._stretch_bounds

    @cached_property
    def _stretch_bounds(self) -> NDArray[np.int64]:
        return np.unique(self._counts["bounds"])

    def _as_counted(self, ranges: Ranges) -> Ranges:
        return ranges


def item_type(kind: pa.DataType) -> pa.DataType:
    """The plain type of a list's items."""
    return _list_type(kind).field(0).type


def _list_type(kind: pa.DataType) -> pa.DataType:
    return storage_type(plain_type(kind))


def _with_offsets(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Lists of a fixed size as lists of any, like the document of fillers."""
    columns = [
        each if is_ragged(each.type) else each.cast(pa.list_(each.type.value_field))
        for each in map(storage, batch.columns)
    ]
    return pa.record_batch(columns, batch.schema.names)


def _measure(chunk: pa.RecordBatch) -> _Measured:
    return _Measured(list(map(_lengths, chunk.columns)), np.array(list(map(_extremes, chunk.columns)), np.int64))


def _extremes(column: pa.Array) -> tuple[int, int]:
    """Items that are null, or no wide integers, count as fitting no narrower type."""
    if item_type(column.type) not in (pa.int32(), pa.int64()) or (items := storage(column).flatten()).null_count:
        return _ANY_VALUES
    found = pc.min_max(items).as_py()
    return found["min"] or 0, found["max"] or 0


def _lengths(column: pa.Array) -> NDArray[np.int64]:
    """A null row has no items."""
    column = storage(column)
    return np.diff(list_parts(column)[1]) if is_ragged(column.type) else ~null_mask(column) * column.type.list_size
