"""Arrow types in the words of a tensor: an item type and a shape."""

import pyarrow as pa

from xloader.columns.nested import is_ragged

_FLOATS = {"halffloat": "float16", "float": "float32", "double": "float64"}


def item_and_shape(kind: pa.DataType) -> tuple[str, tuple[int | None, ...]]:
    """What is inside all of a type's lists, and their lengths. `None` is a length that varies."""
    if isinstance(kind, pa.FixedShapeTensorType):
        return type_text(kind.value_type), tuple(kind.shape)
    if pa.types.is_map(kind):
        return f"map<{type_text(kind.key_type)}, {type_text(kind.item_type)}>", ()
    if is_ragged(kind) or pa.types.is_fixed_size_list(kind):
        item, shape = item_and_shape(kind.value_type)
        return item, (getattr(kind, "list_size", None), *shape)
    if pa.types.is_struct(kind):
        return "{" + ", ".join(f"{part.name}: {type_text(part.type)}" for part in kind) + "}", ()
    if pa.types.is_dictionary(kind):
        return item_and_shape(kind.value_type)
    return _FLOATS.get(str(kind), str(kind)), ()


def shape_text(shape: tuple[int | None, ...]) -> str:
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]" if shape else ""


def type_text(kind: pa.DataType) -> str:
    """Such as "float32[?, 4]"."""
    item, shape = item_and_shape(kind)
    return item + shape_text(shape)
