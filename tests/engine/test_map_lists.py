"""Lists and a tokenizer's output from a map: their values, and one form in every batch and facade."""

from itertools import compress

import numpy as np
import pytest
import tensorflow as tf
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.commands import write_table
from support.tokenizer import tiny_tokenizer
from support.versions import skip_without_trainer

import xloader as xl
from xloader.columns.batches import spec_of
from xloader.columns.user_values import from_user

# In batches of two: uneven, uneven, equally long, all empty, and a single row.
TEXTS = ["a b", "c", "b", "a b c", "a a", "b b", "", "", "c a"]
IDS = [[2, 3], [4], [3], [2, 3, 4], [2, 2], [3, 3], [], [], [4, 2]]


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    return xl.open(write_table(tmp_path_factory.mktemp("texts") / "a.parquet", {"text": TEXTS, "id": range(9)}))


@pytest.fixture(scope="module")
def tokenizer():
    return tiny_tokenizer()


def listed(value):
    if isinstance(value, list):
        return [listed(row) for row in value]
    if isinstance(value, torch.Tensor) and value.is_nested:
        return [row.tolist() for row in value.unbind()]
    return value.tolist() if hasattr(value, "tolist") else value


def as_text(value):
    return [as_text(item) for item in value] if isinstance(value, list) else getattr(value, "decode", lambda: value)()


def check_every_facade(dataset, name, expected):
    batches = [batch[name] for batch in dataset]
    assert [row for batch in batches for row in batch.tolist()] == expected
    assert isinstance(batches[0], xl.Ragged)
    assert len({spec_of(batch) for batch in batches}) == 1
    arrow = [batch[name] for batch in dataset.to_arrow()]
    assert ([row for batch in arrow for row in batch.to_pylist()], len({one.type for one in arrow})) == (expected, 1)
    tensors = [batch[name] for batch in dataset.to_torch()]
    assert [row for batch in tensors for row in listed(batch)] == expected
    assert len({(one.is_nested, one.dtype) if torch.is_tensor(one) else list for one in tensors}) == 1
    assert [as_text(row) for batch in dataset.to_tf() for row in batch[name].to_list()] == expected


@pytest.mark.parametrize("tensors", [None, "np"])
@pytest.mark.parametrize("merged", [False, True])
def test_a_tokenizers_unpadded_output_is_ragged_in_every_batch(texts, tokenizer, tensors, merged):
    def tokenize(batch):
        tokens = tokenizer(list(batch["text"]), return_tensors=tensors)
        return batch | tokens if merged else tokens

    check_every_facade(texts.batch(2).map(tokenize), "input_ids", IDS)
    assert ("id" in next(iter(texts.batch(2).map(tokenize)))) == merged


@pytest.mark.parametrize("tensors", [None, "np", "pt"])
def test_a_tokenizers_padded_output_is_dense_if_it_is_tensors(texts, tokenizer, tensors):
    if tensors == "pt":
        skip_without_trainer()
    options = {"padding": "max_length", "max_length": 3, "return_tensors": tensors}
    dataset = texts.batch(2).map(lambda batch: batch | tokenizer(list(batch["text"]), **options))
    padded = [row + [0] * (3 - len(row)) for row in IDS]
    assert [row for batch in dataset for row in batch["input_ids"].tolist()] == padded
    assert {type(batch["input_ids"]) for batch in dataset} == {np.ndarray if tensors else xl.Ragged}
    if not tensors:
        spec = dict.fromkeys(["input_ids", "attention_mask"], tf.TensorSpec([None, 3], tf.int64))
        dense = dataset.map(lambda batch: {name: batch[name] for name in spec}).to_tf(spec=spec)
        assert [row for batch in dense for row in batch["input_ids"].numpy().tolist()] == padded


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (str.split, str.split),
        (lambda text: [[word] * 2 for word in text.split()], None),
        (lambda text: [[[0.5], []] for _ in text.split()], None),
        (lambda text: np.ones(len(text), "float32"), lambda text: [1.0] * len(text)),
        (lambda text: torch.ones(len(text), dtype=torch.int32), lambda text: [1] * len(text)),
        (lambda text: [tf.range(2) for _ in text], lambda text: [[0, 1]] * len(text)),
        (lambda text: np.ones((len(text), 2), "uint8"), lambda text: [[1, 1]] * len(text)),
    ],
)
def test_rows_of_any_kind_keep_one_form(texts, make, expected):
    dataset = texts.batch(2).map(lambda batch: {"x": [make(text) for text in batch["text"]]})
    check_every_facade(dataset, "x", list(map(expected or make, TEXTS)))


