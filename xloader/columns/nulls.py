"""Replaces nulls, at any depth."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from xloader.columns.nested import assemble, take_apart, with_child_types
from xloader.errors import SchemaError, did_you_mean


def filled_field(field: pa.Field, value: Any) -> pa.Field:
    """The field after `fill`, which gives a type to what had none. Refuses a value that the type cannot hold."""
    try:
        return field.with_type(fill(pa.nulls(1, field.type), value).type)
    except (pa.ArrowException, ArithmeticError, TypeError, ValueError) as error:
        raise SchemaError(
            f"fill_nulls cannot put {value!r} in column {field.name!r} of type {field.type} ({error}). "
            "Give a value of that type; for a list, of its items' type."
        ) from None


def fill(array: pa.Array, value: Any) -> pa.Array:
    """A null list becomes empty, and any other null `value`: by default zero, false or empty text.

    For a struct, `value` may be a mapping by field.
    """
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, fill(array.storage, value))
    if pa.types.is_null(kind):
        return pa.repeat(0 if value is None else value, len(array))
    if not kind.num_fields:
        if not array.null_count or pa.types.is_struct(kind):
            return array
        if pa.types.is_float16(kind):
            return fill(array.cast(pa.float32()), value).cast(kind)
        return pc.fill_null(array, _scalar(value, kind))
    children, offsets = take_apart(array)
    values = [value] * len(children)
    if pa.types.is_map(kind) and not isinstance(value, Mapping):
        values = [{kind.item_field.name: value}]
    elif pa.types.is_struct(kind) and isinstance(value, Mapping):
        names = [field.name for field in kind]
        for unknown in value.keys() - set(names):
            raise ValueError(f"it has no field {unknown!r}.{did_you_mean(str(unknown), names)}")
        values = [value.get(name) for name in names]
    children = [fill(child, own) for child, own in zip(children, values, strict=True)]
    return assemble(with_child_types(kind, [child.type for child in children]), len(array), children, offsets)


def _scalar(value: Any, kind: pa.DataType) -> pa.Scalar:
    if value is None:
        # All-zero buffers spell zero, false, the start of 1970 and empty text alike.
        zeros = pa.py_buffer(bytes(max(32, kind.byte_width if pa.types.is_fixed_size_binary(kind) else 0)))
        return pa.Array.from_buffers(kind, 1, [None] + [zeros] * (kind.num_buffers - 1))[0]
    if pa.types.is_decimal(kind):
        return pa.scalar(Decimal(str(value)), kind)
    if pa.types.is_integer(kind) and isinstance(value, float) and not value.is_integer():
        raise ValueError("it is no whole number")
    return pa.scalar(value, kind)
