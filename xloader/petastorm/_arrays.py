"""Encodes an array as `.npy` or `.npz`, and decodes a column of those, each into an array of its own."""

import io
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader.errors import SchemaError
from xloader.layouts.tensor_codecs import StoredArray
from xloader.petastorm.unischema import UnischemaField
from xloader.utils.properties import cached_property

_MAX_KNOWN_HEADERS = 1024


def check_array(field: UnischemaField, value: object) -> None:
    """Raises unless `value` is an array of the field's type and shape."""
    declared = np.dtype(field.numpy_dtype)
    if not isinstance(value, np.ndarray) or isinstance(value, np.ma.MaskedArray):
        raise SchemaError(f"Field {field.name!r} takes a plain NumPy array, not {type(value).__name__}.")
    if value.dtype.kind != declared.kind or (declared.kind not in "SUM" and value.dtype.name != declared.name):
        raise SchemaError(
            f"Field {field.name!r} is declared as {declared.name}, but got {value.dtype.name}. Convert it with astype."
        )
    shape = field.shape or ()
    if value.ndim != len(shape) or any(b and a != b for a, b in zip(value.shape, shape, strict=True)):
        raise SchemaError(
            f"Field {field.name!r} is declared with the shape {field.shape}, but got {value.shape}. "
            "Declare a dimension that varies as None."
        )


def encode_array(field: UnischemaField, value: NDArray[Any], compressed: bool) -> bytes:
    check_array(field, value)
    if value.dtype.hasobject:
        raise SchemaError(
            f"Field {field.name!r} is an array of objects, which no reader would unpickle. Store numbers or text."
        )
    file = io.BytesIO()
    if compressed:
        np.savez_compressed(file, arr=value)  # Petastorm looks it up by this name.
    else:
        np.save(file, value)
    return file.getvalue()


class ArrayRowDecoder(StoredArray):
    """A decoder of `.npy` or `.npz` values, each into an array of its own."""

    def to_rows(self, column: pa.Array) -> list[NDArray[Any]]:
        """Not through a `Ragged`, which forgets the dimensions inside an empty one."""
        if self.container == "npy" and self.dtype.kind in "iufc":
            with suppress(ValueError, TypeError):  # The plain way below says which row is at fault.
                return list(self._by_known_headers(column))
        return list(map(np.ndarray.copy, self._arrays(column)))

    def _by_known_headers(self, column: pa.Array) -> Iterator[NDArray[Any]]:
        """A value with the length and header of an earlier one needs no parsing and no checks."""
        known = self._known
        for data in column.to_numpy(zero_copy_only=False):
            form = known.get(len(data))
            if form and data.startswith(form[0]):
                header, shape, dtype, strides = form
                yield np.ndarray(shape, dtype, data, len(header), strides).copy()
                continue
            cell = self._array(data, None)
            if len(known) >= _MAX_KNOWN_HEADERS:
                known.clear()
            known[len(data)] = data[: len(data) - cell.nbytes], cell.shape, cell.dtype, cell.strides
            yield cell.copy()

    @cached_property
    def _known(self) -> dict[int, tuple[bytes, tuple[int, ...], np.dtype[Any], tuple[int, ...]]]:
        return {}
