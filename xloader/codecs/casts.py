"""Copies numbers into another type. A float may be rounded, and no other value may change."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from xloader.columns import bfloat16
from xloader.columns.converters import UnfitValueError


def copy_checked(values: NDArray[Any], out: NDArray[Any]) -> None:
    """Raises `UnfitValueError` for the first row with a value that `out` cannot hold."""
    if bfloat16.is_bfloat16(values.dtype):
        values = bfloat16.to_float32(values)
    if np.can_cast(values.dtype, out.dtype):
        out[...] = values
        return
    if values.dtype.kind == "c" and out.dtype.kind != "c":
        raise UnfitValueError(0, f"it holds {values.dtype}, which {out.dtype} cannot. Give Array that dtype.")
    if out.dtype.kind in "fc":
        try:
            with np.errstate(over="raise", under="ignore", invalid="ignore"):
                out[...] = values
            return
        except FloatingPointError:
            with np.errstate(all="ignore"):
                is_unfit = np.isfinite(values) & ~np.isfinite(values.astype(out.dtype))
    else:
        with np.errstate(invalid="ignore"):
            out[...] = values
        is_unfit = out != values
        if values.dtype.kind == "f" and out.dtype.kind != "b":  # The largest integer may compare equal to the next.
            is_unfit |= values.astype(np.float64) >= float(np.iinfo(out.dtype).max + 1)
    if is_unfit.any():
        place = np.unravel_index(is_unfit.argmax(), is_unfit.shape)
        raise UnfitValueError(
            int(place[0]), f"it holds {values[place]}, which {out.dtype} cannot. Give Array the dtype {values.dtype}."
        )
