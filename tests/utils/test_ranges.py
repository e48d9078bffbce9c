"""Arithmetic on ranges, against the same on lists of rows."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from xloader.utils.ranges import ascending, counting_up, cut, lengths_of, merged, ranges_of

ROWS = st.lists(st.integers(0, 39), min_size=1, unique=True)


def as_ranges(rows):
    return merged(ranges_of(np.array(rows), np.array(rows) + 1))


def rows_of(ranges):
    return counting_up(ranges[:, 0], lengths_of(ranges)).tolist()


@given(ROWS, st.sets(st.integers(1, 39)))
def test_merging_and_cutting_keep_the_rows_in_their_order(rows, inner):
    ranges, bounds = as_ranges(rows), np.array([0, *sorted(inner), 40])
    pieces, origin, segment = cut(ranges, bounds)
    assert rows_of(ranges) == rows_of(pieces) == rows
    assert (ranges[1:, 0] != ranges[:-1, 1]).all()
    assert ((bounds[segment] <= pieces[:, 0]) & (pieces[:, 1] <= bounds[segment + 1])).all()
    assert ((ranges[origin, 0] <= pieces[:, 0]) & (pieces[:, 1] <= ranges[origin, 1])).all()


@given(ROWS)
def test_ascending_sorts_the_rows(rows):
    places = ascending(as_ranges(rows))
    assert (rows if places is None else np.array(rows)[places].tolist()) == sorted(rows)