def test_to_tf_looks_past_first_batches_that_are_empty(texts):
    dataset = texts.batch(1).map(lambda batch: {"x": [[["z"]] * int(row == 8) for row in batch["id"]]})
    assert [row for batch in dataset.to_tf() for row in batch["x"].to_list()] == [[]] * 8 + [[[b"z"]]]


def test_images_of_one_shape_are_stacked_and_a_later_change_is_refused(texts):
    (batch,) = texts.batch(9).map(lambda batch: {"x": [np.ones((2, 3)) for _ in batch["id"]]})
    assert batch["x"].shape == (9, 2, 3)
    growing = texts.batch(2).map(lambda batch: {"x": [np.ones((1 + (row == 7), 3)) for row in batch["id"]]})
    with pytest.raises(xl.SchemaError, match="'x' as an array in one batch"):
        list(growing)


def test_stand_ins_are_followed_through_a_tokenizer(texts, tokenizer):
    dataset = texts.batch(4, remainder="pad").map(lambda batch: tokenizer(list(batch["text"])))
    assert [row for batch in dataset for row in compress(batch["input_ids"].tolist(), batch["_valid"])] == IDS


@given(st.data(), st.sampled_from([st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False), st.binary()]))
def test_nested_lists_keep_their_values(data, values):
    for _ in range(data.draw(st.integers(2, 4))):
        values = st.lists(values, max_size=3)
    rows = data.draw(values)
    assert from_user({"x": rows}, "map")["x"].tolist() == rows


@pytest.mark.parametrize(
    ("rows", "words"),
    [([[1], [None]], "None in row 1"), ([[1], ["a"]], "one type"), ([[{"a": 1}]], "not dict"), ([[2**64]], "one type")],
)
def test_what_no_tensor_holds_is_refused_by_name(rows, words):
    with pytest.raises(xl.SchemaError, match=f"'x' from map.*{words}"):
        from_user({"x": rows}, "map")


def test_a_list_of_vectors_is_stacked(tmp_path):
    rows = xl.write({"id": [1, 2]}, tmp_path / "rows").batch(2)
    (batch,) = rows.map(lambda batch: {"x": [np.full(3, row) for row in batch["id"]]})
    assert (batch["x"] * 2).tolist() == [[2, 2, 2], [4, 4, 4]]


@pytest.mark.parametrize("form", [list, lambda items: np.array(items, object), lambda items: [np.array(items, object)]])
@pytest.mark.parametrize(("other", "problem"), [(None, "has None"), (1, "has int among"), (np.nan, "has float among")])
def test_what_is_no_text_is_refused_wherever_it_stands_among_text(form, other, problem):
    for items in (["a", other], [other, "a"]):
        with pytest.raises(xl.SchemaError, match=f"'t' from map {problem}"):
            from_user({"t": form(items)}, "map")


def test_a_reversed_batch_of_one_row_reaches_torch():
    batches = xl.open({"id": np.arange(3)}).batch(2).map(lambda batch: {"id": batch["id"][::-1]})
    assert [batch["id"].tolist() for batch in batches.to_torch()] == [[1, 0], [2]]


def test_a_column_that_was_passed_on_is_checked_again_once_it_is_replaced():
    def late(batch):
        return batch | {"id": [[1], [2, 3]]} if batch["id"][0] == 150 else batch

    with pytest.raises(xl.SchemaError, match="rows of varying length"):
        list(xl.open({"id": np.arange(200)}).batch(2).map(late))


def test_text_that_is_passed_on_is_checked_in_every_batch():
    def late(batch):
        batch["text"][batch["id"] == 150] = None
        return batch

    with pytest.raises(xl.SchemaError, match="has None"):
        list(xl.open({"id": np.arange(200), "text": ["a"] * 200}).batch(2).map(late))
