import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.decoding import decode

import xloader as xl
from xloader.codecs import Array, BadRowError
from xloader.errors import SchemaError


@pytest.mark.parametrize("dtype", ["uint8", "bool", "float16", "<f4", ">f8", ">i2", "uint64", "complex64"])
@pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
def test_reads_what_tobytes_wrote(dtype, shape):
    values = np.random.default_rng(0).integers(0, 3, (5, *shape)).astype(dtype)
    rows = [values[row : row + 1].tobytes() for row in range(5)]
    for kind in (pa.binary(), pa.large_binary(), pa.binary(len(rows[0]))):
        column = pa.array(rows, kind)
        np.testing.assert_array_equal(decode(Array(dtype, shape), column[2:])["x"], values[2:])
        assert decode(Array(dtype, shape), column[:0])["x"].shape == (0, *shape)


def test_a_list_of_frames_is_ragged():
    videos = pa.array([[b"\0\0"], [b"\1\2", b"\3\4"], None, [b"\5\6"]])
    assert decode(Array("uint8", 2), videos[1:])["x"].tolist() == [[[1, 2], [3, 4]], [], [[5, 6]]]


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.binary(max_size=9), max_size=4))
def test_an_open_first_dimension_reads_or_names_the_row(rows):
    column, codec = pa.array(rows, pa.binary()), Array("uint8", (-1, 2))
    odd = [row for row, data in enumerate(rows) if len(data) % 2]
    if odd:
        with pytest.raises(BadRowError, match="a multiple of 2") as caught:
            decode(codec, column)
        assert caught.value.row == odd[0]
    else:
        assert [row.tobytes() for row in decode(codec, column)["x"]] == rows


@pytest.mark.parametrize(
    ("column", "words"),
    [
        ([b"abcd", b"abc"], "has 3 bytes.*needs 4"),
        ([[b"abcd"] * 3, [b""]], "item 0.*0 bytes"),
        ([b"abcd", None], "null"),
    ],
)
def test_a_wrong_value_names_its_row(column, words):
    with pytest.raises(BadRowError, match=words) as caught:
        decode(Array("int16", 2), column)
    assert caught.value.row == 1


def test_a_null_is_filled_with_bytes_before_it_is_read(tmp_path):
    pq.write_table(pa.table({"x": [b"\1\2", None]}), tmp_path / "rows.parquet")
    rows = xl.open(tmp_path)
    (varying,) = rows.fill_nulls().decode(x=Array("uint8", -1)).batch(2)
    (fixed,) = rows.fill_nulls(x=bytes(2)).decode(x=Array("uint8", 2)).batch(2)
    assert (varying["x"].tolist(), fixed["x"].tolist()) == ([[1, 2], []], [[1, 2], [0, 0]])


def test_other_types_are_refused():
    with pytest.raises(SchemaError, match="'x' is int64"):
        decode(Array("uint8"), [1])
