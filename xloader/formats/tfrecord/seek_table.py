"""Seek tables, which tell the native framer where to find some ranges of rows.

An index has the byte offsets of only some records. A table gives each of its `Ranges` the nearest of those before and
after it, as a row and an offset.
"""

import numpy as np
from numpy.typing import NDArray

from xloader.formats.base import max_seek_points
from xloader.utils.ranges import Ranges

OFFSET_BYTES = 8
# A line for each range, with these columns.
SeekTable = NDArray[np.int64]
START, STOP, FIRST_ROW, FIRST_BYTE, LAST_ROW, LAST_BYTE = range(6)
UNKNOWN = -1  # A row or an offset past any end.

_MIN_SPACING = 16 << 10
_MAX_OFFSETS = 4 << 20


def offset_spacing(total_bytes: int) -> int:
    """The least distance between indexed records, so that a whole dataset's offsets take at most 32 MiB."""
    return max(_MIN_SPACING, total_bytes // _MAX_OFFSETS)


def max_offsets(size: int, spacing: int) -> int:
    """How many offsets the index of a file of `size` bytes may have."""
    return max(max_seek_points(size), size // spacing + 1)


def between(ranges: Ranges, first: tuple[int, int], last: tuple[int, int]) -> SeekTable:
    """The table for ranges that all lie between the same two known records."""
    table = np.empty((len(ranges), 6), np.int64)
    table[:, :FIRST_ROW], table[:, FIRST_ROW:] = ranges, (*first, *last)
    return table


def whole_file(size: int) -> SeekTable:
    """The table for all the records of a file, however many they are."""
    return np.array([[0, UNKNOWN, 0, 0, UNKNOWN, size]], np.int64)


def at_stride(ranges: Ranges, stride: int, offsets: bytes, end: tuple[int, int]) -> SeekTable:
    """The table for `ranges`, given the offset of every `stride`-th record, and the row and offset of the `end`."""
    if len(ranges) == 1:  # With many small files, the cost of NumPy's calls would show.
        ((start, stop),) = ranges.tolist()
        first, last = (_nth_offset(number, stride, offsets, end) for number in (start // stride, -(-stop // stride)))
        return np.array([(start, stop, *first, *last)], np.int64)
    table, stored = between(ranges, end, end), np.frombuffer(offsets, "<i8")
    for row, nearest in ((FIRST_ROW, ranges[:, 0] // stride), (LAST_ROW, -(-ranges[:, 1] // stride))):
        known = nearest < len(stored)
        table[known, row], table[known, row + 1] = nearest[known] * stride, stored[nearest[known]]
    return table


def _nth_offset(number: int, stride: int, offsets: bytes, end: tuple[int, int]) -> tuple[int, int]:
    stored = offsets[number * OFFSET_BYTES : (number + 1) * OFFSET_BYTES]
    return (number * stride, int.from_bytes(stored, "little")) if stored else end
