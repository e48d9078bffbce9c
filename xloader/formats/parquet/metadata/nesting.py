"""Relates a nested column to its leaves, the flat Parquet columns that store it."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

import pyarrow as pa

from xloader.columns.nested import assemble, take_apart, with_child_types
from xloader.formats.arrow_types import storage, storage_type
from xloader.formats.casts import convert
from xloader.formats.parquet.metadata.footer import Footer


def _paths(field: pa.Field) -> Iterator[tuple[pa.Field, ...]]:
    kind = storage_type(field.type)
    if not kind.num_fields:
        yield (field,)
    for index in range(kind.num_fields):
        yield from ((field, *rest) for rest in _paths(kind.field(index)))


def field_path(footer: Footer, leaf: int) -> tuple[pa.Field, ...]:
    """The fields from a leaf's column down to the leaf."""
    name = footer.paths[leaf][0]
    if name not in footer.field_paths:
        footer.field_paths[name] = list(_paths(footer.schema.field(name)))
    return footer.field_paths[name][leaf - footer.leaves[name][0]]


def levels_per_row(footer: Footer, leaf: int) -> int | None:
    """The most values, nulls and empty lists that a row can have in a leaf, if its lists all have a fixed size."""
    kinds = [storage_type(field.type) for field in field_path(footer, leaf)]
    sizes = [kind.list_size for kind in kinds if pa.types.is_fixed_size_list(kind)]
    return math.prod(sizes) if len(sizes) == footer.columns[leaf].max_repetition_level else None


def with_variable_lists(kind: pa.DataType) -> pa.DataType:
    """A type that also holds part of a row: its lists may have any length."""
    inner = storage_type(kind)
    if not inner.num_fields:
        return kind
    loose = with_child_types(inner, [with_variable_lists(inner.field(index).type) for index in range(inner.num_fields)])
    return pa.list_(loose.value_field) if pa.types.is_fixed_size_list(loose) else loose


def join_leaves(kind: pa.DataType, arrays: Sequence[pa.Array]) -> pa.Array:
    """A column from its leaves, each read on its own inside the lists and structs that hold it."""
    joined = _join(with_variable_lists(kind), arrays)
    joined.validate()
    return convert(joined, kind)


def _join(kind: pa.DataType, arrays: Sequence[pa.Array]) -> pa.Array:
    if not storage_type(kind).num_fields or (len(arrays) == 1 and arrays[0].type == kind):
        return convert(arrays[0], kind)
    arrays = list(map(storage, arrays))
    if pa.types.is_struct(kind):
        inner = (array.field(0) for array in arrays)
        children = [_join(field.type, list(islice(inner, len(list(_paths(field)))))) for field in kind]
        return assemble(kind, len(arrays[0]), children, nulls_of=arrays[0])
    items, offsets = zip(*map(take_apart, arrays), strict=True)
    if any((other != offsets[0]).any() for other in offsets[1:]):
        raise pa.ArrowInvalid("its fields disagree on the lengths of their lists")
    child = _join(kind.field(0).type, [only for (only,) in items])
    return assemble(kind, len(arrays[0]), [child], offsets[0], nulls_of=arrays[0])
