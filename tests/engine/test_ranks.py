"""Every row once, equal steps and exact resume, on real files."""

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.numbered import FORMATS, ids, on_ranks, steps, write_numbered, write_table

import xloader as xl

pytestmark = pytest.mark.filterwarnings("ignore::xloader.LoaderWarning")

files = st.tuples(
    st.sampled_from(FORMATS), st.lists(st.integers(0, 70), min_size=1, max_size=5).filter(any), st.integers(1, 40)
)
memories = st.none() | st.sampled_from([1, 300, 2000, "1MiB"])
selections = st.sampled_from(["all", "slice", "filter", "both"])


def build(factory, files, memory, selection="all"):
    kind, file_rows, group = files
    dataset = xl.open(write_numbered(factory.mktemp("data"), file_rows, kind, group))
    rows = list(range(sum(file_rows)))
    if selection in ("slice", "both"):
        dataset, rows = dataset.slice(3, -2), rows[3:-2]
    if selection in ("filter", "both"):
        dataset, rows = dataset.filter(pc.bit_wise_and(pc.field("id"), 5) != 0), [row for row in rows if row & 5]
    return dataset if memory is None else dataset.shuffle(7, memory=memory), rows


def global_steps(shards, count=None):
    by_rank = [steps(itertools.islice(shard, count)) for shard in shards]
    return [[row for own in step for row in own] for step in zip(*by_rank, strict=True)]


@settings(max_examples=60)
@given(
    files,
    memories,
    selections,
    st.integers(1, 8),
    st.integers(1, 9),
    st.none() | st.integers(1, 6),
    st.sampled_from(["keep", "drop", "pad"]),
)
@example(("tfrecord", [70], 1), 300, "all", 8, 2, None, "keep")
@example(("parquet", [70], 70), 300, "all", 8, 2, None, "pad")
@example(("gzip", [0, 3, 0], 1), 300, "all", 8, 2, None, "pad")
@example(("parquet", [67], 9), 300, "all", 8, 2, 3, "keep")
@example(("parquet", [3], 1), None, "all", 8, 2, None, "keep")
def test_every_row_comes_once_in_equal_steps(
    tmp_path_factory, files, memory, selection, world, batch, lanes, remainder
):
    dataset, rows = build(tmp_path_factory, files, memory, selection)
    shards = on_ranks(dataset, world, batch, remainder, lanes)
    short, can_lend = len(rows) % (world * batch), batch > 1 and len(rows) > world
    left_out = {"pad": 0, "drop": short, "keep": short if short < world and not can_lend else 0}[remainder]
    if remainder == "keep" and left_out and (memory is None or left_out == len(rows)):
        with pytest.raises(xl.UsageError, match='remainder="pad"'):
            global_steps(shards)
        return
    seen = global_steps(shards)
    everything = [row for step in seen for row in step]
    assert dataset.num_rows == len(rows)
    assert {len(shard) for shard in shards} == {len(seen)}
    assert len(set(everything)) == len(everything) == len(rows) - left_out
    assert set(everything) <= set(rows)
    if memory is None and world == 1 and lanes in (None, 1):
        assert everything == rows[: len(everything)]


