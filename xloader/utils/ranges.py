"""Arithmetic on many ranges of rows at once."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# An array of shape (n, 2): the start and the stop of each range, as in a slice. No range is empty.
Ranges = NDArray[np.int64]


class Cut(NamedTuple):
    """For each of `ranges`: the range that it was cut from, and the segment that it lies in."""

    ranges: Ranges
    origin: NDArray[np.int64]
    segment: NDArray[np.int64]


def one_range(start: int, stop: int) -> Ranges:
    return np.array([[start, stop]], np.int64)


def ranges_of(starts: NDArray[np.int64], stops: NDArray[np.int64]) -> Ranges:
    ranges = np.empty((len(starts), 2), np.int64)
    ranges[:, 0], ranges[:, 1] = starts, stops
    return ranges


def lengths_of(ranges: Ranges) -> NDArray[np.int64]:
    return ranges[:, 1] - ranges[:, 0]


def bounds_of(lengths: NDArray[np.integer]) -> NDArray[np.int64]:
    """Where each of some lengths starts when they lie end to end, and then their total."""
    bounds = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=bounds[1:])
    return bounds


def counting_up(firsts: NDArray[np.int64], counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """`counts` consecutive numbers from each of `firsts`, end to end."""
    bounds = bounds_of(counts)
    return (firsts - bounds[:-1]).repeat(counts) + np.arange(bounds[-1])


def row_count(ranges: Ranges) -> int:
    if len(ranges) == 1:  # Each read of a small row group asks several times.
        return int(ranges.item(1) - ranges.item(0))
    return int(lengths_of(ranges).sum())


def clip(ranges: Ranges, start: int, stop: int) -> Ranges:
    """The parts of `ranges`, which ascend, that lie between two rows."""
    first, end = ranges[:, 1].searchsorted(start, "right"), ranges[:, 0].searchsorted(stop)
    inside = ranges[first : end if start < stop else first].copy()
    if len(inside):
        inside[0, 0], inside[-1, 1] = max(start, inside[0, 0]), min(stop, inside[-1, 1])
    return inside


def skip_rows(ranges: Ranges, count: int) -> Ranges:
    """All of `ranges` but their first `count` rows."""
    ends = np.cumsum(lengths_of(ranges))
    rest = ranges[(first := ends.searchsorted(count, "right")) :].copy()
    if len(rest):
        rest[0, 0] = rest[0, 1] - (ends[first] - count)
    return rest


def cut(ranges: Ranges, bounds: NDArray[np.int64]) -> Cut:
    """Cuts `ranges` at `bounds`, which rise strictly and enclose them all. Segment i starts at `bounds[i]`."""
    first = bounds.searchsorted(ranges[:, 0], "right") - 1
    counts = bounds.searchsorted(ranges[:, 1]) - first
    origin = np.arange(len(ranges)).repeat(counts)
    if len(origin) == len(ranges):
        return Cut(ranges, origin, first)
    segment = counting_up(first, counts)
    starts, stops = np.maximum(ranges[origin, 0], bounds[segment]), np.minimum(ranges[origin, 1], bounds[segment + 1])
    return Cut(ranges_of(starts, stops), origin, segment)


def merged(ranges: Ranges) -> Ranges:
    """Joins each range to the one before, where they touch."""
    if len(ranges) == 1:
        return ranges.copy()
    apart = np.ones(len(ranges) + 1, np.bool_)
    apart[1:-1] = ranges[1:, 0] != ranges[:-1, 1]
    return ranges_of(ranges[apart[:-1], 0], ranges[apart[1:], 1])


def union(ranges: Ranges) -> tuple[Ranges, Ranges]:
    """The rows of ranges whose starts and stops never fall, each once; and where each range lies among those."""
    gaps = np.maximum(ranges[1:, 0] - ranges[:-1, 1], 0)
    apart = np.concatenate([[True], gaps > 0, [True]])
    places = ranges - (bounds_of(gaps) + ranges[0, 0])[:, None]
    return ranges_of(ranges[apart[:-1], 0], ranges[apart[1:], 1]), places


def runs_of(values: NDArray[np.int64]) -> list[slice]:
    """The stretches of `values` in which they stay the same."""
    edges = ((values[1:] != values[:-1]).nonzero()[0] + 1).tolist() if len(values) > 1 else []
    return list(map(slice, [0, *edges], [*edges, len(values)])) if len(values) else []


def ascending(ranges: Ranges) -> NDArray[np.uint32] | None:
    """With the rows of `ranges` end to end: where the lowest lies, then the next. `None` if they ascend already."""
    if (ranges[1:, 0] > ranges[:-1, 0]).all():
        return None
    by_start, lengths = np.argsort(ranges[:, 0]), lengths_of(ranges)
    # Unsigned numbers wrap around, so a shift to the left needs no wider type.
    shifts = (bounds_of(lengths)[by_start] - bounds_of(lengths[by_start])[:-1]).astype(np.uint32)
    places = np.repeat(shifts, lengths[by_start])
    places += np.arange(len(places), dtype=np.uint32)
    return places
