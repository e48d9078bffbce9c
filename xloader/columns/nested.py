"""Takes nested Arrow arrays apart and puts them together again."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from xloader.columns import buffers

_RAGGED = (pa.ListType, pa.LargeListType, pa.MapType, pa.ListViewType, pa.LargeListViewType)


def is_list_view(kind: pa.DataType) -> bool:
    return pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind)


def is_ragged(kind: pa.DataType) -> bool:
    """Whether its rows are lists that vary in length. A map is such a list."""
    return isinstance(kind, _RAGGED)


def is_any_list(kind: pa.DataType) -> bool:
    """Whether it is a list of fixed or varying length, a list view or a map."""
    return isinstance(kind, (*_RAGGED, pa.FixedSizeListType))


def null_mask(array: pa.Array) -> NDArray[np.bool_]:
    return buffers.booleans(array.is_null())


def first_null(column: pa.Array) -> int:
    return int(null_mask(column).argmax())


def list_parts(array: pa.Array) -> tuple[pa.Array, NDArray[np.int64]]:
    """The items of a ragged array, and fresh offsets into them that start at 0. A null row has no items."""
    if pa.types.is_map(array.type):
        entries = pa.list_(array.type.field(0))
        array = pa.Array.from_buffers(entries, len(array), array.buffers()[:2], -1, array.offset, [array.values])
    offsets = np.zeros(len(array) + 1, np.int64)
    if array.null_count or is_list_view(array.type):
        np.cumsum(pc.list_value_length(array).fill_null(0).to_numpy(), out=offsets[1:])
        return array.flatten(), offsets
    if len(array):
        offsets[:] = buffers.numbers(array.offsets)
    first, last = int(offsets[0]), int(offsets[-1])
    return array.values.slice(first, last - first), offsets - first if first else offsets


def fixed_list_items(array: pa.Array) -> pa.Array:
    """The items of a fixed-size list array. Those of a null row are null."""
    size = array.type.list_size
    items = array.values.slice(array.offset * size, len(array) * size)
    if not array.null_count:
        return items
    return items.take(pa.array(np.arange(len(items)), mask=np.repeat(null_mask(array), size)))


def assemble(
    kind: pa.DataType,
    rows: int,
    children: Sequence[pa.Array],
    offsets: NDArray[np.int64] | None = None,
    nulls_of: pa.Array | None = None,
) -> pa.Array:
    """An array of the nested type `kind`, null where `nulls_of` is."""
    buffers = [nulls_of.is_valid().buffers()[1] if nulls_of is not None and nulls_of.null_count else None]
    if offsets is not None:
        wide = pa.types.is_large_list(kind) or pa.types.is_large_list_view(kind)
        stored = offsets.astype(np.int64 if wide else np.int32)
        buffers += [pa.py_buffer(stored), *([pa.py_buffer(np.diff(stored))] if is_list_view(kind) else [])]
    return pa.Array.from_buffers(kind, rows, buffers, children=list(children))


def with_child_types(kind: pa.DataType, types: Sequence[pa.DataType]) -> pa.DataType:
    """The nested type `kind` over other children. A list view becomes a large list."""
    fields = [kind.field(index).with_type(child) for index, child in enumerate(types)]
    if pa.types.is_struct(kind):
        return pa.struct(fields)
    if pa.types.is_map(kind):
        return pa.map_(types[0].field(0), types[0].field(1), kind.keys_sorted)
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(fields[0], kind.list_size)
    return pa.list_(fields[0]) if pa.types.is_list(kind) else pa.large_list(fields[0])


def take_apart(array: pa.Array) -> tuple[list[pa.Array], NDArray[np.int64] | None]:
    """The children of any nested array, with its nulls pushed down, and its offsets if it is ragged."""
    if pa.types.is_struct(array.type):
        return array.flatten(), None
    if pa.types.is_fixed_size_list(array.type):
        return [fixed_list_items(array)], None
    items, offsets = list_parts(array)
    return [items], offsets
