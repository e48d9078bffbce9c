"""Type promotion and casts: one type for a column that files store in different ways, and its values in that type."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xloader.columns.nested import assemble, is_list_view
from xloader.formats.arrow_types import TEXT_TYPES, is_bytes, is_list, storage

# The widest integer, in bits, that a float of each width holds exactly.
_EXACT_BITS = {16: 8, 32: 16, 64: 32}
_TIME_UNITS = ["s", "ms", "us", "ns"]


def common_type(one: pa.DataType, other: pa.DataType, *, checked: bool = False) -> pa.DataType | None:
    """A type that holds every value of both, or None if one of them would lose something.

    With `checked`, float64 will do for 64-bit integers, since `convert` refuses one that it would round.
    """
    common = partial(common_type, checked=checked)
    if one == other or pa.types.is_null(other):
        return one
    if pa.types.is_null(one):
        return other
    if pa.types.is_dictionary(one) or pa.types.is_dictionary(other):
        values = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in (one, other)]
        kind = common(*values)
        if kind is None or not (pa.types.is_dictionary(one) and pa.types.is_dictionary(other)):
            return kind
        return pa.dictionary(pa.int32(), kind, one.ordered and other.ordered)
    if isinstance(one, pa.BaseExtensionType) != isinstance(other, pa.BaseExtensionType):
        extension, plain = (one, other) if isinstance(one, pa.BaseExtensionType) else (other, one)
        return extension if extension.storage_type == plain else None
    if _is_list_or_view(one) and _is_list_or_view(other):
        return _common_list(one, other, common(one.value_type, other.value_type))
    if pa.types.is_map(one) and pa.types.is_map(other):
        key, item = common(one.key_type, other.key_type), common(one.item_type, other.item_type)
        return None if key is None or item is None else pa.map_(key, item)
    if pa.types.is_struct(one) and pa.types.is_struct(other):
        fields = {field.name: field.type for field in one}
        for field in other:
            fields[field.name] = common(fields.get(field.name, field.type), field.type)
        return None if any(kind is None for kind in fields.values()) else pa.struct(fields)
    numbers = [pa.types.is_floating(kind) for kind in (one, other) if _is_number(kind)]
    return _common_scalar(one, other) or (pa.float64() if checked and sorted(numbers) == [False, True] else None)


def _is_list_or_view(kind: pa.DataType) -> bool:
    return is_list(kind) or is_list_view(kind)


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def _common_list(one: pa.DataType, other: pa.DataType, values: pa.DataType | None) -> pa.DataType | None:
    if values is None:
        return None
    size = getattr(one, "list_size", None)
    if size is not None and size == getattr(other, "list_size", None):
        return pa.list_(values, size)
    is_large = any(isinstance(kind, pa.LargeListType | pa.LargeListViewType) for kind in (one, other))
    return pa.large_list(values) if is_large else pa.list_(values)


def _common_scalar(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    def both(*tests: object) -> bool:
        return all(any(test(kind) for test in tests) for kind in (one, other))  # type: ignore[operator]

    if both(lambda kind: kind in TEXT_TYPES):
        return pa.large_string() if pa.large_string() in (one, other) else pa.string()
    if both(is_bytes, pa.types.is_fixed_size_binary):
        return pa.large_binary() if pa.large_binary() in (one, other) else pa.binary()
    if both(pa.types.is_integer):
        signed = any(map(pa.types.is_signed_integer, (one, other)))
        bits = max(kind.bit_width * (1 + (signed and pa.types.is_unsigned_integer(kind))) for kind in (one, other))
        return pa.type_for_alias(f"{'int' if signed else 'uint'}{bits}") if bits <= 64 else None
    if both(pa.types.is_integer, pa.types.is_floating):
        for width, exact in _EXACT_BITS.items():
            if all(kind.bit_width <= (width if pa.types.is_floating(kind) else exact) for kind in (one, other)):
                return pa.type_for_alias(f"float{width}")
    if both(pa.types.is_decimal):
        scale = max(one.scale, other.scale)
        digits = scale + max(kind.precision - kind.scale for kind in (one, other))
        return (pa.decimal128 if digits <= 38 else pa.decimal256)(digits, scale) if digits <= 76 else None
    if both(pa.types.is_date):
        return pa.date64()
    if both(pa.types.is_time) or both(pa.types.is_duration):
        return max(one, other, key=lambda kind: _TIME_UNITS.index(kind.unit))
    # With a zone, a timestamp is an instant, whichever zone it is. Without one, it is only a reading of a clock.
    if both(pa.types.is_timestamp) and (one.tz is None) == (other.tz is None):
        return pa.timestamp(max(one.unit, other.unit, key=_TIME_UNITS.index), one.tz)
    return None


def convert(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Like a checked cast, but struct fields go by name and may be absent. Raises `pa.ArrowException`."""
    if array.type == kind:
        return array
    if pa.types.is_null(array.type) or 0 < len(array) == array.null_count:
        return pa.nulls(len(array), kind)
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, convert(array, kind.storage_type))
    array = storage(array)
    if pa.types.is_dictionary(array.type) and pa.types.is_dictionary(kind) and kind.index_type.bit_width >= 32:
        categories = convert(array.dictionary, kind.value_type)  # They keep their order, which may mean something.
        return pa.DictionaryArray.from_arrays(array.indices.cast(kind.index_type), categories, ordered=kind.ordered)
    if pa.types.is_dictionary(array.type):
        return convert(array.dictionary_decode(), kind)
    if pa.types.is_struct(kind) and pa.types.is_struct(array.type):
        stored = dict(zip(array.type.names, array.flatten(), strict=True))
        fields = [convert(stored.get(field.name, pa.nulls(len(array))), field.type) for field in kind]
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=array.is_null() if array.null_count else None)
    if pa.types.is_map(kind) and pa.types.is_map(array.type):
        pairs = array.view(pa.list_(array.type.field(0)))
        entries = pairs.values
        keys, items = convert(entries.field(0), kind.key_type), convert(entries.field(1), kind.item_type)
        return _with_values(pairs, pa.StructArray.from_arrays([keys, items], fields=list(kind.field(0).type)), kind)
    if _is_list_or_view(kind) and _is_list_or_view(array.type):
        return _convert_list(array, kind)
    if pa.types.is_dictionary(kind):
        return pc.dictionary_encode(convert(array, kind.value_type)).cast(kind)
    return array.cast(kind)


