import io
import pickle

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.decoding import decode

from xloader.codecs import Array, BadRowError


def by_numpy(array):
    np.save(stored := io.BytesIO(), array)
    return stored.getvalue()


def by_tensorflow(array):
    return pytest.importorskip("tensorflow").io.serialize_tensor(array).numpy()


WRITERS = {"npy": by_numpy, "tensor": by_tensorflow}


@pytest.mark.parametrize("encoding", WRITERS)
@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8", "c16"])
def test_reads_what_the_writer_wrote(encoding, dtype):
    for shape in ((), (1,), (200, 3)):
        values = np.random.default_rng(0).integers(0, 100, (4, *shape)).astype(dtype)
        column, codec = pa.array(map(WRITERS[encoding], values)), Array(dtype, shape, encoding=encoding)
        np.testing.assert_array_equal(decode(codec, column[1:])["x"], values[1:])
        assert decode(codec, column[:0])["x"].shape == (0, *shape)
    rows = [values[0, :length] for length in (2, 0, 150, 2)]
    stored, codec = list(map(WRITERS[encoding], rows)), Array(dtype, (None, 3), encoding=encoding)
    assert decode(codec, stored)["x"].tolist() == [row.tolist() for row in rows]
    assert decode(codec, [stored[:1] * 2, []])["x"].tolist() == [[rows[0].tolist()] * 2, []]


def test_values_of_one_size_may_differ_in_order_and_type():
    values = np.arange(24, dtype="f4").reshape(2, 3, 4)
    rows = [values, np.asfortranarray(values), np.asfortranarray(values + 1), values.astype(">f4"), values.astype("i4")]
    np.testing.assert_array_equal(decode(Array("f4", (2, 3, 4), encoding="npy"), list(map(by_numpy, rows)))["x"], rows)


def test_a_bfloat16_tensor_is_widened():
    tf = pytest.importorskip("tensorflow")
    stored = by_tensorflow(tf.constant([1.5, -(2.0**100)], tf.bfloat16))
    assert decode(Array("float32", 2, encoding="tensor"), [stored] * 2)["x"].tolist() == [[1.5, -(2.0**100)]] * 2


def npy_claiming(shape):
    np.lib.format.write_array_header_1_0(out := io.BytesIO(), {"descr": "<i2", "fortran_order": False, "shape": shape})
    return out.getvalue() + bytes(4)


@pytest.mark.parametrize(
    ("encoding", "make", "words"),
    [
        ("npy", lambda: by_numpy(np.array([print, 1], object)), "pickled objects"),
        ("npy", lambda: pickle.dumps(np.ones(2)), "written by pickle"),
        ("npy", lambda: by_tensorflow([1, 2]), "encoding='tensor'"),
        ("npy", lambda: by_numpy(np.ones((2, 1), "i2")), r"shape is \(2, 1\)"),
        ("npy", lambda: by_numpy(np.array([1, 1 << 15])), "holds 32768"),
        ("npy", lambda: by_numpy(np.array([1j, 1])), "complex128"),
        ("npy", lambda: npy_claiming((10**15,)), "4 bytes of values"),
        ("npy", lambda: b"\x93NUMPY\2\0\xff\xff\xff\x7f{", "header claims"),
        ("npy", lambda: b"", "does not start"),
        ("tensor", lambda: by_numpy(np.ones(2, "i2")), "encoding='npy'"),
        ("tensor", lambda: by_tensorflow(["a", "b"]), "holds text"),
        ("tensor", lambda: by_tensorflow([1, 2])[:-1], "its size"),
        ("tensor", lambda: b"\x08\x05\x12\x0b\x12\x09\x08" + b"\xff" * 7 + b"\x7f\x22\x02ab", "2 bytes of values"),
        ("tensor", lambda: pytest.importorskip("tensorflow").make_tensor_proto([7]).SerializeToString(), "one by one"),
    ],
)
def test_a_wrong_value_names_its_row(encoding, make, words):
    good, codec = WRITERS[encoding](np.ones(2, "i2")), Array("int16", -1, encoding=encoding)
    for column, row in (([good, make()], 1), ([make()] * 2, 0)):
        with pytest.raises(BadRowError, match=words) as caught:
            decode(codec, column)
        assert caught.value.row == row


@pytest.mark.parametrize("encoding", WRITERS)
def test_raw_names_the_encoding(encoding):
    with pytest.raises(BadRowError, match=f"Pass encoding='{encoding}'"):
        decode(Array("float64", 2), [WRITERS[encoding](np.ones(2))])


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.sampled_from(list(WRITERS)), st.integers(0, 80), st.integers(0, 255))
def test_a_changed_byte_harms_only_its_own_row(encoding, place, byte):
    good = WRITERS[encoding](np.ones((3, 2), "f4"))
    (changed := bytearray(good))[place % len(good)] = byte
    try:
        decoded = decode(Array("float32", (None, 2), encoding=encoding), [good, bytes(changed), good])["x"]
    except BadRowError as bad:
        assert bad.row == 1
    else:
        assert decoded[0].tolist() == decoded[2].tolist() == [[1, 1]] * 3
