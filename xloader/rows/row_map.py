"""Where selected rows are stored, and how to read stored rows in plain types."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader.columns.plain_types import plain_schema, recast, recast_batch
from xloader.formats.arrow.encoded import can_take
from xloader.formats.base import Chunks, FormatReader, LostRows, max_seek_points
from xloader.runtime.blocking import check_stopped
from xloader.storage.context import ReadContext
from xloader.utils.properties import cached_property
from xloader.utils.ranges import Ranges, bounds_of, cut, row_count, runs_of

_MAYBE_ENCODED = {b"xloader.maybe_encoded": b""}
_descriptions: dict[int, tuple[tuple[str, ...], frozenset[str]]] = {}


@dataclass(frozen=True)
class UnitMap:
    """Says in which units rows lie. Each entry has so many `rows` of a `unit`, one at least."""

    unit: NDArray[np.int64]
    rows: NDArray[np.int64]

    @cached_property
    def bounds(self) -> NDArray[np.int64]:
        """The number of each entry's first row, and then the total."""
        return bounds_of(self.rows)

    def holding(self, rows: Any) -> Any:
        """The entry of one row, or of each of an array."""
        return self.bounds.searchsorted(rows, "right") - 1


@dataclass(frozen=True)
class RowMap(UnitMap):
    """Says where selected rows are stored: an entry's `rows` are among a range of `stored` rows in its unit."""

    stored: Ranges

    def by_unit(self, ranges: Ranges) -> Iterator[tuple[int, Ranges, NDArray[np.int64]]]:
        """Each unit that ascending `ranges` reach: its part of them, cut by entries, and the entry of each."""
        ranges, _, entry = cut(ranges, self.bounds)
        units = self.unit[entry]
        return ((int(units[run.start]), ranges[run], entry[run]) for run in runs_of(units))


def block_stride(reader: FormatReader, unit: int) -> int:
    """The power of two at whose multiples a unit may be cut into blocks, or 0. Stored states depend on it."""
    units = reader.units
    if not units.seekable[unit]:
        return 0
    points = max_seek_points(reader.files[units.file[unit]].size)
    return 1 << ((int(units.rows[unit]) - 1) // points).bit_length()


def plain_columns(reader: FormatReader, columns: Sequence[str]) -> pa.Schema:
    return plain_schema(pa.schema([reader.schema.field(name) for name in columns]))


def maybe_encoded(field: pa.Field) -> pa.Field:
    """Marks a field of a read's schema whose column need not be plain: it may keep its dictionaries."""
    return field.with_metadata(_MAYBE_ENCODED)


def read_stored(reader: FormatReader, unit: int, ranges: Ranges, schema: pa.Schema, context: ReadContext) -> Chunks:
    """`FormatReader.read_ranges` in plain types. A reader that breaks its contract raises, and gives no wrong rows."""
    left, fitting = row_count(ranges), schema
    names, encoded = _described(schema)
    if encoded:
        reader = reader.with_dictionaries(encoded)
    with closing(reader.read_ranges(unit, ranges, list(names), context)) as chunks:
        for chunk in chunks:
            check_stopped()
            if (left := left - chunk.num_rows) < 0:
                raise _broken(reader, unit, "more rows")
            if not isinstance(chunk, LostRows) and not chunk.schema.equals(fitting):
                if tuple(chunk.schema.names) != names:
                    raise _broken(reader, unit, "other columns, or another order of them,")
                fitting = (chunk := _in_plain_types(chunk, schema, encoded)).schema
            yield chunk
    if left:
        raise _broken(reader, unit, "fewer rows")


def _described(schema: pa.Schema) -> tuple[tuple[str, ...], frozenset[str]]:
    """Its names, and those that are `maybe_encoded`. Arrow is slow to give them, and as slow to hash a schema."""
    if (key := id(schema)) not in _descriptions:
        weakref.finalize(schema, _descriptions.pop, key, None)
        encoded = frozenset(field.name for field in schema if field.metadata == _MAYBE_ENCODED)
        _descriptions[key] = tuple(schema.names), encoded
    return _descriptions[key]


def in_plain_types(chunk: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """A reader's chunk in the types of a read's `schema`, but for the columns that are `maybe_encoded`."""
    return _in_plain_types(chunk, schema, _described(schema)[1])


def _in_plain_types(chunk: pa.RecordBatch, schema: pa.Schema, kept: frozenset[str]) -> pa.RecordBatch:
    if not kept:
        return recast_batch(chunk, schema)
    fields, columns = list(chunk.schema), chunk.columns
    for index, field in enumerate(schema):
        if (kind := fields[index].type) != field.type and not (field.name in kept and can_take(kind)):
            fields[index], columns[index] = field, recast(columns[index], field.type)
    return pa.RecordBatch.from_arrays(columns, schema=pa.schema(fields, chunk.schema.metadata))


def _broken(reader: FormatReader, unit: int, what: str) -> RuntimeError:
    return RuntimeError(
        f"The {reader.format} reader gave {what} than were asked of the unit at {reader.place(unit, 0)}. "
        "This is a fault in its read_ranges."
    )
