"""Users' checkpoints depend on these. A failure here is a break of a promise, not a reason to write the file again."""

import itertools
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from support.numbered import steps

import xloader as xl
from xloader.plan.keys import key_for, row_keys
from xloader.plan.order1 import Order1Shuffle
from xloader.plan.shuffle import DEFAULT_MEMORY, ShuffleSpec
from xloader.utils.ranges import counting_up, lengths_of

GOLDEN = Path(__file__).with_name("golden")


def cases():
    text = pa.schema({"text": pa.string()})
    parquet, records, gzipped = (xl.open(GOLDEN / kind, schema=text) for kind in ("parquet", "tfrecord", "gzip"))
    return {
        "parquet": parquet.shuffle(0, memory=6000).batch(16).repeat(2),
        "one window": parquet.shuffle(-5).batch(64),
        "tfrecord on three ranks": records.shuffle(1, memory=6000).shard(1, 3).batch(7, remainder="pad").repeat(2),
        "gzip on other lanes": gzipped.shuffle(2, memory=6000).shard(0, 2, lanes=3).batch(16).repeat().take(12),
        "unshuffled": records.shard(2, 4).batch(16),
        "slice and filter": records.slice(9, 350)
        .filter(pc.bit_wise_and(pc.field("id"), 3) > 0)
        .shuffle(3, memory=3000)
        .batch(32),
        "mix": xl.mix(
            [parquet.shuffle(4, memory=3000), records.slice(0, 10).shuffle(5), gzipped], weights=[0.5, 0.3, 0.2], seed=6
        )
        .shard(1, 2)
        .batch(16)
        .take(10),
    }


def tagged_mix():
    """Source i has the ids from 1000 * i."""
    parquet, records, gzipped = (xl.open(GOLDEN / kind, columns=["id"]) for kind in ("parquet", "tfrecord", "gzip"))
    sources = [parquet.slice(0, 90).shuffle(4, memory=600), records.slice(0, 13).shuffle(5), gzipped.slice(0, 50)]
    sources = [source.map(lambda batch, i=i: {"id": batch["id"] + 1000 * i}) for i, source in enumerate(sources)]
    return xl.mix(sources, weights=[5, 3, 2], seed=6)


def recorded(name):
    return json.loads((GOLDEN / f"{name}.json").read_text())


def on_ranks(dataset, world, step_rows, state, count):
    shards = (dataset.shard(rank, world).batch(step_rows // world).take(count) for rank in range(world))
    by_rank = [steps(shard.resume(state)) for shard in shards]
    return [list(itertools.chain(*step)) for step in zip(*by_rank, strict=True)]


def test_orders_and_states_are_as_recorded():
    expected = recorded("order-2")
    assert cases().keys() == expected.keys()
    for name, dataset in cases().items():
        assert steps(dataset) == expected[name]["steps"], name
        assert dataset.state_after(3) == expected[name]["state after 3"], name
        loader = dataset.to_numpy()
        loader.load_state_dict(expected[name]["state after 3"])
        assert steps(loader) == expected[name]["steps"][3:], name


@pytest.mark.parametrize(
    ("name", "epoch_steps"),
    [
        ("parquet", 25),
        ("one window", 7),
        ("tfrecord on three ranks", 20),
        ("gzip on other lanes", 12),
        ("unshuffled", 7),
        ("slice and filter", 8),
    ],
)
def test_a_state_of_order_1_finishes_its_epoch_and_moves_on(name, epoch_steps):
    old, dataset = recorded("order-1")[name], cases()[name]
    expected = old["steps"][:epoch_steps] + steps(dataset)[epoch_steps:]
    loader = dataset.to_numpy()
    loader.load_state_dict(old["state after 3"])
    states, found = [], []
    for batch in loader:
        found += steps([batch])
        states.append(json.loads(json.dumps(loader.state_dict())))
    assert found == expected[3:]
    assert states[-1]["order"] == (1 if name == "gzip on other lanes" else 2)
    for done in range(4, len(expected), 5):
        loader = dataset.to_numpy()
        loader.load_state_dict(states[done - 4])
        assert steps(loader) == expected[done:]


@pytest.mark.parametrize("world", [2, 8])
def test_a_state_of_order_1_holds_on_any_number_of_ranks(world):
    old = recorded("order-1")["parquet"]
    dataset = xl.open(GOLDEN / "parquet").shuffle(0, memory=6000)
    assert on_ranks(dataset, world, 16, old["state after 3"], 22) == old["steps"][3:25]


@pytest.mark.parametrize("world", [1, 3, 4])
def test_each_source_of_a_mix_finishes_its_lap_of_order_1(world):
    old, mixed = recorded("order-1-mix"), tagged_mix()
    found = on_ranks(mixed, world, 12, old["state after 5"], 60)
    # The rows of each lane, and those that the new order would have given from the start.
    was, now = (
        np.array(each).reshape(-1, 3, 4).swapaxes(0, 1).reshape(3, -1)
        for each in (old["steps"], old["steps"][:5] + found)
    )
    fresh = np.array(on_ranks(mixed, 3, 12, mixed.shard(0, 3).batch(4).state_after(0), 80))
    fresh = fresh.reshape(-1, 3, 4).swapaxes(0, 1).reshape(3, -1)
    assert np.array_equal(now[:, :60] // 1000, was[:, :60] // 1000)
    assert not np.array_equal(now[:, 150:200] // 1000, was[:, 150:200] // 1000)
    for source, (rows, laps) in enumerate([(90, 1), (13, 2), (50, 1)]):
        for lane in range(3):
            before, after, new = (each[lane][each[lane] // 1000 == source].tolist() for each in (was, now, fresh))
            held = len(range(lane, rows * laps, 3))
            assert after == before[:held] + new[held : len(after)]
    resumed = mixed.shard(0, 3).batch(4).resume(old["state after 5"])
    for done in (4, 30):
        state = json.loads(json.dumps(resumed.state_after(done)))
        assert on_ranks(mixed, world, 12, state, 60 - done) == found[done:]


def test_the_plans_at_scale_and_the_keys_of_crops():
    rows = np.full(1000, 1_000_000)
    lane = Order1Shuffle(7, 133152, 8).lane(np.column_stack([0 * rows, rows]), 0 * rows + 256, 3, 17, 64)
    ranges = lane.blocks(50, 51).ranges
    assert ranges[9].tolist() == [23397312, 23400219]
    listed = counting_up(ranges[:, 0], lengths_of(ranges))
    assert np.sort(listed)[lane.shuffle(50)[:2]].tolist() == listed[[40075, 4325]].tolist()

    shuffle = ShuffleSpec.fitted(7, None, DEFAULT_MEMORY, 1000)
    found = [shuffle.window_rows, shuffle.places, shuffle.run_rows]
    for lane in (shuffle.lane(10**9, 3, 0, 1), shuffle.lane(10**9, 3, 17, 64)):
        found += [lane.windows, *lane.blocks(50, 51).ranges[9].tolist(), *lane.shuffle(50)[:2].tolist()]
    assert found == [
        332881,
        1024,
        16777,
        3005,
        745624342,
        745624666,
        136764,
        300583,
        1502,
        773015963,
        773016003,
        2958,
        9485,
    ]
    assert row_keys(key_for("rows", 7, 3), np.array([123])).tolist() == [10197810017602018829]