def _convert_list(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Not by a cast, which cannot add a field to a struct, and in older pyarrow aborts on an extension type."""
    lengths, values = pc.list_value_length(array), convert(array.flatten(), kind.value_type)
    if pa.types.is_fixed_size_list(kind):
        for length in set(lengths.unique().to_pylist()) - {None, kind.list_size}:
            raise pa.ArrowInvalid(f"a list has {length:,} items, not {kind.list_size:,}")
        return keeping_nulls(lambda rows: pa.Array.from_buffers(kind, len(rows), [None], children=[values]), array)
    if len(values) >> 31 and isinstance(kind, pa.ListType | pa.ListViewType):
        raise pa.ArrowInvalid(f"{len(values):,} items need a large list")
    offsets = np.concatenate([[0], np.cumsum(lengths.fill_null(0).to_numpy(), dtype=np.int64)])
    return assemble(kind, len(array), [values], offsets, nulls_of=array)


def _with_values(lists: pa.Array, values: pa.Array, kind: pa.DataType) -> pa.Array:
    return pa.Array.from_buffers(kind, len(lists), lists.buffers()[:2], offset=lists.offset, children=[values])


def keeping_nulls(function: Callable[[pa.Array], pa.Array], array: pa.Array) -> pa.Array:
    """Applies `function` to the rows that are not null, and puts the nulls back."""
    if not array.null_count:
        return function(array)
    nulls = array.is_null().to_numpy(zero_copy_only=False)
    return function(array.drop_null()).take(pa.array(np.cumsum(~nulls) - 1, mask=nulls))
