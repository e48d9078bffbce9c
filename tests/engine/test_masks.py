"""`_valid` marks each real row once, whatever a map does to the rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.numbered import ids, write_numbered

import xloader as xl


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    columns = {"label": lambda row: row % 2, "name": str, "tokens": lambda row: [row] * (row % 4)}
    return xl.open(write_numbered(tmp_path_factory.mktemp("data"), [30], **columns))


def descending(batch):
    return np.argsort(-batch["id"], kind="stable")


def in_place(batch):
    batch["id"].sort()
    return {"id": batch["id"], "_valid": batch["_valid"]}


def with_noise(batch, rng):
    order = rng.permutation(len(batch["id"]))
    return {"id": batch["id"][order], "noise": rng.normal(size=len(order))}


MOVES = {
    "a new dict": lambda batch: {"id": np.sort(batch["id"])},
    "the old mask": lambda batch: batch | {"id": np.sort(batch["id"])[::-1]},
    "in place": in_place,
    "its own mask": lambda batch: {name: batch[name][descending(batch)] for name in ("id", "_valid")},
    "text": lambda batch: {name: batch[name][descending(batch)] for name in ("id", "name")},
    "a weight": lambda batch: {"id": np.sort(batch["id"]), "weight": batch["_valid"][batch["id"].argsort()] * 1.0},
    "a scalar": lambda batch: batch | {"id": np.sort(batch["id"]), "rows": len(batch["id"])},
    "the batch's mean": lambda batch: {"id": np.sort(batch["id"]), "x": np.sort(batch["id"]) - batch["id"].mean()},
    "noise": with_noise,
}


@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
@settings(max_examples=8)
@given(st.integers(1, 30), st.integers(2, 9), st.integers(1, 3))
def test_the_mask_follows_rows_that_a_map_moves(rows, move, count, batch, world):
    shards = [rows.slice(0, count).shard(rank, world).batch(batch, remainder="pad") for rank in range(world)]
    made = [each for shard in shards for each in shard.map(move).map(dict)]
    assert sorted(ids(made)) == list(range(count))
    assert {len(each["id"]) for each in made} == {batch}
    assert all(each["weight"].tolist() == each["_valid"].tolist() for each in made if "weight" in each)


def test_equal_rows_are_counted_as_often_as_they_are_there(rows):
    (batch,) = rows.slice(0, 5).batch(12, remainder="pad").map(lambda batch: {"y": np.sort(batch["label"])})
    assert batch["y"].tolist() == [0] * 7 + [1] * 5
    assert batch["y"][batch["_valid"]].tolist() == [0, 0, 0, 1, 1]


def test_a_map_that_moves_nothing_keeps_its_result_and_the_mask(rows):
    def weigh(batch, rng):
        return {"id": batch["id"].reshape(8), "weight": batch["_valid"] / 8, "coin": rng.integers(2, size=8)}

    (batch,) = rows.slice(0, 3).batch(8, remainder="pad").map(weigh)
    assert batch["_valid"].tolist() == (batch["weight"] == 1 / 8).tolist() == [True] * 3 + [False] * 5


@pytest.mark.parametrize(
    "move",
    [
        lambda batch: {"double": 2 * np.sort(batch["id"].reshape(8))},
        lambda batch, rng: {"id": np.sort(batch["id"]), "noise": rng.normal(size=len(batch["_valid"]))},
    ],
    ids=["whole batches only", "noise, and a look at the mask"],
)
def test_rows_that_cannot_be_followed_are_refused(rows, move):
    with pytest.raises(xl.UsageError, match="Return '_valid' in the new order"):
        list(rows.slice(0, 3).batch(8, remainder="pad").map(move))
