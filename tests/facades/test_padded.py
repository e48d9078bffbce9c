"""Padded columns that go straight from the window into a batch, several steps at a time."""

import time

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from support.numbered import ids, write_table

import xloader as xl
from xloader.engine.stages import fused

FACADES = ["to_numpy", "to_torch", "to_tf"]


def assert_padded_by_hand(batches, rows, pad, dtype):
    seen = []
    for batch in batches:
        numbers = np.asarray(batch["id"]).tolist()
        kept = [(rows[number] or [])[: pad.length] for number in numbers]
        width = pad.length or max(map(len, kept))
        blanks = [[pad.value] * (width - len(row)) for row in kept]
        expected = [blank + row if pad.side == "left" else row + blank for row, blank in zip(kept, blanks, strict=True)]
        assert np.asarray(batch["x"]).dtype == dtype
        assert np.asarray(batch["x"]).tolist() == expected
        assert np.asarray(batch["n"]).tolist() == list(map(len, kept))
        seen += numbers
    assert sorted(seen) == list(range(len(rows)))


def opened(folder, rows, kind):
    table = pa.table({"id": range(len(rows)), "x": pa.array(rows, kind)})
    return xl.open(write_table(folder / "a.parquet", table, "parquet", 7)).shuffle(memory=2000)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    rows=st.lists(st.lists(st.integers(0, 100), max_size=9), min_size=1, max_size=60),
    null=st.none() | st.integers(0, 59),
    lists=st.sampled_from([pa.list_, pa.large_list]),
    dtype=st.sampled_from(["int8", "uint16", "int32", "int64", "float32", "float64"]),
    length=st.none() | st.integers(1, 12),
    side=st.sampled_from(["left", "right"]),
    size=st.integers(1, 9),
    facade=st.sampled_from(FACADES),
)
def test_batches_match_padding_by_hand(tmp_path_factory, rows, null, lists, dtype, length, side, size, facade):
    rows = [None if number == null else row for number, row in enumerate(rows)]
    pad = xl.Pad(length, 101, side=side, truncate=bool(length), lengths="n")
    dataset = opened(tmp_path_factory.mktemp("data"), rows, lists(pa.from_numpy_dtype(dtype))).decode(x=pad)
    assert_padded_by_hand(getattr(dataset.batch(size), facade)(), rows, pad, dtype)


@pytest.mark.parametrize("facade", FACADES)
def test_one_very_long_row_does_not_widen_the_steps_beside_it(tmp_path, monkeypatch, facade):
    made, gather = [], fused.native.gather_padded
    monkeypatch.setattr(fused.native, "gather_padded", lambda *given: made.append(gather(*given)) or made[-1])
    rows, pad = [[number] * (5000 if number == 7 else 1) for number in range(400)], xl.Pad(lengths="n")
    dataset = opened(tmp_path, rows, pa.list_(pa.int64())).decode(x=pad).batch(2)
    assert_padded_by_hand(getattr(dataset, facade)(), rows, pad, np.int64)
    assert 0 < max(slots.nbytes for slots, *_ in filter(None, made)) <= 4 * 2 * 5000 * 8


def test_a_row_that_is_too_long_is_named(tmp_path):
    rows = [[0] * (9 if number == 30 else 2) for number in range(50)]
    with pytest.raises(xl.DataError, match="row group 4, row 2, column 'x': the row has 9 items"):
        list(opened(tmp_path, rows, pa.list_(pa.int64())).decode(x=xl.Pad(4)).batch(4))


def test_tensorflow_knows_what_is_static_and_splits_off_labels(tmp_path):
    dataset = opened(tmp_path, [[1] * (number % 5) for number in range(40)], pa.list_(pa.int32())).decode(x=xl.Pad())
    batches = dataset.batch(4).to_tf(label="id")
    assert batches.element_spec[0]["x"].shape.as_list() == [4, None]
    assert all((features["x"].numpy().sum(axis=1) == labels.numpy() % 5).all() for features, labels in batches)


def test_a_peek_through_tensorflow_uses_up_no_epoch(tmp_path):
    rows = [[number] * (1 + number % 5) for number in range(64)]
    dataset = opened(tmp_path, rows, pa.list_(pa.int64())).decode(x=xl.Pad()).batch(32)
    batches = dataset.to_tf()
    next(peek := iter(batches))
    time.sleep(0.5)  # Time for tf.data to read ahead, if it does.
    del peek
    assert ids(batches) == ids(dataset)


@pytest.mark.parametrize("facade", FACADES)
def test_synthetic_repeats_the_first_padded_batch(tmp_path, facade):
    rows = [[number] * (1 + number % 5) for number in range(64)]
    dataset = opened(tmp_path, rows, pa.list_(pa.int32())).decode(x=xl.Pad()).batch(4)
    first = next(iter(dataset))["x"].tolist()
    assert [np.asarray(batch["x"]).tolist() for batch in getattr(dataset.synthetic(), facade)()] == [first] * 16


def test_lists_that_only_a_fill_gives_a_type(tmp_path):
    dataset = opened(tmp_path, [[None], []], pa.list_(pa.null())).fill_nulls(x="a").decode(x=xl.Pad(value="x"))
    assert sorted(next(iter(dataset.batch(2)))["x"].tolist()) == [["a"], ["x"]]


def test_a_width_that_only_the_last_row_changes_is_not_static_after_a_map(tmp_path):
    dataset = opened(tmp_path, [[1] * 3] * 63 + [[1] * 4], pa.list_(pa.int64())).decode(x=xl.Pad())
    batches = dataset.map(lambda batch: {"mask": batch["x"] > 0, "two": batch["x"][:, :2]}).batch(4).to_tf()
    assert [spec.shape[1] for spec in batches.element_spec.values()] == [None, 2]
    assert {batch["mask"].shape[1] for batch in batches} == {3, 4}


def test_the_tuner_is_off_but_its_settings_work_and_it_can_be_turned_on(tmp_path):
    dataset = opened(tmp_path, [[1] * (number % 5) for number in range(40)], pa.list_(pa.int32())).decode(x=xl.Pad())
    options = tf.data.Options()
    options.autotune.enabled = True
    for batches, is_tuned in (
        (dataset.batch(4).to_tf(), False),
        (dataset.batch(4).to_tf().with_options(options), True),
    ):
        assert batches.options().autotune.enabled is is_tuned
        assert ids(batches.map(lambda batch: batch, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)) == ids(
            dataset.batch(4)
        )


@pytest.mark.parametrize("length", [None, 2, 5])
def test_lists_of_a_fixed_size_are_padded_in_the_gather(tmp_path, monkeypatch, length):
    monkeypatch.setattr(xl.Pad, "decode", None)
    rows, pad = np.arange(90).reshape(30, 3).tolist(), xl.Pad(length, 7, truncate=bool(length), lengths="n")
    assert_padded_by_hand(opened(tmp_path, rows, pa.list_(pa.int32(), 3)).decode(x=pad).batch(4), rows, pad, np.int32)
