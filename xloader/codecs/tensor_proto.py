"""Reads the header of a `TensorProto`, as `tf.io.serialize_tensor` writes it: a type, a shape, then the values."""

import re
from typing import Any

import numpy as np

from xloader.columns import bfloat16

HEAD_BYTES = 192  # Holds any header that the patterns match.
_VARINT = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
_START = re.compile(rb"\x08([\x01-\x28])\x12([\x00-\x7f])")  # The type, and the length of the shape.
_DIMENSION = re.compile(rb"\x12\x00|\x12[\x02-\x0b]\x08(" + _VARINT + rb")")
_SHAPE = re.compile(rb"(?:" + _DIMENSION.pattern + rb")*")
_VALUES = re.compile(rb"([\x22\x2a\x32\x3a\x42\x4a\x52\x5a\x62\x6a])(" + _VARINT + rb")")
_CONTENT_TAG, _STRING_TAG, _STRING, _BFLOAT16 = b"\x22", b"\x42", 7, 14
_DTYPES = {1: "<f4", 2: "<f8", 3: "<i4", 4: "u1", 5: "<i2", 6: "i1", 8: "<c8", 9: "<i8", 10: "?"}
_DTYPES |= {17: "<u2", 18: "<c16", 19: "<f2", 22: "<u4", 23: "<u8"}


def is_tensor(head: bytes, size: int) -> bool:
    """Whether a value of `size` bytes that starts with `head` is one. Raw numbers do not add up so by chance."""
    if not (parts := _split(head)):
        return False
    _, shape, end = parts
    if (values := _VALUES.match(head, end)) and values[1] != _STRING_TAG:
        return size == values.end() + _number(values[2])
    return size == end and 0 in shape  # An empty tensor has no values.


def read_header(data: bytes | memoryview) -> tuple[int, tuple[int, ...], str, np.dtype[Any]]:
    """Where the values start, and their shape, order and type. Raises `ValueError`."""
    head = bytes(data[:HEAD_BYTES])
    if not (parts := _split(head)):
        raise ValueError("it does not start as a serialised tensor does")
    kind, shape, end = parts
    if kind != _BFLOAT16 and kind not in _DTYPES:
        raise ValueError(f"it holds {'text' if kind == _STRING else f'the TensorFlow type {kind}'}, not numbers")
    if not is_tensor(head, len(data)):
        raise ValueError("its size is not what its header says")
    values = _VALUES.match(head, end)
    if values and values[1] != _CONTENT_TAG:
        raise ValueError("it lists its values one by one, which tf.io.serialize_tensor never does")
    return values.end() if values else end, shape, "C", np.dtype(_DTYPES.get(kind, bfloat16.BITS))


def _split(head: bytes) -> tuple[int, tuple[int, ...], int] | None:
    """The number of the type, the shape, and where that ends."""
    if not (start := _START.match(head)):
        return None
    end = start.end() + start[2][0]
    if end > len(head) or not _SHAPE.fullmatch(head, start.end(), end):
        return None
    return start[1][0], tuple(map(_number, _DIMENSION.findall(head, start.end(), end))), end


def _number(varint: bytes) -> int:
    return sum((byte & 0x7F) << 7 * at for at, byte in enumerate(varint))
