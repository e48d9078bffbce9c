"""The type table: turns Arrow arrays into NumPy values.

Numbers keep their memory; only text, bits and dates are rewritten.
"""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader.columns.buffers import booleans, number_dtype, view
from xloader.columns.nested import fixed_list_items, is_ragged, list_parts, null_mask
from xloader.columns.strings import STRING_TYPES, TEXT_TYPES, to_objects
from xloader.columns.values import DenseSpec, Ragged, RaggedSpec, Spec, Value, map_leaves
from xloader.errors import BadRowError, SchemaError


class UnfitValueError(BadRowError, SchemaError):
    """A value, such as a null, that its tensor cannot hold. It is no damage, so `max_errors` does not excuse it."""


@dataclass(frozen=True)
class Converter:
    """The conversion of one Arrow type, and the spec of its result.

    `convert` hands out the array's own memory as writable, so the array must be nobody else's.
    """

    spec: Spec
    convert: Callable[[pa.Array], Value]


def converter_for(field: pa.Field) -> Converter:
    """The converter for a field of a plain type. Raises `SchemaError` if no tensor can hold it."""
    if pa.types.is_null(field.type):
        raise SchemaError(
            f"Column {field.name!r} holds only nulls, so it has no type. "
            "Give it a value with fill_nulls(), a type with schema=, or leave it out of columns=."
        )
    return _converter(field.type, field.name)


def _converter(kind: pa.DataType, name: str) -> Converter:
    if isinstance(kind, pa.BaseExtensionType):
        return _extension(kind, name)
    if pa.types.is_struct(kind):
        return _struct(kind, name)
    if is_ragged(kind):
        return _ragged(_converter(kind.field(0).type, name), list_parts)
    if pa.types.is_fixed_size_list(kind):
        return _fixed_list(kind, name)
    if pa.types.is_null(kind):  # The items of lists that are all empty.
        return _leaf(np.float32, lambda array: np.empty(0, np.float32), name)
    if pa.types.is_floating(kind):
        dtype = number_dtype(kind)
        return Converter(DenseSpec(dtype), lambda array: _floats(array, dtype))
    if pa.types.is_decimal(kind):
        return Converter(DenseSpec(np.dtype(np.float64)), lambda array: _decimals(array, name))
    if pa.types.is_integer(kind):
        dtype = number_dtype(kind)
        return _leaf(dtype, lambda array: view(array, dtype), name)
    if pa.types.is_boolean(kind):
        return _leaf(np.bool_, booleans, name)
    if pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
        return _temporal(kind, name)
    if pa.types.is_fixed_size_binary(kind):
        return _leaf(object, lambda array: to_objects(array.cast(pa.large_binary())), name)
    if kind in STRING_TYPES:
        return _leaf(object, to_objects, name)
    raise _unsupported(name, f"no tensor type matches {kind}")


def _unsupported(name: str, reason: str) -> SchemaError:
    return SchemaError(
        f"Column {name!r} cannot become a tensor: {reason}. Leave it out of columns=, or read it with to_arrow()."
    )


def _leaf(dtype: Any, convert: Callable[[pa.Array], Any], name: str) -> Converter:
    def without_nulls(array: pa.Array) -> Any:
        if array.null_count:
            raise UnfitValueError(
                int(null_mask(array).argmax()),
                f"it holds a null, which a tensor of {array.type} cannot. "
                f"Add .fill_nulls() or .fill_nulls({{{name!r}: value}}), or filter such rows out.",
            )
        return convert(array)

    return Converter(DenseSpec(np.dtype(dtype)), without_nulls)


def _floats(array: pa.Array, dtype: np.dtype[Any]) -> NDArray[Any]:
    values = view(array, dtype)
    if array.null_count:
        values[null_mask(array)] = np.nan
    return values


def _decimals(array: pa.Array, name: str) -> NDArray[np.float64]:
    # By way of text, because Arrow's direct cast can miss the nearest float.
    values = _floats(array.cast(pa.string()).cast(pa.float64()), np.dtype(np.float64))
    # Databases export their keys as decimals without a fraction.
    for row in np.flatnonzero(np.abs(values) >= 2**53).tolist() if array.type.scale <= 0 else ():
        if (whole := int(array[row].as_py())) != int(values[row]):
            raise UnfitValueError(
                row,
                f"it holds the whole number {whole}, which float64 would round. Read it as pa.int64(), pa.string() "
                f"or pa.float64(), as in schema=pa.schema({{{name!r}: pa.int64()}}).",
            )
    return values


def _temporal(kind: pa.DataType, name: str) -> Converter:
    unit = "D" if pa.types.is_date32(kind) else "ms" if pa.types.is_date64(kind) else kind.unit
    is_moment = pa.types.is_timestamp(kind) or pa.types.is_date(kind)
    dtype, stored = np.dtype(f"{'M' if is_moment else 'm'}8[{unit}]"), np.dtype(f"i{kind.byte_width}")
    return _leaf(dtype, lambda array: view(array, stored).astype(np.int64, copy=False).view(dtype), name)


