"""bfloat16, which neither NumPy nor Arrow has. The optional package `ml_dtypes` gives NumPy one."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Carries the values to torch where `ml_dtypes` is missing. Unlike uint16, NumPy refuses to compute with it.
BITS = np.dtype([("bfloat16", "V2")])


@cache
def numpy_dtype() -> np.dtype[Any]:
    try:
        import ml_dtypes
    except ImportError:
        return BITS
    return np.dtype(ml_dtypes.bfloat16)


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "V" and (dtype.name == "bfloat16" or dtype == BITS)


def to_float32(values: NDArray[Any]) -> NDArray[np.float32]:
    """The same numbers: a bfloat16 is the upper half of a float32."""
    bits = values.view(np.uint16).astype(np.uint32)
    bits <<= np.uint32(16)
    return bits.view(np.float32)
