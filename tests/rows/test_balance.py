"""`balance`: its shares, its turns, how it spreads copies, and what it reads."""

import io
import itertools
import math
import pickle
import subprocess
import sys
from collections import Counter
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support.numbered import FORMATS, ids, on_ranks, steps, write_numbered, write_table
from support.sequences import check_epoch_and_resume, damage_group

import xloader as xl
from xloader.plan.balance import EpochDraw, Quotas, quotas_for
from xloader.rows import mapped_cache, rare_rows, row_codes

placements = st.tuples(st.integers(1, 4), st.integers(1, 4))


def written(folder, group=None, **columns):
    table = pa.table({"id": np.arange(len(columns["label"]))} | columns)
    pq.write_table(table, folder / "a.parquet", write_page_checksum=True, row_group_size=group)
    return xl.open(folder)


@settings(max_examples=30)
@given(
    st.lists(st.sampled_from([0, 0, 0, 0, 0, 1, 1, 2]), min_size=2, max_size=60),
    st.sampled_from(FORMATS),
    st.sampled_from([200, None]),
    st.sampled_from([0, 0.5, 1e9]),
    placements,
    placements,
)
def test_shares_are_exact_and_resume_on_any_ranks(tmp_path_factory, labels, kind, memory, waste, before, after):
    folder = write_numbered(tmp_path_factory.mktemp("b"), [1, len(labels) - 1], kind, 7, label=labels.__getitem__)
    with mock.patch.object(row_codes, "MIN_CELL_ROWS", 5), mock.patch.object(rare_rows, "_TOLERATED_WASTE", waste):
        dataset = xl.open(folder, columns="id").balance("label").shuffle(1, memory=memory)
        loader = dataset.batch(16).to_numpy()
        epochs = [ids(loader), ids(pickle.loads(pickle.dumps(loader)))]
        check_epoch_and_resume(dataset, epochs[0], before, after, 0.5, lambda batch: ids([batch]))
    for epoch, label in itertools.product(epochs, set(labels)):
        copies = [epoch.count(row) for row, own in enumerate(labels) if own == label]
        assert abs(sum(copies) - len(labels) / len(set(labels))) < 1
        assert max(copies) - min(copies) <= 1


def test_common_rows_take_turns_and_the_order_never_changes(tmp_path):
    labels = np.where(np.arange(3000) % 100, "common", "rare")
    dataset = written(tmp_path, 500, label=labels).balance("label", {"common": 1, b"rare": 3})
    loader = dataset.shuffle(0).batch(1000).to_numpy()
    epochs = [np.array(ids(loader)) for _ in range(4)]
    assert [np.count_nonzero(epoch % 100) for epoch in epochs] == [750] * 4
    assert len(np.unique(epochs)) == 3000
    assert np.bincount(epochs[0][epochs[0] % 100 > 0] % 4).min() > 150
    assert set(ids(dataset.shuffle(1).batch(1000))) != set(epochs[0])
    assert epochs[1][:8].tolist() == [
        1000,
        1500,
        1500,
        100,
        1800,
        1800,
        1500,
        1700,
    ]  # Saved states depend on this. Never regenerate it.


