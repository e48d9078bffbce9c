"""The rows of `pack`: documents joined into rows of one length. Stored states depend on what each holds."""

from abc import abstractmethod
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader._native import rows as native
from xloader.columns import nulls
from xloader.columns.nested import fixed_list_items, list_parts, null_mask
from xloader.columns.plain_types import plain_type
from xloader.errors import DataError
from xloader.formats.arrow_types import storage, storage_type
from xloader.formats.base import Footprint, LostRows
from xloader.rows.count_cache import Counts
from xloader.rows.regrouped import Chunk, Inputs, Regrouped, take_ranges
from xloader.storage.context import ReadContext
from xloader.utils.ranges import Ranges, bounds_of, counting_up, cut, lengths_of, one_range, ranges_of

POSITION_IDS, SEGMENT_IDS = "position_ids", "segment_ids"

# Whole documents are fitted together within a stretch of about so many rows: fewer, if they are very long.
_MAX_STRETCH_ROWS, _MIN_STRETCH_ROWS, _STRETCH_ITEMS = 512, 64, 1 << 22


class _Pieces(NamedTuple):
    """Parts of documents, in the order in which they fill some rows. A document's items include its separator."""

    row: NDArray[np.int64]
    document: NDArray[np.int64]
    items: Ranges  # Counted from the document's first.


