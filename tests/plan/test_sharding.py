"""Which rank gets which positions."""

from hypothesis import given
from hypothesis import strategies as st

from xloader.plan.sharding import StepSharder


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
    dealers = [StepSharder(rows, batch, remainder, rank, world) for rank in range(world)]
    for _ in range(dealers[0].steps_from(position)):
        shares = [sharder.rank_rows(position, lanes) for sharder in dealers]
        dealt = [[row * lanes + lane for lane, a, b in share.lane_ranges for row in range(a, b)] for share in shares]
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
