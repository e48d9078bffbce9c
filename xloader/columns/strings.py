"""Columns of text and bytes, as Python objects or as the bytes themselves."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader._native import rows as native
from xloader.columns.buffers import export
from xloader.columns.nested import first_null
from xloader.errors import BadRowError

TEXT_TYPES = (pa.string(), pa.large_string())
STRING_TYPES = (*TEXT_TYPES, pa.binary(), pa.large_binary())


def is_large(kind: pa.DataType) -> bool:
    return kind in (pa.large_string(), pa.large_binary())


def to_objects(array: pa.Array) -> NDArray[np.object_]:
    """The values of an array of one of `STRING_TYPES`, without nulls."""
    out = np.empty(len(array), object)
    made = native.make_objects(export(array), is_large(array.type), array.type in TEXT_TYPES, out)
    if made < len(out):
        raise BadRowError(made, "its text is not UTF-8. Read the column as pyarrow.binary() through schema=.")
    return out


def is_binary(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind)


def split_bytes(column: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """A binary column's bytes, without a copy, and offsets into them. Refuses nulls."""
    if column.null_count:
        raise BadRowError(first_null(column), "the value is null. Leave such rows out with filter().")
    if not len(column):
        return np.empty(0, np.uint8), np.zeros(1, np.int64)
    width = 4 if column.type == pa.binary() else 8
    if width == 8:
        column = column.cast(pa.large_binary())
    _, stored, data = column.buffers()
    offsets = np.frombuffer(stored, f"i{width}", len(column) + 1, width * column.offset)
    return np.frombuffer(data or b"", np.uint8), offsets.astype(np.int64, copy=False)
