"""Recognises arrays that were saved with a header, whose bytes must not be taken for numbers."""

import re
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xloader.codecs import tensor_proto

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
_ENCODINGS: dict[str, Literal["npy", "tensor"]] = {"numpy.save": "npy", "tf.io.serialize_tensor": "tensor"}


class SavedArray(NamedTuple):
    """A value with a header, and the function that wrote it."""

    row: int
    writer: str

    @property
    def encoding(self) -> Literal["npy", "tensor"] | None:
        return _ENCODINGS.get(self.writer)

    @property
    def remedy(self) -> str:
        if self.encoding:
            return f"Pass encoding={self.encoding!r} to Array."
        return "No encoding reads that. Write it with numpy.save for encoding='npy', or parse it in a map."


def first_with_header(data: NDArray[np.uint8], offsets: NDArray[np.int64]) -> SavedArray | None:
    """The first such value among those that `offsets` bound."""
    rows = np.flatnonzero(np.diff(offsets) >= 4)
    first, third = data[offsets[rows]], data[offsets[rows] + 2]
    eighth, ninth = (data[np.minimum(offsets[rows] + at, len(data) - 1)] for at in (7, 8))
    # A few bytes rule out nearly all raw values, so that Python looks at few.
    is_suspect = ((first == 0x08) & (third == 0x12)) | ((first == 0x93) & (third == ord("U")))
    is_suspect |= ((first == ord("P")) & (third == 3)) | ((eighth == 0) & (ninth == ord("{")))
    is_suspect |= (first == 0x80) & (data[offsets[rows] + 1] - np.uint8(2) < 4)
    for row in rows[is_suspect].tolist():
        start, size = int(offsets[row]), int(offsets[row + 1] - offsets[row])
        head = data[start : start + min(size, tensor_proto.HEAD_BYTES)].tobytes()
        if tensor_proto.is_tensor(head, size):
            return SavedArray(row, "tf.io.serialize_tensor")
        for pattern, writer in _SIGNATURES:
            if pattern.match(head):
                return SavedArray(row, writer)
    return None
