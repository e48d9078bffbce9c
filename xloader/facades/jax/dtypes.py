"""Gives each column a type that JAX holds, or refuses it. JAX itself would wrap large integers without a word."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xloader.columns import buffers
from xloader.columns.values import DenseSpec, Ragged, RaggedSpec
from xloader.errors import SchemaError

_NARROWER = {
    np.dtype(wide): np.dtype(narrow) for wide, narrow in (("i8", "i4"), ("u8", "u4"), ("f8", "f4"), ("c16", "c8"))
}
_EXACT_IN_FLOAT32, _EXACT_IN_FLOAT64 = 2**24, 2**53
_X64 = 'Turn on 64-bit types with jax.config.update("jax_enable_x64", True)'


def map_columns(function: Callable[[str, Any], Any], tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Applies `function` to the name and the value of each column, or of each field of a struct."""
    return {
        name: map_columns(function, value, f"{prefix}{name}.")
        if isinstance(value, dict)
        else function(f"{prefix}{name}", value)
        for name, value in tree.items()
    }


def check_dense(name: str, column: NDArray[Any] | Ragged | DenseSpec | RaggedSpec) -> None:
    """Refuses a column, or the spec of one, that a jitted function could not take."""
    if isinstance(column, Ragged | RaggedSpec):
        raise SchemaError(
            f"Column {name!r} has rows of varying length, which a jax.Array cannot hold. Give it xl.Pad(length) in "
            "decode(), return an array from a map, or leave it out with columns=."
        )
    if column.dtype.kind in "OSUT":
        raise SchemaError(
            f"Column {name!r} holds text or bytes, which a jax.Array cannot hold. Give it a codec in decode(), such as "
            "xl.Vocabulary, xl.Hash or xl.Image, turn it into numbers in a map, or leave it out with columns=."
        )


def to_jax_dtype(name: str, column: Any, x64: bool) -> NDArray[Any]:
    """The column itself if JAX has its type, and otherwise an aligned copy in 32 bits."""
    check_dense(name, column)
    values = column.view(np.int64) if column.dtype.kind in "mM" else column
    dtype = None if x64 else _NARROWER.get(values.dtype)
    if dtype is None:
        return values
    narrow = buffers.empty(values.shape, dtype)
    with np.errstate(over="ignore", under="ignore"):
        np.copyto(narrow, values, casting="unsafe")
    lost = narrow != values if dtype.kind in "iu" else _lost_floats(values, narrow)
    if lost.any():
        raise SchemaError(
            f"Column {name!r} holds {column[lost].flat[0]}, which does not fit the {dtype} that JAX makes of "
            f"{column.dtype}. {_X64}, {_remedy(column.dtype)}, or leave it out with columns=."
        )
    return narrow


def _lost_floats(wide: NDArray[Any], narrow: NDArray[Any]) -> Any:
    """Floats may be rounded, unless they overflow or are all whole: pandas stores ids with nulls as floats."""
    large = np.abs(wide) > _EXACT_IN_FLOAT32
    if not large.any():
        return large
    finite = wide[np.isfinite(wide)]
    if np.all((finite == np.round(finite)) & (np.abs(finite) <= _EXACT_IN_FLOAT64)):
        return large & (narrow != wide)
    return np.isinf(narrow) & np.isfinite(wide)


def _remedy(dtype: np.dtype[Any]) -> str:
    if dtype.kind in "mM":
        return "count in a coarser unit or from a later start in a map"
    if dtype.kind in "iu":
        return "make it smaller with xl.Hash, xl.Vocabulary or a map"
    return "scale it or round it to 32 bits in a map"
