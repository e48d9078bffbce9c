"""The plan on its own: no files."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xloader._native.rows import permutation
from xloader.plan.blend import Blend, integer_shares, source_spans
from xloader.plan.keys import row_keys
from xloader.plan.order import Extents, Mixing, Order, cut_blocks
from xloader.plan.steps import Dealer, Span

stretches = st.lists(
    st.tuples(st.integers(0, 150), st.integers(0, 40), st.sampled_from([0, 1, 64])), min_size=1, max_size=8
)
extents = stretches.map(lambda rows: Extents(*(np.array(column) for column in zip(*rows, strict=True))))
mixings = st.builds(Mixing, st.none() | st.integers(-3, 2**70), st.integers(1, 300), st.integers(1, 32))


def lane_order(lane):
    order = []
    for window in range(lane.windows):
        rows = [row for piece in lane.pieces(window) for row in range(piece.start, piece.stop)]
        order += [rows[place] for place in lane.shuffle(window)]
    return order


@given(extents, mixings, st.integers(1, 9), st.integers(0, 3))
def test_lanes_hold_every_row_once_and_equally(extents, mixing, lanes, epoch):
    order = Order(extents, mixing, lanes)
    held = [lane_order(order.lane(epoch, lane)) for lane in range(lanes)]
    everything = [row for rows in held for row in rows]
    assert (everything if mixing.seed is None and mixing.streams == 1 else sorted(everything)) == list(
        range(order.rows)
    )
    assert [len(rows) for rows in held] == [len(range(lane, order.rows, lanes)) for lane in range(lanes)]


@given(extents, mixings, st.integers(1, 4))
def test_windows_are_bounded_and_blocks_read_forward_once(extents, mixing, lanes):
    lane = Order(extents, mixing, lanes).lane(0, 0)
    open_blocks, closed = {}, set()
    for window in range(lane.windows):
        start, stop = lane.window_start(window), lane.window_start(window + 1)
        assert stop - start <= mixing.window_rows + mixing.streams
        assert all(lane.window_of(row) == window for row in range(start, stop))
        for piece in lane.pieces(window):
            assert piece.end not in closed
            assert open_blocks.pop(piece.end, piece.start) == piece.start
            closed.add(piece.end) if piece.stop == piece.end else open_blocks.update({piece.end: piece.stop})
        assert len(open_blocks) <= mixing.streams
    assert not open_blocks


@given(extents, st.sampled_from([1, 4, 32]))
def test_only_seekable_extents_are_cut_and_at_multiples(extents, size):
    firsts = np.cumsum(extents.rows) - extents.rows
    expected = [
        first + row
        for first, rows, origin, stride in zip(firsts, extents.rows, extents.origin, extents.stride, strict=True)
        for row in range(rows)
        if row == 0 or (stride and (origin + row) % max(size, stride) == 0)
    ]
    assert cut_blocks(extents, size).tolist() == [*expected, extents.rows.sum()]


@given(
    st.integers(0, 120),
    st.integers(1, 7),
    st.integers(1, 9),
    st.integers(1, 9),
    st.sampled_from(["keep", "drop", "pad"]),
    st.data(),
)
def test_a_step_is_the_next_positions_sorted_by_lane(rows, batch, world, lanes, remainder, data):
    position = data.draw(st.integers(0, rows))
    dealers = [Dealer(rows, batch, remainder, rank, world) for rank in range(world)]
    for _ in range(dealers[0].steps_from(position)):
        shares = [dealer.share(position, lanes) for dealer in dealers]
        dealt = [[row * lanes + lane for lane, a, b in share.spans for row in range(a, b)] for share in shares]
        stop = min(rows, position + batch * world)
        if remainder == "keep" and batch > 1 and 0 < rows - stop < world:
            stop = rows - world  # This step lends the last one a row for each rank.
        assert all(own and max(own) < rows for own in dealt)
        valid = [p for own, share in zip(dealt, shares, strict=True) for p in own[: share.valid]]
        assert valid == sorted(range(position, stop), key=lambda p: p % lanes)
        assert max(share.valid for share in shares) - min(share.valid for share in shares) <= 1
        assert all(share.rows == (share.valid if remainder == "keep" else batch) > 0 for share in shares)
        position = stop
    assert rows - position < {"keep": world, "drop": batch * world, "pad": 1}[remainder]


def test_permutations_are_uniform():
    counts = Counter(tuple(permutation(4, key)) for key in range(24_000))
    assert len(counts) == 24
    assert sum((count - 1000) ** 2 / 1000 for count in counts.values()) < 50  # Chi-squared, 23 degrees: p = 0.001.


def test_row_keys_are_splitmix64():
    assert row_keys(0, np.arange(2)).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


def test_nearby_seeds_and_epochs_share_no_order():
    whole = Extents(np.array([500]), np.array([0]), np.array([1]))
    pairs = [(seed, epoch) for seed in range(4) for epoch in range(4)]
    orders = {tuple(lane_order(Order(whole, Mixing(seed, 100, 8), 1).lane(epoch, 0))) for seed, epoch in pairs}
    assert len(orders) == len(pairs)


@given(
    st.lists(st.floats(0.001, 100) | st.just(0.0), min_size=1, max_size=12).filter(any), st.integers(0, 9), st.data()
)
def test_a_blend_keeps_every_prefix_near_its_shares(weights, seed, data):
    blend, sources = Blend(integer_shares(weights), seed), np.full(600, -1)
    cuts = sorted({0, 600, *data.draw(st.lists(st.integers(0, 600), max_size=4))})
    for start, stop in pairwise(cuts):
        for source, before, places in blend.split(Span(seed % 3, start, stop)):
            assert before == np.sum(sources[:start] == source)
            sources[start + places] = source
    assert sources.min() >= 0
    for source, weight in enumerate(weights):
        error = np.abs(np.cumsum(sources == source) - np.arange(1, 601) * weight / sum(weights)).max()
        assert error < (1 if len(weights) == 2 else 2)


@pytest.mark.parametrize(("rows", "lanes"), [(10, 1), (10, 3), (2, 5), (12, 4)])
def test_a_repeating_source_gives_each_row_once_an_epoch(rows, lanes):
    seen = Counter(
        (epoch, row * lanes + span.lane)
        for lane in range(lanes)
        for epoch, span in source_spans(Span(lane, 0, rows), lanes, rows)
        for row in range(span.start, span.stop)
    )
    assert seen == Counter((epoch, position) for epoch in range(lanes) for position in range(rows))
