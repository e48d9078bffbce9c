"""Recognises arrays that were saved with a header, whose bytes must not be taken for numbers."""

import re

import numpy as np
from numpy.typing import NDArray

_VARINT = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
_TENSOR_START = re.compile(rb"\x08[\x01-\x28]\x12([\x00-\x7f])")  # A TensorProto's dtype, and its shape's length.
_TENSOR_SHAPE = re.compile(rb"(\x12\x00|\x12[\x02-\x0b]\x08" + _VARINT + rb")*")
_TENSOR_VALUES = re.compile(rb"[\x22\x2a\x32\x3a\x4a\x52\x5a\x62\x6a](" + _VARINT + rb")")
_SIGNATURES = [
    (re.compile(pattern, re.DOTALL), writer)
    for pattern, writer in (
        (rb"\x93NUMPY[\x01-\x03]\x00", "numpy.save"),
        (rb"PK\x03\x04.{26}[\w/-]+\.npy", "numpy.savez"),
        (rb"PK\x03\x04.{26}[\w/.-]+\.pkl", "torch.save"),
        (rb"\x80[\x02-\x05].{0,24}(numpy|torch)\.", "pickle"),
        (rb'.{3}\x00{5}\{"[^"]*": ?\{"', "safetensors"),
    )
]
_HEAD_BYTES = 192


def first_with_header(data: NDArray[np.uint8], offsets: NDArray[np.int64]) -> tuple[int, str] | None:
    """The first such value among those that `offsets` bound, and what wrote it."""
    rows = np.flatnonzero(np.diff(offsets) >= 4)
    first, third = data[offsets[rows]], data[offsets[rows] + 2]
    eighth, ninth = (data[np.minimum(offsets[rows] + at, len(data) - 1)] for at in (7, 8))
    # A few bytes rule out nearly all raw values, so that Python looks at few.
    is_suspect = ((first == 0x08) & (third == 0x12)) | ((first == 0x93) & (third == ord("U")))
    is_suspect |= ((first == ord("P")) & (third == 3)) | ((eighth == 0) & (ninth == ord("{")))
    is_suspect |= (first == 0x80) & (data[offsets[rows] + 1] - np.uint8(2) < 4)
    for row in rows[is_suspect].tolist():
        start, size = int(offsets[row]), int(offsets[row + 1] - offsets[row])
        head = data[start : start + min(size, _HEAD_BYTES)].tobytes()
        if _is_tensor_proto(head, size):
            return row, "tf.io.serialize_tensor"
        for pattern, writer in _SIGNATURES:
            if pattern.match(head):
                return row, writer
    return None


def _is_tensor_proto(head: bytes, size: int) -> bool:
    """Its lengths must add up to the value's size, which raw numbers do not do by chance."""
    if not (start := _TENSOR_START.match(head)):
        return False
    end = start.end() + start[1][0]
    if not _TENSOR_SHAPE.fullmatch(head, start.end(), end):
        return False
    if values := _TENSOR_VALUES.match(head, end):
        return size == values.end() + sum((byte & 0x7F) << 7 * at for at, byte in enumerate(values[1]))
    return size == end and b"\x12\x00" in head[start.end() :]  # An empty tensor has a dimension of 0, and no values.
