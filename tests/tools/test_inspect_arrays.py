"""The type in the `xl.Array` that `xloader inspect` proposes for lists of float64."""

import pyarrow as pa
import pytest

import xloader as xl
from xloader.tools.inspect.arrays import array_codec


@pytest.mark.parametrize(
    ("row", "dtype"), [([2.0**24 + 1, None], "float64"), ([2.0**24 + 1, 0.5], "float32"), ([0.0, 1.0], "float32")]
)
def test_large_whole_numbers_are_not_rounded(row, dtype):
    column = pa.array([row] * 2)
    assert array_codec(pa.field("x", column.type), column) == xl.Array(dtype, 2)
