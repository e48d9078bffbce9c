"""Turns a row group's columns into the arrays that Petastorm's batch reader gives."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from xloader.columns import buffers
from xloader.columns.nested import is_any_list
from xloader.columns.plain_types import plain_type, recast
from xloader.columns.strings import TEXT_TYPES
from xloader.errors import BadRowError, SchemaError, import_extra
from xloader.petastorm.unischema import UnischemaField

_MAX_EXACT_IN_FLOAT = 2**53


def as_array(column: pa.ChunkedArray) -> NDArray[Any]:
    """Raises `BadRowError` at a list whose length differs from the first one's."""
    kind = column.type
    if is_any_list(kind):
        lengths = pc.list_value_length(column).fill_null(-1).to_numpy()
        for row in np.flatnonzero((lengths != lengths[0]) | (lengths < 0))[:1]:
            found = "it is null" if lengths[row] < 0 else f"it has {lengths[row]} values and another {lengths[0]}"
            raise BadRowError(
                int(row),
                f"{found}, but a batch needs lists of one length. Pad them in a TransformSpec, or use xloader.open.",
            )
        items = pc.list_flatten(column)
        if not lengths[0]:
            return np.empty((len(column), 0), items.to_numpy().dtype)
        try:
            values = as_array(items) if is_any_list(items.type) else _flat(items)
        except BadRowError as error:
            raise BadRowError(error.row // int(lengths[0]), error.problem) from None
        return values.reshape(len(column), lengths[0], *values.shape[1:])
    # An array of str_ drops the NULs that end a text.
    if kind in TEXT_TYPES and not column.null_count and not pc.any(pc.ends_with(column, "\0")).as_py():
        return column.to_numpy().astype(np.str_)
    return _flat(column)


def check_exact(column: pa.ChunkedArray | pa.Array) -> None:
    """Raises `BadRowError` at an integer that would be rounded when a null makes its column float64."""
    if is_any_list(column.type):
        try:
            check_exact(pc.list_flatten(column))
        except BadRowError as error:
            raise BadRowError(pc.list_parent_indices(column)[error.row].as_py(), error.problem) from None
    elif column.null_count and pa.types.is_integer(column.type):
        values = np.asarray(column.fill_null(0))
        for row in np.flatnonzero((values >= _MAX_EXACT_IN_FLOAT) | (values <= -_MAX_EXACT_IN_FLOAT)).tolist():
            if float(value := int(values[row])) != value:
                raise BadRowError(
                    row,
                    f"a null beside it makes the values float64, which cannot hold {value}. Leave the nulls out by a "
                    "predicate, or use xloader.open with fill_nulls.",
                )


def _flat(column: pa.ChunkedArray) -> NDArray[Any]:
    check_exact(column)
    if pa.types.is_date(column.type):
        return np.array(column.to_pylist(), object)
    # A copy even of one chunk, since Arrow's memory is read-only.
    parts = [chunk.to_numpy(zero_copy_only=False) for chunk in column.chunks]
    dtype = np.result_type(*{part.dtype for part in parts})
    return np.concatenate(parts, out=(np.empty if dtype.hasobject else buffers.empty)((len(column),), dtype))


def in_nanoseconds(table: pa.Table, names: Collection[str]) -> pa.Table:
    """Petastorm's unit for INT96 columns. One with a date beyond that unit, which Petastorm garbles, stays as it is."""
    for place, field in enumerate(table.schema):
        item = field.type.value_type if is_any_list(field.type) else field.type
        if field.name in names and pa.types.is_timestamp(item):
            finer = pa.timestamp("ns", item.tz)
            with suppress(pa.ArrowInvalid):
                column = table.column(place).cast(pa.list_(finer) if is_any_list(field.type) else finer)
                table = table.set_column(place, field.name, column)
    return table


def as_frame(table: pa.Table) -> Any:
    import_extra("pandas", "pandas")
    return table.to_pandas(use_threads=False)


def from_series(series: Any, field: UnischemaField) -> NDArray[Any]:
    """A column that a transform returned."""
    if len(field.shape or ()) > 1:
        shapes = {np.shape(cell) for cell in series}
        fits = all(len(shape) == len(field.shape) for shape in shapes) and len(shapes) == 1
        if not fits or any(b not in (a, None) for a, b in zip(min(shapes), field.shape, strict=True)):
            raise SchemaError(
                f"The transform gave {field.name!r} the shapes {sorted(shapes)[:4]}, but it is declared as "
                f"{field.shape}, and a batch needs one shape."
            )
        return np.stack(series.tolist())
    column = pa.array(series)
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    try:
        return as_array(pa.chunked_array([recast(chunk, plain_type(chunk.type)) for chunk in chunks]))
    except BadRowError as error:
        raise SchemaError(f"In row {error.row} of the transform's {field.name!r}, {error.problem}") from None
