"""Memory that the native modules, Arrow and NumPy share without copying it."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from xloader._native import rows

MAX_DEPTH = 62  # Arrow's C interface takes 64 levels, of which the batch and the values are two.


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Like `np.empty`, but pooled, and aligned so that TensorFlow adopts it without a copy."""
    dtype = np.dtype(dtype)
    return np.ndarray(shape, dtype, rows.allocate(math.prod(shape) * dtype.itemsize))


def view(array: pa.Array, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The array's own memory, which may be written to only if it is nobody else's. It does not show nulls.

    Arrow's `to_numpy` imports pandas, which delays a first batch by 0.3 s.
    """
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(rows.writable(array.buffers()[1]), dtype, len(array), array.offset * dtype.itemsize)


def numbers(array: pa.Array) -> NDArray[Any]:
    return view(array, number_dtype(array.type))


def booleans(array: pa.Array) -> NDArray[np.bool_]:
    return view(array.cast(pa.uint8()), np.dtype(np.bool_))


def number_dtype(kind: pa.DataType) -> np.dtype[Any]:
    letter = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
    return np.dtype(f"{letter}{kind.byte_width}")


def used_bytes(data: pa.Array | pa.RecordBatch) -> int:
    """The part of its buffers that it shows. Older releases of pyarrow cannot tell for view types, so then all."""
    try:
        return data.nbytes
    except pa.ArrowTypeError:
        return data.get_total_buffer_size()


# The PyCapsule interface would export and import the schema each time too, which costs more than the arrays do.
def export(data: pa.RecordBatch | pa.Array) -> object:
    """An "arrow_array" capsule, as the native modules take it."""
    data._export_to_c(rows.address_of(capsule := rows.unfilled_array()))
    return capsule


def import_batch(schema: pa.Schema, capsule: object) -> pa.RecordBatch:
    """Adopts a batch that a native module built in the layout of `schema`."""
    return pa.RecordBatch._import_from_c(rows.address_of(capsule), schema)
