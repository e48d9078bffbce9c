"""Single values: as Python objects, and shortened for a terminal."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
from rich.cells import cell_len, set_cell_size

from xloader.columns.nested import assemble, null_mask, take_apart, with_child_types
from xloader.columns.strings import TEXT_TYPES
from xloader.errors import printable
from xloader.formats.arrow_types import storage
from xloader.utils.text import byte_size

_IMAGE_STARTS = {"JPEG": rb"\xff\xd8\xff", "PNG": rb"\x89PNG\r\n", "GIF": rb"GIF8[79]a", "WebP": rb"RIFF....WEBP"}


def image_format(value: object) -> str | None:
    """The format of an encoded image, or of Hugging Face's struct around one."""
    data = value.get("bytes") if isinstance(value, dict) else value
    if not isinstance(data, bytes):
        return None
    return next((name for name, start in _IMAGE_STARTS.items() if re.match(start, data, re.DOTALL)), None)


def python_values(array: pa.Array) -> list[Any]:
    """Like `to_pylist`, but times and decimals are text, since Python's own types cannot hold them all."""
    return _for_python(array).to_pylist()


def _for_python(array: pa.Array) -> pa.Array:
    array = storage(array)
    kind = array.type
    if kind.num_fields:
        children, offsets = take_apart(array)
        children = list(map(_for_python, children))
        return assemble(with_child_types(kind, [part.type for part in children]), len(array), children, offsets, array)
    if pa.types.is_timestamp(kind):
        # By way of NumPy, which needs no table of time zones and has years beyond 9999.
        moments = np.datetime_as_string(array.view(pa.int64()).fill_null(0).to_numpy().view(f"M8[{kind.unit}]"))
        texts = [re.sub(r"\.0+$", "", moment) + ("Z" if kind.tz else "") for moment in moments]
        return pa.array(texts, pa.string(), mask=null_mask(array))
    if pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
        return array.cast(pa.string())
    if kind in TEXT_TYPES:
        try:
            array.validate(full=True)
        except pa.ArrowInvalid:  # Text that is not UTF-8 is shown as the bytes that it is.
            return array.cast(pa.large_binary())
    if kind == pa.float32():  # 0.1 should not show as 0.10000000149011612.
        return array.cast(pa.string()).cast(pa.float64())
    return array.cast(pa.float64()) if kind == pa.float16() else array


def shorten(value: Any, width: int, *, exact: bool = False) -> str:
    """One line of about `width` characters at most. Unless `exact`, floats have six digits."""
    if isinstance(value, list | tuple | dict):
        return _shorten_many(value, width, exact)
    if isinstance(value, bytes):
        start = value[: 4 * width].decode(errors="replace")[:width]
        is_text = "\ufffd" not in start and "".join(start.split()).isprintable()
        if not is_text and len(value) <= width // 2 - 1:
            return f"0x{value.hex()}"
        if not is_text or image_format(value):
            return f"<{image_format(value) or 'binary'}, {byte_size(len(value))}>"
        value = value[: 4 * width + 4].decode(errors="replace")
    if value is None:
        return "null"
    if isinstance(value, float):
        return repr(value if exact else float(f"{value:.6g}"))
    if not isinstance(value, str):
        return str(value)
    text = printable(value[: width + 1]) or '""'
    return text if cell_len(text) <= width else set_cell_size(text, max(1, width - 1)) + "…"


def _shorten_many(values: Any, width: int, exact: bool) -> str:
    """As many items as fit, and then how many more there are."""
    is_struct = isinstance(values, dict)
    opening, closing = "{}" if is_struct else "[]"
    parts: list[str] = []
    for item in values:
        label, value = (f"{printable(item)}: ", values[item]) if is_struct else ("", item)
        room = width - len(label) - (2 if len(values) == 1 else len(f"[, …+{len(values):,}]"))
        parts.append(label + shorten(value, max(6, room), exact=exact))
        if sum(map(len, parts)) > width:
            break
    while True:
        more = len(values) - len(parts)
        text = opening + ", ".join(parts + [f"…+{more:,}"] * (more > 0)) + closing
        if cell_len(text) <= width or not parts:
            return text
        parts.pop()
