"""Narrow columns that a window holds row by row, each in as few bytes as its values need."""

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from xloader._native.rows import ChunkedRows, Packer, copy, gather
from xloader.columns.buffers import import_batch
from xloader.engine.read.windows import hold
from xloader.utils.ranges import one_range

SCHEMA = pa.schema({"i8": "int8", "u16": "uint16", "i32": "int32", "f32": "float32", "u64": "uint64", "i64": "int64"})
EDGES = [edge + step for bits in (0, 7, 8, 15, 16, 31, 32, 62) for edge in (1 << bits, -1 << bits) for step in (-1, 0)]


def packed(batch, packer):
    return copy(SCHEMA.__arrow_c_schema__(), hold(batch), [one_range(0, len(batch))], packer)[0]


def batch_of(numbers):
    """Each column has the low bytes of `numbers`."""
    bits = [np.array(numbers, np.int64).astype(f"i{kind.byte_width}") for kind in SCHEMA.types]
    return pa.record_batch([pa.array(each).view(kind) for each, kind in zip(bits, SCHEMA.types, strict=True)], SCHEMA)


@given(st.lists(st.lists(st.sampled_from([*EDGES, -1 << 63]), min_size=1, max_size=3), min_size=1), st.booleans())
def test_every_bit_comes_back_from_copies_that_were_packed_differently(fragments, shares_packer):
    fragments, packer = [numbers * 30 for numbers in fragments], Packer()
    copies = [packed(batch_of(numbers), packer if shares_packer else Packer()) for numbers in fragments]
    numbers = np.concatenate(fragments)
    order = np.random.default_rng(0).permutation(len(numbers)).astype(np.uint32)
    found = import_batch(
        SCHEMA, gather(SCHEMA.__arrow_c_schema__(), [(ChunkedRows([c.capsule() for c in copies]), order)])
    )
    for column, expected in zip(found.columns, batch_of(numbers[order]).columns, strict=True):
        assert column.to_numpy().tobytes() == expected.to_numpy().tobytes()


def test_small_values_take_one_byte_each():
    assert packed(batch_of([-128, 127] * 5000), Packer()).nbytes < 10_000 * len(SCHEMA) + 500
