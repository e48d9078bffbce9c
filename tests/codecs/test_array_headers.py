"""Arrays that their writers saved with a header."""

import io
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.decoding import decode

from xloader.codecs import Array, BadRowError


def saved(save):
    def to_bytes(array):
        save(array, stored := io.BytesIO())
        return stored.getvalue()

    return to_bytes


def by_tensorflow(array):
    return pytest.importorskip("tensorflow").io.serialize_tensor(array).numpy()


def by_torch(array, file):
    torch = pytest.importorskip("torch")
    torch.save(torch.from_numpy(array), file)


def by_safetensors(array):
    return pytest.importorskip("safetensors.numpy").save({"wave": array})


WRITERS = {
    "numpy.save": saved(lambda array, file: np.save(file, array)),
    "numpy.savez": saved(lambda array, file: np.savez(file, array)),
    "tf.io.serialize_tensor": by_tensorflow,
    "torch.save": saved(by_torch),
    "pickle": pickle.dumps,
    "safetensors": by_safetensors,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_header_is_never_read_as_numbers(writer):
    for shape in ((), (0,), (1,), (200,), (300, 2, 3)):
        value = WRITERS[writer](np.ones(shape, np.float32))
        for codec in (Array("float32", (None,)), Array("uint8", (None,)), Array("float32", 1000)):
            with pytest.raises(BadRowError, match=f"written by {writer}, so it has a header") as caught:
                decode(codec, [bytes(4000), value])
            assert caught.value.row == 1


@settings(max_examples=100)
@given(st.sampled_from([b"", b"\x08\x01\x12", b"\x93NU", b"PK\x03", b"\x80\x04", bytes(8) + b"{"]), st.integers(0, 99))
def test_raw_bytes_that_only_start_like_a_header_are_read(start, size):
    value = start + np.random.default_rng(size).bytes(size)
    assert decode(Array("uint8", (None,)), [value])["x"].tolist() == [list(value)]
