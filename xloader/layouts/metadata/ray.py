"""The tensors of Ray Data: flat lists, whose shape is in the metadata of an extension type."""

import json
import pickletools
from functools import partial

import pyarrow as pa

from xloader.columns.nested import assemble, take_apart, with_child_types
from xloader.errors import SchemaError, printable
from xloader.formats.arrow_types import is_list, storage, storage_type
from xloader.formats.base import FormatReader
from xloader.layouts.base import MALFORMED, Declaration, DeclaredColumn
from xloader.layouts.shapes import Shape, parse_shape, reshape, shaped_type

_NAMES = (b"ray.data.arrow_tensor", b"ray.data.arrow_tensor_v2")
_PICKLED_SIZES = ("BININT", "BININT1", "BININT2")
_PICKLED_FRAMING = ("PROTO", "FRAME", "MARK", "MEMOIZE", "BINPUT", "STOP", "EMPTY_TUPLE")


def declare(reader: FormatReader) -> Declaration | None:
    columns: dict[str, tuple[DeclaredColumn, str]] = {}
    for variant in reader.variants:
        url = variant.files[0].url
        for field in filter(_holds_tensor, variant.schema):
            try:
                shapes = _shapes(field)
                kind = _restored_type(reader.schema.field(field.name).type, shapes)
            except MALFORMED as error:
                raise SchemaError(
                    f"{url} gives the Ray tensor {field.name!r} a shape that makes no sense ({printable(error)}). "
                    "Write the file again."
                ) from None
            column = DeclaredColumn(pa.field(field.name, kind), (field.name,), partial(_reshape_tensors, shapes=shapes))
            first, its_url = columns.setdefault(field.name, (column, url))
            if first.field != column.field:
                raise SchemaError(
                    f"The Ray tensor {field.name!r} is {printable(first.field.type)} in {its_url} but "
                    f"{printable(kind)} in {url}. Open the files apart."
                )
    return Declaration("ray", [column for column, _ in columns.values()]) if columns else None


def _stated_shape(field: pa.Field) -> bytes | None:
    """Once Ray is imported, Arrow gives its types instead of their metadata."""
    if isinstance(field.type, pa.ExtensionType):
        return field.type.__arrow_ext_serialize__() if field.type.extension_name.encode() in _NAMES else None
    metadata = field.metadata or {}
    is_tensor = metadata.get(b"ARROW:extension:name") in _NAMES and is_list(field.type)
    return metadata.get(b"ARROW:extension:metadata") if is_tensor else None


def _children(kind: pa.DataType) -> list[pa.Field]:
    return [kind.field(index) for index in range(kind.num_fields)]


def _holds_tensor(field: pa.Field) -> bool:
    return _stated_shape(field) is not None or any(map(_holds_tensor, _children(field.type)))


Shapes = Shape | dict[str, "Shapes"]  # A tensor's shape, or those inside a struct or a list.


def _key(kind: pa.DataType, child: pa.Field) -> str:
    return child.name if pa.types.is_struct(kind) else ""


def _shapes(field: pa.Field) -> Shapes:
    if (stated := _stated_shape(field)) is None:
        return {_key(field.type, child): _shapes(child) for child in _children(field.type) if _holds_tensor(child)}
    if not stated.startswith(b"\x80"):
        return parse_shape(json.loads(stated))
    # Ray 2.49 to 2.54 pickled the tuple. Its instructions are read, and not run.
    steps = [(code.name, value) for code, value, _ in pickletools.genops(stated)]
    if not all(name in _PICKLED_SIZES + _PICKLED_FRAMING or name.startswith("TUPLE") for name, _ in steps):
        raise ValueError("it is a pickle of something other than a tuple of integers")
    return parse_shape([value for name, value in steps if name in _PICKLED_SIZES])


def _restored_type(kind: pa.DataType, shapes: Shapes) -> pa.DataType:
    kind = storage_type(kind)
    if not isinstance(shapes, dict):
        return shaped_type(kind.value_type, shapes)
    inner = [(child.type, shapes.get(_key(kind, child))) for child in _children(kind)]
    restored = [child if own is None else _restored_type(child, own) for child, own in inner]
    return _without_metadata(with_child_types(kind, restored))


def _without_metadata(kind: pa.DataType) -> pa.DataType:
    """Otherwise Arrow would take a restored field for Ray's type again."""
    if pa.types.is_struct(kind):
        return pa.struct([field.remove_metadata() for field in kind])
    return pa.list_(kind.value_type, getattr(kind, "list_size", -1)) if is_list(kind) else kind


def _reshape_tensors(array: pa.Array, shapes: Shapes) -> pa.Array:
    array = storage(array)
    if not isinstance(shapes, dict):
        return reshape(array, shapes)
    parts, offsets = take_apart(array)
    inner = zip(parts, (shapes.get(_key(array.type, child)) for child in _children(array.type)), strict=True)
    parts = [part if own is None else _reshape_tensors(part, own) for part, own in inner]
    kind = _without_metadata(with_child_types(array.type, [part.type for part in parts]))
    return assemble(kind, len(array), parts, offsets, nulls_of=array)
