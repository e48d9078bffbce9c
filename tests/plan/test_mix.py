"""Which source each row of a mix comes from."""

from collections import Counter
from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from xloader.plan.mix import SourceSampler, integer_shares, source_ranges
from xloader.plan.order1 import Order1Sampler
from xloader.plan.sharding import LaneRange

weights = st.lists(st.floats(0.001, 100) | st.sampled_from([0.0, 1.0]), min_size=1, max_size=12).filter(any)
cuts = st.lists(st.integers(0, 600), max_size=4)


def sources_of(sampler, lane, rows, cuts=()):
    sources = np.full(rows, -1)
    for start, stop in pairwise(sorted({0, rows, *cuts})):
        for source, before, places in sampler.split(LaneRange(lane, start, stop)):
            assert before == np.sum(sources[:start] == source)
            sources[start + places] = source
    assert sources.min() >= 0
    return sources


def errors(sources, weights):
    """How far each source is from its share, after each row."""
    due = np.arange(1, sources.shape[-1] + 1) / sum(weights)
    return np.array([np.cumsum(sources == source, -1) - due * weight for source, weight in enumerate(weights)])


# Each node of the sampler's tree is off by less than a row, and passes on a source's part of that. Up a Huffman tree,
# those parts fall at least as fast as 1, 1, 1/2, 1/3, 1/5 and so on, whose sum is this.
MOST_ERROR = 3.36


def test_a_source_is_seldom_two_rows_from_its_share():
    rng = np.random.default_rng(0)
    drawn = [rng.random(rng.integers(3, 13)).tolist() for _ in range(100)]
    worst = [np.abs(errors(sources_of(SourceSampler(integer_shares(w), 0, 1), 0, 600), w)).max() for w in drawn]
    assert np.quantile(worst, 0.95) < 2


@given(weights, st.integers(0, 9), cuts)
@example([1.0, 1.0, 1.0, 59.0, 63.0, 63.0, 72.0, 0.75], 5, [])
def test_every_prefix_of_a_lane_is_near_its_shares_however_it_is_cut(weights, seed, cuts):
    sampler = SourceSampler(integer_shares(weights), seed, 3)
    sources = sources_of(sampler, seed % 3, 600, cuts)
    assert np.array_equal(sources, sources_of(sampler, seed % 3, 600))
    assert np.abs(errors(sources, weights)).max() < (1 if len(weights) == 2 else MOST_ERROR)


@pytest.mark.parametrize(("weights", "most"), [([99, 1], 3), ([1] * 20, 1), ([6, 4], 8), ([90, 5, 3, 1, 1], 8)])
def test_the_errors_of_many_lanes_cancel(weights, most):
    sampler = SourceSampler(integer_shares(weights), 0, 64)
    sources = np.array([sources_of(sampler, lane, 500) for lane in range(64)])
    assert np.abs(errors(sources, weights).sum(1)).max() < most


@pytest.mark.parametrize("weights", [[1] * 20, [1 + source / 50 for source in range(20)]])
def test_sources_meet_in_ever_new_batches(weights):
    batches = sources_of(SourceSampler(integer_shares(weights), 0, 1), 0, 8000).reshape(-1, 4).tolist()
    assert len(set(map(frozenset, batches))) > 1000
    assert len({pair for batch in batches for pair in combinations(sorted(set(batch)), 2)}) > 180


@given(weights, st.integers(1, 600), cuts)
def test_the_cycle_of_order_1_hands_over_without_a_gap(weights, cycled, cuts):
    shares = integer_shares(weights)
    sources = sources_of(SourceSampler(shares, 5, 2, cycled), 1, 600, cuts)
    assert np.array_equal(sources[:cycled], sources_of(Order1Sampler(shares, 5), 1, cycled))
    assert np.array_equal(sources[cycled:], sources_of(SourceSampler(shares, 5, 2), 1, 600)[: 600 - cycled])


@pytest.mark.parametrize(("rows", "lanes"), [(10, 1), (10, 3), (2, 5), (12, 4)])
def test_a_repeating_source_gives_each_row_once_an_epoch(rows, lanes):
    seen = Counter(
        (epoch, row * lanes + lane_range.lane)
        for lane in range(lanes)
        for epoch, lane_range in source_ranges(LaneRange(lane, 0, rows), lanes, rows)
        for row in range(lane_range.start, lane_range.stop)
    )
    assert seen == Counter((epoch, position) for epoch in range(lanes) for position in range(rows))
