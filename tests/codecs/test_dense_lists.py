import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.decoding import decode

from xloader.codecs import Array, BadRowError
from xloader.errors import SchemaError

VALUES = np.random.default_rng(0).normal(size=(5, 2, 3))
F8 = pa.float64()


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
@pytest.mark.parametrize(
    "column",
    [
        pa.array(VALUES.tolist()),
        pa.array(VALUES.reshape(5, 6).tolist(), pa.large_list(F8)),
        pa.array(VALUES.reshape(5, 6).tolist(), pa.list_(F8, 6)),
        pa.array(VALUES.tolist(), pa.list_(pa.list_(F8, 3))),
        pa.array(VALUES.tolist(), pa.list_(pa.list_(F8), 2)),
        pa.FixedShapeTensorArray.from_numpy_ndarray(VALUES),
    ],
)
def test_any_kind_of_list_gives_numpys_array(column, dtype):
    np.testing.assert_array_equal(decode(Array(dtype, (2, 3)), column[1:])["x"], VALUES[1:].astype(dtype))
    assert decode(Array(dtype, (None, 3)), column)["x"].tolist() == VALUES.astype(dtype).tolist()
    assert decode(Array(dtype, (2, 3)), column[:0])["x"].shape == (0, 2, 3)


def test_lists_around_the_arrays_stay():
    assert decode(Array("int8", 2), [[[1, 2]], None, [[3, 4], [5, 6]]])["x"].values.shape == (3, 2)
    windows = pa.array(VALUES.tolist(), pa.list_(pa.list_(F8), 2))
    np.testing.assert_array_equal(decode(Array("float64", 3), windows)["x"], VALUES)
    assert decode(Array("float64", -1), windows)["x"].tolist() == VALUES.tolist()


def test_a_scalar_is_a_list_of_one():
    assert decode(Array("int8", 1), [1, 2])["x"].tolist() == [[1], [2]]
    assert decode(Array("int8", -1), [1, None])["x"].tolist() == [[1], []]


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.lists(st.just(1), min_size=1, max_size=3), min_size=1, max_size=3), min_size=1, max_size=3))
def test_no_other_shape_passes(rows):
    wrong = [at for at, row in enumerate(rows) if list(map(len, row)) != [2, 2]]
    try:
        assert decode(Array("int8", (2, 2)), rows)["x"].tolist() == rows and not wrong
    except BadRowError as bad:
        assert bad.row in wrong


@pytest.mark.parametrize(
    ("dtype", "column", "words"),
    [
        ("float32", [[1.0, 2], [1], [1, 2, 3]], "has 1 items.*needs 2"),
        ("float32", [[1.0, 2], None], "empty or null"),
        ("float32", pa.array([[1.0, 2], None], pa.list_(F8, 2)), "null"),
        ("float32", [[np.inf, np.nan], [1, 1e39]], "item 1.*1e\\+39"),
        ("uint8", [[1, 2], [1, -1]], "holds -1"),
        ("uint64", [[1, 2], [1, -1]], "holds -1"),
        ("int64", [[1, 2], [1, 0.5]], "holds 0.5"),
        ("int64", [[1.0, 2], [1, 2.0**63]], "holds 9"),
        ("int64", [[1, 2], [1, np.nan]], "holds nan"),
        ("int64", [[1, 2], [1, None]], "null"),
        ("bool", [[1, 0], [1, 2]], "holds 2"),
    ],
)
def test_a_wrong_row_is_named(dtype, column, words):
    with pytest.raises(BadRowError, match=words) as caught:
        decode(Array(dtype, 2), column)
    assert caught.value.row == 1


def test_what_cannot_fit_is_refused_at_once():
    for codec, column, words in (
        (Array("float32"), [[1.0]], "needs a shape"),
        (Array("float32", 1, encoding="npy"), [[1.0]], "Leave it out"),
        (Array("float32", 1), [["a"]], "lists of numbers"),
    ):
        with pytest.raises(SchemaError, match=words):
            decode(codec, column)
