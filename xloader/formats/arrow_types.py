"""Predicates and traversals of Arrow types that pyarrow lacks."""

from collections.abc import Iterator

import pyarrow as pa

from xloader.columns.nested import with_child_types

TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
_BINARY_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not pa.types.is_map(kind)


def is_bytes(kind: pa.DataType) -> bool:
    """Whether values are text or binary, of any length."""
    return kind in TEXT_TYPES or kind in _BINARY_TYPES


def storage_type(kind: pa.DataType) -> pa.DataType:
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def storage(array: pa.Array) -> pa.Array:
    return array.storage if isinstance(array, pa.ExtensionArray) else array


def parts_of(kind: pa.DataType) -> Iterator[pa.DataType]:
    """The type and every type inside it, depth first."""
    yield (kind := storage_type(kind))
    for index in range(kind.num_fields):
        yield from parts_of(kind.field(index).type)


def depth_of(kind: pa.DataType) -> int:
    """The levels of lists and structs above the deepest value."""
    kind = storage_type(kind)
    return max((1 + depth_of(kind.field(index).type) for index in range(kind.num_fields)), default=0)


def field_paths(kind: pa.DataType) -> Iterator[tuple[str, ...]]:
    """The names that lead to each struct field inside the type, through any lists."""
    kind = storage_type(kind)
    for field in (kind.field(index) for index in range(kind.num_fields)):
        own = (field.name,) if pa.types.is_struct(kind) else ()
        yield from [own] if own else ()
        yield from ((*own, *path) for path in field_paths(field.type))


def with_wide_indices(kind: pa.DataType) -> pa.DataType:
    """The type, with indices of at least 32 bits in each dictionary inside it."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(pa.int32(), kind.value_type, kind.ordered) if kind.index_type.bit_width < 32 else kind
    inner = [kind.field(index).type for index in range(kind.num_fields)]
    return kind if (wide := list(map(with_wide_indices, inner))) == inner else with_child_types(kind, wide)
