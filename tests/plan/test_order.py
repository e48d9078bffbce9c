"""The order on its own: no files."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xloader._native.rows import permutation
from xloader.plan.keys import row_keys
from xloader.plan.order1 import Order1Shuffle, cut_blocks
from xloader.plan.shuffle import ShuffleSpec
from xloader.utils.ranges import counting_up, lengths_of, ranges_of

seeds = st.integers(-3, 2**70)
shuffles = st.builds(
    ShuffleSpec, seeds, st.none() | st.just(1), st.integers(1, 300), st.integers(1, 40), st.integers(1, 99)
)
units = st.lists(
    st.tuples(st.integers(0, 150), st.integers(0, 40), st.sampled_from([0, 1, 64])), min_size=1, max_size=8
)
extents = units.map(np.array).map(lambda table: (ranges_of(table[:, 1], table[:, 1] + table[:, 0]), table[:, 2]))
orders = st.tuples(shuffles, st.integers(0, 1000)) | st.tuples(
    st.builds(Order1Shuffle, seeds, st.integers(1, 300), st.integers(1, 32)), extents
)


def rows_of(ranges):
    return counting_up(ranges[:, 0], lengths_of(ranges))


def placed(blocks):
    """Each row with its window."""
    windows = np.repeat(blocks.windows, lengths_of(blocks.ranges))
    return list(zip(rows_of(blocks.ranges).tolist(), windows.tolist(), strict=True))


def lane_of(shuffle, data, *which):
    return shuffle.lane(*(data if isinstance(data, tuple) else [data]), *which)


def lane_order(lane):
    windows = (np.sort(rows_of(lane.blocks(each, each + 1).ranges))[lane.shuffle(each)] for each in range(lane.windows))
    return np.concatenate([np.empty(0, np.int64), *windows])


def epoch_order(shuffle, rows, epoch=0, lanes=1):
    order = np.empty(rows, np.int64)
    for lane in range(lanes):
        order[lane::lanes] = lane_order(lane_of(shuffle, rows, epoch, lane, lanes))
    return order


def label_share(labels, classes):
    """Distinct labels in a batch of 256, as a share of what a uniform permutation gives."""
    batches = np.sort(labels[: len(labels) // 256 * 256].reshape(-1, 256))
    return (1 + (np.diff(batches) > 0).sum(1)).mean() / (classes * (1 - (1 - 1 / classes) ** 256))


@given(orders, st.integers(1, 9), st.integers(0, 3))
def test_lanes_hold_every_row_once_and_equally(order, lanes, epoch):
    shuffle, data = order
    rows = data if isinstance(data, int) else lengths_of(data[0]).sum()
    held = [lane_order(lane_of(shuffle, data, epoch, lane, lanes)) for lane in range(lanes)]
    assert np.array_equal(np.sort(np.concatenate(held)), np.arange(rows))
    assert [len(own) for own in held] == [len(range(lane, rows, lanes)) for lane in range(lanes)]


@given(orders, st.integers(1, 4))
def test_windows_are_bounded(order, lanes):
    shuffle, data = order
    lane = lane_of(shuffle, data, 0, 0, lanes)
    for window in range(lane.windows):
        start, stop = lane.window_start(window), lane.window_start(window + 1)
        assert stop - start <= shuffle.window_rows + max(2 * lane.block_rows, getattr(shuffle, "streams", 0))
        assert all(lane.window_of(row) == window for row in range(start, stop))


@given(orders, st.integers(1, 3), st.sampled_from([1, 2, 8, 64]), st.integers(0, 20))
def test_reading_streams_in_turns_names_every_row_once_and_in_time(order, lanes, depth, first):
    lane = lane_of(*order, 0, 0, lanes)
    found = []
    for window in range(first, lane.windows):
        due = placed(lane.blocks_due(window, depth, window == first))
        assert all(window <= own < window + depth for _, own in due)
        found += due
    assert sorted(found) == (sorted(placed(lane.blocks(first, lane.windows))) if first < lane.windows else [])


SORTED = {
    "overall": lambda rows, total: rows * 100 // total,
    "in each of 16 files": lambda rows, total: rows % (total // 16) * 100 // (total // 16),
    "in each of 1,024 files": lambda rows, total: rows % (total // 1024) * 100 // (total // 1024),
    "in each of 250 files": lambda rows, total: rows % (total // 250) * 100 // (total // 250),
}


@pytest.mark.parametrize("layout", SORTED)
@pytest.mark.parametrize(("windows", "lanes"), [(4, 1), (50, 1), (4, 8), (4, 64)])
def test_batches_mix_as_under_a_uniform_permutation(layout, windows, lanes):
    rows = 409_600
    labels = SORTED[layout](epoch_order(ShuffleSpec(0, None, rows // windows, 1024, 4000), rows, lanes=lanes), rows)
    assert label_share(labels, 100) > 0.93
    if lanes == 8:
        assert label_share(labels[5::8], 100) > 0.6


def test_a_smaller_window_degrades_gently():
    rows = 20_000
    shares = [label_share(epoch_order(ShuffleSpec(0, 1, size, 1024, rows), rows) // 200, 100) for size in (8, 64, 512)]
    assert min(shares) > 0.7


@pytest.mark.parametrize("lanes", [1, 8])
def test_epochs_and_seeds_are_unrelated(lanes):
    rows = 50_000
    places = [
        np.argsort(epoch_order(ShuffleSpec(seed, None, 5000, 1024, rows), rows, epoch, lanes))
        for seed in range(3)
        for epoch in range(3)
    ]
    correlations = np.corrcoef([np.arange(rows), *places]) - np.eye(10)
    assert np.abs(correlations).max() < 0.1


def test_a_rank_sees_the_whole_range_and_other_rows_in_each_epoch():
    shuffle = ShuffleSpec(0, None, 5000, 1024, 1000)
    first, second = (lane_order(shuffle.lane(80_000, epoch, 3, 8)) for epoch in (0, 1))
    assert np.bincount(first // 10_000).min() > 1000
    assert len(np.intersect1d(first, second)) < 0.25 * len(first)


def test_rows_that_fit_the_window_get_a_uniform_permutation():
    counts = Counter(tuple(epoch_order(ShuffleSpec(seed, None, 3, 1024, 1), 3)) for seed in range(1200))
    assert len(counts) == 6
    assert sum((count - 200) ** 2 / 200 for count in counts.values()) < 20.5  # Chi-squared, 5 degrees: p = 0.001.


@given(extents, st.sampled_from([1, 4, 32]))
def test_only_seekable_extents_are_cut_and_at_multiples(extents, size):
    (ranges, strides), lengths = extents, lengths_of(extents[0])
    firsts = np.cumsum(lengths) - lengths
    expected = [
        first + row
        for first, rows, origin, stride in zip(firsts, lengths, ranges[:, 0], strides, strict=True)
        for row in range(rows)
        if row == 0 or (stride and (origin + row) % max(size, stride) == 0)
    ]
    assert cut_blocks(ranges, strides, size).tolist() == [*expected, lengths.sum()]


def test_permutations_are_uniform():
    counts = Counter(tuple(permutation(4, key)) for key in range(24_000))
    assert len(counts) == 24
    assert sum((count - 1000) ** 2 / 1000 for count in counts.values()) < 50  # Chi-squared, 23 degrees: p = 0.001.


def test_row_keys_are_splitmix64():
    assert row_keys(0, np.arange(2)).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]
