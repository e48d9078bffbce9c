"""Arithmetic on ranges of rows, which ascend and do not overlap."""

import numpy as np
from numpy.typing import NDArray

from xloader.utils.ranges import Ranges


def one_range(start: int, stop: int) -> Ranges:
    return np.array([[start, stop]] if start < stop else [], np.int64).reshape(-1, 2)


def row_count(ranges: Ranges) -> int:
    if len(ranges) == 1:  # Each read of a small row group asks several times.
        return int(ranges.item(1) - ranges.item(0))
    return int(ranges[:, 1].sum() - ranges[:, 0].sum())


def clip(ranges: Ranges, start: int, stop: int) -> Ranges:
    """The parts that lie between two rows."""
    first, end = ranges[:, 1].searchsorted(start, "right"), ranges[:, 0].searchsorted(stop)
    inside = ranges[first : end if start < stop else first].copy()
    if len(inside):
        inside[0, 0], inside[-1, 1] = max(start, inside[0, 0]), min(stop, inside[-1, 1])
    return inside


def after(ranges: Ranges, count: int) -> Ranges:
    """All but the first `count` rows."""
    ends = np.cumsum(ranges[:, 1] - ranges[:, 0])
    rest = ranges[(first := ends.searchsorted(count, "right")) :].copy()
    if len(rest):
        rest[0, 0] = rest[0, 1] - (ends[first] - count)
    return rest


def rows_in(ranges: Ranges) -> NDArray[np.int64]:
    sizes = ranges[:, 1] - ranges[:, 0]
    return np.repeat(ranges[:, 1] - np.cumsum(sizes), sizes) + np.arange(sizes.sum())