@pytest.mark.parametrize("is_sorted", [True, False])
def test_batches_look_like_draws_and_the_data_is_read_about_once(tmp_path, is_sorted):
    random = np.random.default_rng(0)
    labels = np.repeat(np.arange(100), (30_000 / np.arange(1, 101) ** 1.5).astype(int))
    labels = labels if is_sorted else random.permutation(labels)
    dataset = written(tmp_path, 2000, label=labels, x=random.random(len(labels))).balance("label")
    by_rank = [np.array(steps(shard)) for shard in on_ranks(dataset.shuffle(0, memory="200kB"), 4, 256, "drop")]
    for rows in by_rank:
        assert np.mean([len(set(labels[batch])) for batch in rows]) > 80  # Independent draws give 92.
    for eighth in np.array_split(np.concatenate(by_rank, axis=1), 8):
        shares = np.bincount(labels[eighth.ravel()], minlength=100) / eighth.size
        assert 0.005 < shares.min() <= shares.max() < 0.016
    for row in np.flatnonzero(labels == 99):
        rank, step, _ = np.nonzero(np.array(by_rank) == row)
        assert len(set(rank)) >= 3
        assert len(set(step * 8 // len(by_rank[0]))) >= 5
    loader = dataset.shuffle(0, memory="200kB").batch(1024).to_numpy()
    assert len(ids(loader)) == len(labels)
    assert loader.stats()["bytes_read"] < 1.5 * (tmp_path / "a.parquet").stat().st_size


def test_a_billion_rows_and_more_need_only_small_tables():
    rows = np.array([0, 10**11, 5, 10**9])
    quotas = Quotas(rows, quotas_for([0, 1, 1, 1], int(rows.sum())))
    draw = EpochDraw(quotas, 0, 1 << 45)
    assert draw.firsts_before(rows, slice(None)).sum() + quotas.repeats.sum() == rows.sum()
    classes, ranks = draw.repeats_at(np.arange(0, quotas.repeats.sum(), 10**7 + 1))
    assert np.mean(classes == 2) == pytest.approx(0.5, abs=0.03)
    assert (ranks < rows[classes]).all()
    assert len(pickle.dumps(draw)) < 1 << 20


def test_without_room_the_batches_are_the_same(tmp_path):
    def batches():
        return steps(xl.open(tmp_path).balance("label").shuffle(0, memory=2000).batch(50))

    written(tmp_path, label=np.arange(500) % 50 == 0)
    with mock.patch.object(mapped_cache, "reserve", side_effect=OSError), pytest.warns(match="XLOADER_SCRATCH"):
        expected = batches()
    assert batches() == expected


_ANOTHER_RANK = """
import sys, xloader as xl
from xloader.rows import rare_rows
rare_rows._write = lambda *_: sys.exit("It gathered its own.")
print(sum(int(b["id"].sum()) for b in xl.open(sys.argv[1]).balance("label").shuffle(0).batch(50)))
"""


def test_rare_rows_are_shared_but_never_left_on_disk(tmp_path, tmp_path_factory, monkeypatch):
    for variable in ("XLOADER_CACHE", "XLOADER_SCRATCH"):
        monkeypatch.setenv(variable, str(tmp_path))
    folder = tmp_path_factory.mktemp("data")
    rows = written(folder, label=np.arange(500) % 50 == 0, text=["private"] * 500)
    with mock.patch.object(rare_rows, "_write", wraps=rare_rows._write) as gathering:
        with mock.patch.dict("os.environ", XLOADER_SCRATCH_LIMIT="0"):
            expected = ids(rows.balance("label").shuffle(0).batch(50))
        assert not gathering.called
        assert ids(held := rows.balance("label").shuffle(0).batch(50)) == expected
        assert gathering.called
    assert not any(b"private" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    if sys.platform == "linux":
        assert int(subprocess.check_output([sys.executable, "-c", _ANOTHER_RANK, folder], timeout=120)) == sum(
            ids(held)
        )


def test_each_copy_has_its_own_crop_and_a_bad_row_is_named(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(image := io.BytesIO(), "png")
    codec, images = xl.Image(size=(8, 8), crop="random"), [image.getvalue()] * 20
    dataset = written(tmp_path, label=np.arange(20) == 7, image=images)
    (batch,) = dataset.balance("label").shuffle().decode(image=codec).batch(20)
    assert len({crop.tobytes() for crop in batch["image"][batch["label"]]}) == 10
    for bad in (7, 12):
        dataset = written(tmp_path, label=np.arange(20) == 7, image=[*images[:bad], b"no" * bad, *images[bad + 1 :]])
        for seed in range(3):
            with pytest.raises(xl.DataError, match=f"row {bad}, column 'image'"):
                list(dataset.balance("label").shuffle(seed).decode(image=codec).batch(5).repeat(2))


@pytest.mark.parametrize("column", [0, 1])
def test_damage_gives_stand_ins(tmp_path, column):
    written(tmp_path, 10, label=np.arange(40) % 10 == 0)
    damage_group(tmp_path / "a.parquet", 1, column)
    (batch,) = xl.open(tmp_path, max_errors=1).balance("label").shuffle().batch(40)
    assert batch["_valid"].all() == bool(column)
    assert not (batch["id"] // 10 == 1).any()
    assert np.array_equal(batch["label"], batch["id"] % 10 == 0)


def test_nulls_partitions_parts_and_mixes(tmp_path):
    for city, size in (("Oslo", 10), ("Rome", 110)):
        table = pa.table({"x": [None, math.nan] + [1.0] * (size - 2)})
        write_table(tmp_path / f"city={city}" / "a.parquet", table, "parquet")
    rows = xl.open(tmp_path)
    loader = rows.balance("x", {None: 1, np.nan: 2, 1: 0, 7: 0}).shuffle().batch(120).to_arrow()
    (batch,) = pickle.loads(pickle.dumps(rows.balance("x").shuffle())).batch(120).to_arrow()
    assert [each["x"].null_count for each in (batch, *loader)] == [40, 40]
    part = rows.random_split([0.5, 0.5])[0].filter(pc.field("x") == 1).shuffle().balance("city")
    mixed = xl.mix([part, rows.slice(0, 10)]).batch(part.num_rows * 2).take(4)
    cities = Counter(city for batch in mixed for city in batch["city"])
    assert cities["Rome"] == pytest.approx(cities.total() / 4, abs=4)
    assert not list(rows.slice(0, 0).balance("city").shuffle().batch(3))


@pytest.mark.parametrize("waste", [0, 1e9])
def test_a_dictionary_column_gets_its_ids(tmp_path, waste):
    names = np.where(np.arange(200) % 20, np.arange(200) % 2, 2)
    rows = written(tmp_path, 30, label=pa.array(names.astype(str)).dictionary_encode()).random_split([1], by="id")[0]
    vocabulary = xl.Vocabulary(rows.value_counts("label"))
    with mock.patch.object(rare_rows, "_TOLERATED_WASTE", waste):
        (batch,) = rows.balance("label").shuffle().decode(label=vocabulary).batch(200)
    assert np.array_equal(batch["label"], np.array([2, 1, 3])[names[batch["id"]]])


def test_all_frameworks_get_the_same_epochs(tmp_path):
    for framework in ("torch", "tensorflow", "jax"):
        pytest.importorskip(framework)
    dataset = written(tmp_path, label=np.arange(40) == 3).balance("label").shuffle().batch(8).map(dict)
    loaders = dataset.to_numpy(), dataset.to_torch(), dataset.to_tf(), dataset.to_jax()
    for _ in range(2):
        expected, *others = map(steps, loaders)
        assert others == [expected] * 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda rows: len(rows.balance("label").batch(2)), "needs a shuffle"),
        (lambda rows: rows.balance("label", [1, 2]), "a dict from value"),
        (lambda rows: rows.balance("label", {0: 0, 1: 0}), "not all 0"),
        (lambda rows: rows.balance("label", {0: 1}).num_rows, "lack 1"),
        (lambda rows: rows.balance("label", {0: 1, 1: 1, 2: 1}).num_rows, "give 2 a share"),
        (lambda rows: rows.balance("id").num_rows, "over 65,535"),
        (lambda rows: rows.balance("label").balance("id"), "already"),
        (lambda rows: rows.balance("label").random_split([1]), r"before \.balance"),
        (lambda rows: rows.balance("label").window(2), "cannot go with window"),
        (lambda rows: rows.window(2).balance("label"), "cannot go with window"),
        (
            lambda rows: rows.shuffle().batch(2).resume(rows.balance("label").shuffle().batch(2).state_after(1)),
            "the call of balance",
        ),
    ],
)
def test_refusals(tmp_path, call, message):
    with pytest.raises(xl.Error, match=message):
        call(written(tmp_path, label=np.arange(70_000) % 2))