@dataclass(frozen=True)
class Packed(Regrouped):
    """Rows of `length` items of list `columns`. `separators` and `paddings` have a value for each column.

    The counts have the `edges` of cells of documents, and the `bounds` of what those give. In place of the two
    columns of ids, a held row has the sizes of its pieces.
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
        return pa.schema([*list(self.schema)[:-2], (POSITION_IDS, pa.list_(pa.int32()))])

    def unfold(self, gathered: pa.RecordBatch) -> list[pa.Array]:
        *packed, pieces = gathered.columns
        sizes, offsets = list_parts(pieces)
        ids = native.number_pieces(sizes.to_numpy(), offsets, self.length)
        return [*packed, *(pa.FixedSizeListArray.from_arrays(pa.array(each), self.length) for each in ids)]

    def footprint(self, columns: tuple[str, ...]) -> Footprint:
        stored, documents = self.selection.footprint(self.columns), self.selection.rows / max(1, self.rows)
        if all(pa.types.is_primitive(kind) and kind != pa.null() for kind in self._items.types):
            items = self.length * sum(kind.bit_width for kind in self._items.types) // 8
        else:
            items = int(stored.row_bytes * documents)
        return Footprint(items + 8 + 4 * min(self.length, int(documents)), stored.reader_bytes)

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
        """A separator, and then a row of padding."""
        separators = self.separators or self.paddings
        columns = [
            pa.concat_arrays([nulls.fill(pa.nulls(1, kind), one), nulls.fill(pa.nulls(self.length, kind), padding)])
            for kind, one, padding in zip(self._items.types, separators, self.paddings, strict=True)
        ]
        return pa.record_batch(columns, schema=self._items)

    @cached_property
    def _spare_rows(self) -> int:
        """A seek is more likely to land in a cell that gives much."""
        given = np.diff(self._counts["bounds"]).astype(np.float64)
        return int(self.selection.rows * np.square(given / max(1, given.sum())).sum())

    def _columns_in(self, held: pa.Schema) -> tuple[str, ...]:
        return self.columns

    def _input_columns(self, columns: tuple[str, ...]) -> tuple[str, ...]:
        return self.columns

    def _marks(self, selected: int, made: int) -> NDArray[np.int64]:
        return np.arange(0, self.rows + made, made)

    def _count(self, context: ReadContext, threads: int | None) -> Counts:
        lost: list[tuple[int, int]] = []

        def measure(chunk: Chunk, first: int) -> NDArray[np.int64]:
            if isinstance(chunk, LostRows):  # Each takes some room, so that a row is marked in its stead.
                lost.append((first, first + chunk.num_rows))
                return np.ones(chunk.num_rows, np.int64)
            lengths = [_items_of(column)[1] for column in chunk.columns]
            for name, other in zip(self.columns[1:], lengths[1:], strict=True):
                for row in np.flatnonzero(other != lengths[0])[:1].tolist():
                    raise DataError(
                        f"{self.selection.place(first + row, context)}: column {self.columns[0]!r} has "
                        f"{lengths[0][row]:,} items and {name!r} has {other[row]:,}. Columns that are packed together "
                        "need equal lengths in each row: leave one out, or filter such rows out."
                    )
            return self._with_separator(lengths[0])

        with closing(self._scan(measure, context, threads)) as sizes:
            counts = self._count_sizes(sizes)
        return counts | ({"lost": np.array(sorted(lost), np.int64)} if lost else {})

    @abstractmethod
    def _count_sizes(self, chunks: Generator[NDArray[np.int64], None, None]) -> Counts:
        """The counts, from the sizes of all documents in turn."""

    @abstractmethod
    def _pieces(self, ranges: Ranges, inputs: Inputs, sizes: NDArray[np.int64]) -> _Pieces:
        """What fills the rows of `ranges`, given the sizes of the documents in `inputs`."""

    def _with_separator(self, lengths: NDArray[np.int64]) -> NDArray[np.int64]:
        return lengths + (lengths > 0) if self.separators else lengths

    def _build(self, ranges: Ranges, inputs: Inputs, schema: pa.Schema) -> pa.RecordBatch:
        parts = [list(map(_items_of, batch.columns)) for batch in inputs.batches]
        batches = [pa.record_batch([items for items, _ in part], schema=self._items) for part in parts]
        lengths = np.concatenate([part[0][1] for part in parts])
        if any(not np.array_equal(part[0][1], other) for part in parts for _, other in part[1:]):
            raise self._changed(int(inputs.spans[0, 0]))
        row, document, items = self._pieces(ranges, inputs, self._with_separator(lengths))
        starts, sizes = bounds_of(lengths), lengths_of(items)
        offsets = row.searchsorted(np.arange(row[-1] + 2))
        # Each piece is copied in three parts, which may be empty: its items, a separator, and padding to the row's end.
        copied = np.empty((len(row), 3, 2), np.int64)
        copied[:, 0] = np.minimum(items, lengths[document, None]) + starts[document, None]
        copied[:, 1], copied[:, 2] = starts[-1], starts[-1] + 1
        copied[:, 1, 1] += items[:, 1] > lengths[document]
        copied[offsets[1:] - 1, 2, 1] += self.length - np.add.reduceat(sizes, offsets[:-1])
        joined = take_ranges([*batches, self._fillers], copied.reshape(-1, 2))
        columns = [pa.FixedSizeListArray.from_arrays(column, self.length) for column in joined.columns]
        pieces = pa.ListArray.from_arrays(offsets.astype(np.int32), sizes.astype(np.int32))
        return pa.record_batch([*columns, pieces], schema=schema)


class PackedStream(Packed):
    """Documents end to end, cut every `length` items. Its cells count items."""

    @property
    def verb(self) -> str:
        return f"pack({self.length}{', separator=...' if self.separators else ''})"

    def _count_sizes(self, chunks: Generator[NDArray[np.int64], None, None]) -> Counts:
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

    def _spans(self, ranges: Ranges) -> Ranges:
        return self._counts["edges"][self._cells(self._in_items(ranges))]

    def _in_items(self, ranges: Ranges) -> Ranges:
        return np.minimum(ranges * self.length, self._counts["bounds"][-1])

    def _pieces(self, ranges: Ranges, inputs: Inputs, sizes: NDArray[np.int64]) -> _Pieces:
        starts = bounds_of(sizes)
        shifts = starts[inputs.places] - self._counts["bounds"][self._cells(self._in_items(ranges))]
        for wrong in np.flatnonzero(lengths_of(shifts))[:1]:
            raise self._changed(int(inputs.spans[wrong, 0]))
        rows = counting_up(ranges[:, 0], lengths_of(ranges))
        wanted = self._in_items(ranges_of(rows, rows + 1)) + np.repeat(shifts[:, 0], lengths_of(ranges))[:, None]
        documents = np.flatnonzero(sizes)
        items, row, nth = cut(wanted, np.append(starts[documents], starts[-1]))
        return _Pieces(row, documents[nth], items - starts[documents[nth], None])


class PackedWhole(Packed):
    """Documents that are cut only if they are longer than a row. Its cells are stretches, and count rows.

    A stretch has the documents that would begin within it if they all lay end to end.
    """

    @property
    def verb(self) -> str:
        return f"pack({self.length}{', separator=...' if self.separators else ''}, whole=True)"

    def _count_sizes(self, chunks: Generator[NDArray[np.int64], None, None]) -> Counts:
        stretch = self.length * min(_MAX_STRETCH_ROWS, max(_MIN_STRETCH_ROWS, _STRETCH_ITEMS // self.length))
        edges, rows, row, total = [0], [], 0, 0
        waiting: list[NDArray[np.int64]] = [np.empty(0, np.int64)]

        def close_stretch(stop: int) -> None:
            rows.append(int(self._fitted(np.concatenate(waiting)).row.max(initial=-1)) + 1)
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

    def _spans(self, ranges: Ranges) -> Ranges:
        return self._counts["edges"][self._cells(ranges)]

    def _pieces(self, ranges: Ranges, inputs: Inputs, sizes: NDArray[np.int64]) -> _Pieces:
        edges, bounds = self._counts["edges"], self._counts["bounds"]
        fitted: dict[int, _Pieces] = {}
        parts, done = [], 0
        for (start, stop), cells, shift in zip(
            ranges.tolist(), self._cells(ranges).tolist(), inputs.places[:, 0] - inputs.spans[:, 0], strict=True
        ):
            for cell in range(*cells):
                first, base = edges[cell] + shift, bounds[cell]
                if cell not in fitted:
                    fitted = {cell: self._fitted(sizes[first : edges[cell + 1] + shift])}
                row, document, items = fitted[cell]
                if row.max(initial=-1) + 1 != bounds[cell + 1] - base:
                    raise self._changed(int(edges[cell]))
                own = slice(*row.searchsorted([start - base, stop - base]))
                parts.append((row[own] + (base - start + done), document[own] + first, items[own]))
            done += stop - start
        return _Pieces(*map(np.concatenate, zip(*parts, strict=True)))

    def _fitted(self, sizes: NDArray[np.int64]) -> _Pieces:
        """The rows of one stretch."""
        counts = -(-sizes // self.length)
        document = np.repeat(np.arange(len(sizes)), counts)
        starts = counting_up(np.zeros_like(counts), counts) * self.length
        items = ranges_of(starts, np.minimum(starts + self.length, sizes[document]))
        row = native.fit_pieces(lengths_of(items), self.length)
        by_row = np.argsort(row, kind="stable")
        return _Pieces(row[by_row], document[by_row], items[by_row])


def item_type(kind: pa.DataType) -> pa.DataType:
    """The plain type of a list's items."""
    return storage_type(plain_type(kind)).field(0).type


def _items_of(column: pa.Array) -> tuple[pa.Array, NDArray[np.int64]]:
    """The items of all rows end to end, and how many each row has. A null row has none."""
    column = storage(column)
    if not pa.types.is_fixed_size_list(column.type):
        items, offsets = list_parts(column)
        return items, np.diff(offsets)
    if not column.null_count:
        return fixed_list_items(column), np.full(len(column), column.type.list_size, np.int64)
    return column.flatten(), np.where(null_mask(column), 0, column.type.list_size)
