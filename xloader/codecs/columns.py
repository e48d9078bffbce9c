"""Takes apart the Arrow columns that codecs are given."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader.columns import nesting
from xloader.columns.values import DenseSpec, Ragged, RaggedSpec
from xloader.errors import BadRowError
from xloader.formats.unify import storage, storage_type


def is_any_list(kind: pa.DataType) -> bool:
    """Maps and list views too."""
    return nesting.is_ragged(kind) or pa.types.is_fixed_size_list(kind)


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


def first_null(column: pa.Array) -> int:
    return int(nesting.null_mask(column).argmax())


def innermost_type(kind: pa.DataType) -> pa.DataType:
    """What is left of a type inside all its lists and extensions."""
    kind = storage_type(kind)
    return innermost_type(kind.field(0).type) if is_any_list(kind) else kind


def spec_in_lists(kind: pa.DataType, item: DenseSpec | RaggedSpec) -> DenseSpec | RaggedSpec:
    kind = storage_type(kind)
    return RaggedSpec(spec_in_lists(kind.value_type, item)) if is_any_list(kind) else item


def decode_in_lists(
    column: pa.Array, keys: NDArray[np.uint64], decode: Callable[[pa.Array, NDArray[np.uint64]], list[Any]]
) -> list[Any]:
    """Calls `decode` on the innermost items, each with its row's key, and puts each result back into the lists."""
    column = storage(column)
    if not is_any_list(column.type):
        return decode(column, keys)
    if pa.types.is_fixed_size_list(column.type):
        column = column.cast(pa.large_list(column.type.value_field))
    items, offsets = nesting.list_parts(column)
    try:
        results = decode_in_lists(items, np.repeat(keys, np.diff(offsets)), decode)
    except BadRowError as error:
        row = int(offsets.searchsorted(error.row, "right")) - 1
        raise BadRowError(row, f"in item {error.row - offsets[row]} of its list, {error.problem}") from None
    return [Ragged(result, offsets.copy()) for result in results]
