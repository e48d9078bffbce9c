"""`Hash` and `Vocabulary` against Keras's own layers, and their arguments."""

import pickle

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import xloader as xl

INT64 = st.integers(-(2**63), 2**63 - 1)
WIDEST = 2**63 - 1


def ids(codec, column):
    field = pa.field("x", column.type)
    assert codec.outputs(field)["x"].dtype == np.int64
    return codec.decode(field, column, np.empty(len(column), np.uint64))["x"].tolist()


def by_keras(layer, values, dtype=tf.string):
    return keras.ops.convert_to_numpy(layer(tf.constant(values, dtype))).tolist()


def test_bytes_of_every_length_hash_as_in_keras():
    rng = np.random.default_rng(0)
    values = [rng.bytes(size) for size in [*range(330), 4096, 100_001] for _ in range(8)]
    assert ids(xl.Hash(WIDEST), pa.array(values)) == by_keras(keras.layers.Hashing(WIDEST), values)


@settings(max_examples=40)
@given(
    st.lists(st.none() | st.text(max_size=90), min_size=1),
    st.integers(1, WIDEST),
    st.sampled_from([pa.string(), pa.large_string(), pa.binary(), pa.large_binary(), pa.string_view()]),
)
def test_text_hashes_as_in_keras(values, buckets, kind):
    expected = by_keras(keras.layers.Hashing(buckets), [value or "" for value in values])
    assert ids(xl.Hash(buckets), pa.array(["cut", *values], kind)[1:]) == expected


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"])
def test_integers_hash_as_in_keras(dtype):
    limits = np.iinfo(dtype)
    values = np.random.default_rng(0).integers(limits.min, limits.max, 64, dtype) >> np.arange(64, dtype=dtype)
    values = np.append(values, np.array([limits.min, limits.max], dtype))
    assert ids(xl.Hash(WIDEST), pa.array(values)) == by_keras(keras.layers.Hashing(WIDEST), values, dtype)


@settings(max_examples=20)
@given(st.lists(st.text(), min_size=1, unique=True), st.lists(st.text()))
def test_text_is_looked_up_as_in_keras(known, others):
    values = [*others, *known[::-1]]
    expected = by_keras(keras.layers.StringLookup(vocabulary=tf.constant(known)), values)
    for kind in (pa.string(), pa.large_binary()):
        assert ids(xl.Vocabulary(known), pa.array([*values, None], kind)) == [*expected, 0]


@settings(max_examples=20)
@given(st.lists(INT64.filter(lambda value: value != -1), min_size=1, unique=True), st.lists(INT64))
def test_integers_are_looked_up_as_in_keras(known, others):
    values = [*others, *known[::-1]]
    expected = by_keras(keras.layers.IntegerLookup(vocabulary=known), values, tf.int64)
    assert ids(xl.Vocabulary(known), pa.array([*values, None])) == [*expected, 0]


def test_a_null_is_neither_empty_text_nor_zero_and_signs_count():
    assert ids(xl.Vocabulary([""]), pa.array(["", None])) == [1, 0]
    assert ids(xl.Vocabulary([0, -1]), pa.array([0, None, 2**64 - 1], pa.uint64())) == [1, 0, 0]
    assert ids(xl.Vocabulary([2**64 - 1]), pa.array([2**64 - 1], pa.uint64())) == [1]
    assert ids(xl.Hash(1000), pa.array([None, 0])) == ids(xl.Hash(1000), pa.array(["", "0"]))


@pytest.mark.parametrize(
    "values",
    [
        {"b": 9, "a": 4},
        {"b": 9, "a": 4}.keys(),
        (b"b", b"a"),
        np.array(["b", "a"]),
        np.array(["b", "a"], object),
        np.array([b"b", b"a"]),
        pa.array(["c", "b", "a"])[1:],
        pa.array(["b", "a"]).dictionary_encode(),
        pa.chunked_array([["b"], ["a"]]),
    ],
)
def test_values_come_in_many_forms_and_pickle(values):
    codec = pickle.loads(pickle.dumps(xl.Vocabulary(values)))
    assert codec == xl.Vocabulary(values)
    assert ids(codec, pa.array(["a", "b", "c"])) == [2, 1, 0]


def test_a_large_vocabulary_has_a_short_repr_and_its_own_copy():
    values = np.arange(100_000) * 7
    codec = xl.Vocabulary(values)
    column = pa.array(values.copy())
    values[:] = 0
    assert repr(codec) == "Vocabulary([0, 7, 14, and 99,997 more])"
    assert ids(pickle.loads(pickle.dumps(codec)), column) == list(range(1, 100_001))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["a", "b", "a"], "'a' twice, the second time at index 2"),
        (np.array([3, 3]), "3 twice"),
        (["a", None], "None at index 1"),
        (pa.array([1, None]), "None at index 1"),
        (["a", 1], "not int and str"),
        (["a", b"b"], "not bytes and str"),
        ([1, True], "not bool and int"),
        ([1.0], "not float"),
        (np.array([1.0]), "not float"),
        (pa.array([1.0]), "not double"),
        ([2**64], "do not fit"),
        ([], "no values"),
        ({"a", "b"}, "sorted"),
        ("abc", "flat list"),
        (np.ones((2, 2), int), "flat list"),
    ],
)
def test_bad_values_are_refused(values, message):
    with pytest.raises(xl.UsageError, match=message):
        xl.Vocabulary(values)


@pytest.mark.parametrize("buckets", [0, -1, 2.0, True, 2**63])
def test_bad_buckets_are_refused(buckets):
    with pytest.raises(xl.UsageError, match="buckets"):
        xl.Hash(buckets)


@pytest.mark.parametrize(
    ("codec", "kind", "message"),
    [
        (xl.Hash(5), pa.list_(pa.float32()), "pa.int64"),
        (xl.Hash(5), pa.bool_(), "text, bytes or integers"),
        (xl.Hash(5), pa.map_(pa.string(), pa.string()), "text, bytes or integers"),
        (xl.Vocabulary(["1"]), pa.int64(), "values as integers"),
        (xl.Vocabulary([1]), pa.binary(), "values as text"),
    ],
)
def test_a_column_of_another_type_is_refused(codec, kind, message):
    with pytest.raises(xl.SchemaError, match=message):
        codec.outputs(pa.field("x", kind))
