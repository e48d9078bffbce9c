"""Turns a stored column into one value for each row, of the type that Petastorm's codecs give."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader.columns.nested import is_any_list
from xloader.errors import BadRowError
from xloader.layouts.tensor_codecs import StoredArray
from xloader.petastorm._batch_columns import check_exact
from xloader.petastorm._images import ImageRowDecoder
from xloader.petastorm.codecs import CompressedImageCodec, CompressedNdarrayCodec, NdarrayCodec
from xloader.petastorm.unischema import UnischemaField

RowDecoder = Callable[[pa.Array], list[Any]]

_MAX_KNOWN_HEADERS = 1024


def row_decoder_for(field: UnischemaField) -> RowDecoder:
    """The function from a field's column to its rows' values. It raises `BadRowError` for a bad one."""
    decode: RowDecoder
    if isinstance(field.codec, CompressedImageCodec):
        decode = ImageRowDecoder(field).to_rows
    elif isinstance(field.codec, NdarrayCodec):
        decode = _ArrayRowDecoder("npy", np.dtype(field.numpy_dtype), field.shape).to_rows
    elif isinstance(field.codec, CompressedNdarrayCodec):
        decode = _ArrayRowDecoder("npz", np.dtype(field.numpy_dtype), field.shape).to_rows
    else:
        decode = partial(_plain_values, field)
    return partial(_around_nulls, decode)


def _around_nulls(decode: RowDecoder, column: pa.Array) -> list[Any]:
    # Petastorm reads through pandas, where a null float is NaN.
    if not column.null_count or pa.types.is_floating(column.type):
        return decode(column)
    present = np.flatnonzero(column.is_valid()).tolist()
    try:
        values = dict(zip(present, decode(column.drop_null()) if present else (), strict=True))
    except BadRowError as error:
        raise BadRowError(present[error.row], error.problem) from None
    return list(map(values.get, range(len(column))))


def _plain_values(field: UnischemaField, column: pa.Array) -> list[Any]:
    kind = column.type
    if is_any_list(kind):
        return [_row_as_array(row, cell.values) for row, cell in enumerate(column)]
    if pa.types.is_timestamp(kind):
        return list(column.to_numpy().astype("datetime64[us]"))
    if pa.types.is_primitive(kind):
        return list(column.to_numpy(zero_copy_only=False))
    return list(map(field.numpy_dtype, column.to_pylist()))


def _row_as_array(row: int, values: pa.Array) -> NDArray[Any]:
    try:
        check_exact(values)
    except BadRowError as error:
        raise BadRowError(row, error.problem) from None
    return _list_as_array(values)


def _list_as_array(values: pa.Array) -> NDArray[Any]:
    if is_any_list(values.type):
        return np.array([_list_as_array(cell.values) for cell in values])
    return values.to_numpy(zero_copy_only=False, writable=True)


class _ArrayRowDecoder(StoredArray):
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
