"""Ranges of rows with the nearest marks around them. A mark is a record whose number and offset are known."""

import numpy as np
from numpy.typing import NDArray

from xloader.formats.base import max_seek_points
from xloader.utils.ranges import Ranges

MARK_BYTES = 8
# A line for each range, with these columns.
MarkedRanges = NDArray[np.int64]
START, STOP, FIRST_ROW, FIRST_BYTE, LAST_ROW, LAST_BYTE = range(6)
UNKNOWN = -1  # A row or an offset past any end.

_MIN_SPACING = 16 << 10
_MAX_MARKS = 4 << 20


def mark_spacing(total_bytes: int) -> int:
    """The least distance between marks, so that those of all a dataset's files take at most 32 MiB."""
    return max(_MIN_SPACING, total_bytes // _MAX_MARKS)


def most_marks(size: int, spacing: int) -> int:
    return max(max_seek_points(size), size // spacing + 1)


def between(ranges: Ranges, first: tuple[int, int], last: tuple[int, int]) -> MarkedRanges:
    """For ranges that all lie between the same two marks."""
    marked = np.empty((len(ranges), 6), np.int64)
    marked[:, :FIRST_ROW], marked[:, FIRST_ROW:] = ranges, (*first, *last)
    return marked


def everything(size: int) -> MarkedRanges:
    return np.array([[0, UNKNOWN, 0, 0, UNKNOWN, size]], np.int64)


def at_stride(ranges: Ranges, stride: int, marks: bytes, end: tuple[int, int]) -> MarkedRanges:
    """`marks` has the offset of every `stride`-th record before the mark `end`."""
    if len(ranges) == 1:  # With many small files, the cost of NumPy's calls would show.
        ((start, stop),) = ranges.tolist()
        first, last = (_mark(number, stride, marks, end) for number in (start // stride, -(-stop // stride)))
        return np.array([(start, stop, *first, *last)], np.int64)
    marked, offsets = between(ranges, end, end), np.frombuffer(marks, "<i8")
    for row, nearest in ((FIRST_ROW, ranges[:, 0] // stride), (LAST_ROW, -(-ranges[:, 1] // stride))):
        known = nearest < len(offsets)
        marked[known, row], marked[known, row + 1] = nearest[known] * stride, offsets[nearest[known]]
    return marked


def _mark(number: int, stride: int, marks: bytes, end: tuple[int, int]) -> tuple[int, int]:
    stored = marks[number * MARK_BYTES : (number + 1) * MARK_BYTES]
    return (number * stride, int.from_bytes(stored, "little")) if stored else end