@settings(max_examples=40)
@given(
    files, memories, selections, st.lists(st.sampled_from([1, 2, 3, 4, 8]), min_size=2, max_size=2), st.integers(0, 20)
)
def test_resuming_keeps_each_step_on_any_number_of_ranks(tmp_path_factory, files, memory, selection, worlds, stop):
    dataset, rows = build(tmp_path_factory, files, memory, selection)
    before, after = worlds
    unbroken = on_ranks(dataset.repeat(), before, 24 // before)
    states = [shard.state_after(stop) for shard in unbroken]
    assert all(state == states[0] for state in states)
    resumed = on_ranks(dataset.repeat(), after, 24 // after, state=states[0])
    assert global_steps(resumed, 8) == global_steps(unbroken, stop + 8)[stop:]
    assert len(global_steps(resumed, 8)) == (8 if rows else 0)


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("batches", [(6, 8, 3), (5, 2, 7)])
def test_four_then_three_then_eight_ranks_in_one_epoch(tmp_path, kind, batches):
    dataset = xl.open(write_numbered(tmp_path, [130, 0, 77, 200], kind, 25)).shuffle(1, memory=1500)
    seen, state = [], None
    for world, batch, count in zip((4, 3, 8), batches, (3, 5, None), strict=True):
        shards = on_ranks(dataset, world, batch, state=state)
        seen += global_steps(shards, count)
        state = shards[0].state_after(count or 0)
    assert sorted(row for step in seen for row in step) == list(range(407))
    assert (seen == global_steps(on_ranks(dataset, 4, batches[0]))) == (batches == (6, 8, 3))


def test_a_state_holds_its_window_and_lanes_until_lanes_says_otherwise(tmp_path):
    opened = xl.open(write_numbered(tmp_path, [200, 200], group=20))
    first = on_ranks(opened.shuffle(memory=900).repeat(), 4, 10)
    state, unbroken = first[0].state_after(4), global_steps(first, 20)
    assert global_steps(on_ranks(opened.shuffle(memory=900).repeat(), 2, 20, state=state), 16) == unbroken[4:]
    relaned = on_ranks(opened.shuffle(memory=900).repeat(), 2, 20, lanes=2, state=state)
    next_epoch = global_steps(on_ranks(opened.shuffle(memory=900).repeat(), 2, 20), 20)[10:]
    assert global_steps(relaned, 16) == unbroken[4:10] + next_epoch
    assert [relaned[0].state_after(count)["lanes"] for count in (5, 6)] == [4, 2]


def test_another_memory_takes_effect_at_the_next_epoch(tmp_path):
    opened = xl.open(write_numbered(tmp_path, [200, 200], group=20))
    small, large = (opened.shuffle(memory=memory).batch(40).repeat().take(30) for memory in (900, None))
    expected = steps(small)[4:10] + steps(large)[10:]
    resumed = large.resume(small.state_after(4))
    assert steps(resumed)[:26] == expected != steps(small)[4:]
    for done in (3, 6, 9):
        assert steps(large.resume(resumed.state_after(done)))[: 26 - done] == expected[done:]
    assert steps(large.resume(small.state_after(10)))[:20] == expected[6:]


@pytest.mark.parametrize("kind", ["parquet", "tfrecord"])
def test_a_rank_reads_its_share_of_one_file_and_a_resume_replays_nothing(tmp_path, kind):
    """The Parquet file is one row group."""
    noise = np.random.default_rng(0)
    table = pa.table({"id": range(4096), "blob": [noise.bytes(12_000) for _ in range(4096)]})
    if kind == "parquet":
        pq.write_table(table, tmp_path / "rows", use_dictionary=False, write_batch_size=1, data_page_size=10_000)
    else:
        write_table(tmp_path / "rows", table, kind)
    dataset = xl.open(tmp_path / "rows").shuffle(memory="16MiB")

    def bytes_read(part):
        loader = part.to_numpy()
        assert ids(loader)
        return loader.stats()["bytes_read"]

    size = next(tmp_path.iterdir()).stat().st_size
    assert bytes_read(dataset.batch(16)) >= 4096 * 12_000
    assert bytes_read(dataset.shard(1, 4).batch(16)) < 0.4 * size
    assert bytes_read(dataset.batch(16).resume(dataset.batch(16).state_after(230))) < 0.45 * size


def test_padding_fills_the_batch_with_real_rows(tmp_path):
    dataset = xl.open(write_numbered(tmp_path, [9], text=str))
    for shard in on_ranks(dataset, 4, 2):
        batches = list(shard)
        assert [batch["_valid"].dtype for batch in batches] == [bool, bool]
        assert all(
            batch["text"].tolist() == [str(row) for row in batch["id"]] and len(batch["id"]) == 2 for batch in batches
        )
    assert next(iter(dataset.batch(12, remainder="pad").to_arrow()))["_valid"].equals(
        pa.array([True] * 9 + [False] * 3)
    )


@pytest.mark.parametrize("facade", ["to_numpy", "to_tf"])
@pytest.mark.parametrize("rows", [33, 35, 97])
def test_the_step_before_lends_rows_to_a_last_step_that_has_too_few(tmp_path, rows, facade):
    dataset = xl.open(write_numbered(tmp_path, [rows])).shuffle(memory=300).repeat(2)
    shards = on_ranks(dataset, 4, 8, "keep")
    by_rank = [steps(getattr(shard, facade)()) for shard in shards]
    assert {len(own) for own in by_rank} == {len(shards[0])} == {2 * (rows // 32 + 1)}
    assert sorted(row for own in by_rank for step in own for row in step) == sorted([*range(rows)] * 2)
    assert {tuple(map(len, own[-2:])) for own in by_rank} == {(8, 1), (7, 1)}
    for stop in range(len(shards[0])):
        resumed = on_ranks(dataset, 4, 8, "keep", state=shards[0].state_after(stop))
        assert [steps(shard) for shard in resumed] == [own[stop:] for own in by_rank]


def test_rows_that_no_step_can_lend_to_are_other_ones_in_each_epoch_or_refused(tmp_path):
    dataset = xl.open(write_numbered(tmp_path, [41]))
    run = global_steps(on_ranks(dataset.shuffle().repeat(6), 4, 1, "keep"))
    left_out = [set(range(41)).difference(*run[start : start + 10]) for start in range(0, 60, 10)]
    assert {len(rows) for rows in left_out} == {1} and len(set().union(*left_out)) > 3
    near_the_end = dataset.batch(13).state_after(3)
    singles = dataset.shard(0, 4).batch(1)
    for shard in (singles, singles.take(10), dataset.shard(0, 4).batch(8).resume(near_the_end).repeat()):
        with pytest.raises(xl.UsageError, match=r'too few for 4 ranks.*remainder="pad"'):
            list(shard)
    assert len(list(dataset.shard(0, 4).batch(1).take(3))) == 3