def _struct(kind: pa.DataType, name: str) -> Converter:
    children = {field.name: _converter(field.type, name) for field in kind}
    if len(children) < kind.num_fields:
        raise _unsupported(name, "two fields of its struct have one name")

    is_media = children.keys() == {"bytes", "path"} and kind.field("path").type in TEXT_TYPES

    def convert(array: pa.Array) -> Value:
        parts = dict(zip(children, array.flatten(), strict=True))
        return {
            key: children[key].convert(part) for key, part in (_embedded_media(parts) if is_media else parts).items()
        }

    return Converter({key: child.spec for key, child in children.items()}, convert)


def _embedded_media(media: dict[str, pa.Array]) -> dict[str, pa.Array]:
    """Hugging Face's images, sounds and videos. One that was made in memory has no path, and needs none."""
    if media["bytes"].null_count and (path := media["path"][row := int(null_mask(media["bytes"]).argmax())].as_py()):
        raise UnfitValueError(
            row,
            f"its bytes are not stored, only the path {path!r}. Write the dataset with its files embedded, "
            "or add .fill_nulls() to read the paths.",
        )
    return media | {"path": media["path"].fill_null("")} if media["path"].null_count else media


def _ragged(inner: Converter, parts: Callable[[pa.Array], tuple[pa.Array, NDArray[np.int64]]]) -> Converter:
    """A list of structs becomes a dict of lists, since a ragged tensor holds only numbers or text."""

    def convert(array: pa.Array) -> Value:
        items, offsets = parts(array)
        try:
            values = inner.convert(items)
        except BadRowError as bad:
            raise type(bad)(int(offsets.searchsorted(bad.row, "right")) - 1, bad.problem) from None
        return map_leaves(lambda leaf: Ragged(leaf, offsets.copy()), values)

    return Converter(map_leaves(RaggedSpec, inner.spec), convert)


def _fixed_list(kind: pa.DataType, name: str) -> Converter:
    size, inner = kind.list_size, _converter(kind.value_type, name)

    def group_spec(spec: DenseSpec | RaggedSpec) -> Spec:
        return DenseSpec(spec.dtype, (size, *spec.shape)) if isinstance(spec, DenseSpec) else RaggedSpec(spec)

    def convert(array: pa.Array) -> Value:
        def group(leaf: NDArray[Any] | Ragged) -> Value:
            if isinstance(leaf, Ragged):
                return Ragged(leaf, np.arange(len(array) + 1, dtype=np.int64) * size)
            return leaf.reshape(len(array), size, *leaf.shape[1:])

        try:
            return map_leaves(group, inner.convert(fixed_list_items(array)))
        except BadRowError as bad:
            raise type(bad)(bad.row // size, bad.problem) from None

    return Converter(map_leaves(group_spec, inner.spec), convert)


def _extension(kind: pa.BaseExtensionType, name: str) -> Converter:
    if kind.extension_name == "arrow.variable_shape_tensor":
        return _variable_tensor(kind, name)
    stored = _converter(kind.storage_type, name)
    if kind.extension_name == "arrow.bool8":
        return Converter(DenseSpec(np.dtype(np.bool_)), lambda array: np.not_equal(stored.convert(array.storage), 0))  # type: ignore[arg-type]
    if not isinstance(kind, pa.FixedShapeTensorType) or not isinstance(stored.spec, DenseSpec):
        return Converter(stored.spec, lambda array: stored.convert(array.storage))
    axes = kind.permutation or range(len(kind.shape))

    def convert(array: pa.Array) -> Value:
        flat: Any = stored.convert(array.storage)
        return np.ascontiguousarray(flat.reshape(len(array), *kind.shape).transpose(0, *(axis + 1 for axis in axes)))

    return Converter(DenseSpec(stored.spec.dtype, tuple(kind.shape[axis] for axis in axes)), convert)


def _variable_tensor(kind: pa.BaseExtensionType, name: str) -> Converter:
    """Ragged where only the first dimension varies; otherwise what is stored, a dict of `data` and `shape`."""
    # pyarrow shows this type's parameters nowhere but in a serialised schema.
    serialised = pa.schema([("", kind)]).serialize().to_pybytes().decode("latin-1")
    declared = json.JSONDecoder().raw_decode(serialised, serialised.index('{"'))[0] if '{"' in serialised else {}
    rank = kind.storage_type.field("shape").type.list_size
    tail = (declared.get("uniform_shape") or [None] * rank)[1:]
    if not all(tail) or declared.get("permutation", [*range(rank)]) != [*range(rank)]:
        stored = _converter(kind.storage_type, name)
        return Converter(stored.spec, lambda array: stored.convert(array.storage))
    item = kind.storage_type.field("data").type.value_type
    for size in reversed(tail):
        item = pa.list_(item, size)

    def parts(array: pa.Array) -> tuple[pa.Array, NDArray[np.int64]]:
        items, offsets = list_parts(array.storage.flatten()[0])
        for size in reversed(tail):
            items = pa.FixedSizeListArray.from_arrays(items, size)
        return items, offsets // math.prod(tail)

    return _ragged(_converter(item, name), parts)
