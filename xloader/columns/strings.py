"""Text and bytes that are not yet Python objects. Making those holds the GIL, and TensorFlow can do without."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader._native import rows as native
from xloader.columns.nested import first_null
from xloader.errors import BadRowError

TEXT_TYPES = (pa.string(), pa.large_string())
STRING_TYPES = (*TEXT_TYPES, pa.binary(), pa.large_binary())


@dataclass(frozen=True, eq=False)
class Strings:
    """A column of text or bytes in one buffer: value `i` is `data[offsets[i]:offsets[i + 1]]`."""

    data: NDArray[np.uint8]
    offsets: NDArray[np.int64]
    is_text: bool

    @staticmethod
    def of(array: pa.Array) -> "Strings":
        if not len(array):
            return Strings(np.empty(0, np.uint8), np.zeros(1, np.int64), False)
        _, offsets, data = array.buffers()
        width = np.dtype(np.int32 if array.type in (pa.string(), pa.binary()) else np.int64)
        bounds = np.frombuffer(offsets, width, len(array) + 1, array.offset * width.itemsize)
        return Strings(native.writable(data), bounds.astype(np.int64, copy=False), array.type in TEXT_TYPES)

    @staticmethod
    def checked(array: pa.Array) -> "Strings":
        """As `of`, but raises at once for text that is not UTF-8, as `objects` would later."""
        strings = Strings.of(array)
        try:
            if strings.is_text:
                array.validate(full=True)
        except pa.ArrowInvalid:
            strings.objects()  # Names the row, which Arrow does not.
            raise
        return strings

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def split(self, count: int) -> list["Strings"]:
        rows = len(self) // count
        return [Strings(self.data, self.offsets[at * rows : (at + 1) * rows + 1], self.is_text) for at in range(count)]

    def objects(self) -> NDArray[np.object_]:
        values = native.split_bytes(self.data, self.offsets, self.is_text)
        if len(values) < len(self):
            problem = "its text is not UTF-8. Read the column as pyarrow.binary() through schema=."
            raise BadRowError(len(values), problem)
        return np.fromiter(values, object, len(self))


def is_binary(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind)


def split_bytes(column: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """A binary column's bytes, without a copy, and offsets into them. Refuses nulls."""
    if column.null_count:
        raise BadRowError(first_null(column), "the value is null. Leave such rows out with filter().")
    if not len(column):
        return np.empty(0, np.uint8), np.zeros(1, np.int64)
    width = 4 if column.type == pa.binary() else 8
    if width == 8:
        column = column.cast(pa.large_binary())
    _, stored, data = column.buffers()
    offsets = np.frombuffer(stored, f"i{width}", len(column) + 1, width * column.offset)
    return np.frombuffer(data or b"", np.uint8), offsets.astype(np.int64, copy=False)
