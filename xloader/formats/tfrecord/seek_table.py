"""Ranges of rows with the nearest record offsets around them. A record offset is a record whose number and offset are known."""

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
    """The least distance between record offsets, so that those of all a dataset's files take at most 32 MiB."""
    return max(_MIN_SPACING, total_bytes // _MAX_OFFSETS)


def max_offsets(size: int, spacing: int) -> int:
    return max(max_seek_points(size), size // spacing + 1)


def between(ranges: Ranges, first: tuple[int, int], last: tuple[int, int]) -> SeekTable:
    """For ranges that all lie between the same two record offsets."""
    table = np.empty((len(ranges), 6), np.int64)
    table[:, :FIRST_ROW], table[:, FIRST_ROW:] = ranges, (*first, *last)
    return table


def whole_file(size: int) -> SeekTable:
    return np.array([[0, UNKNOWN, 0, 0, UNKNOWN, size]], np.int64)


def at_stride(ranges: Ranges, stride: int, offsets: bytes, end: tuple[int, int]) -> SeekTable:
    """`offsets` has the offset of every `stride`-th record before the record offset `end`."""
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
