"""A user's arrays, tensors and lists, as NumPy values or as Arrow arrays.

A list of lists is ragged even if they are equally long: otherwise its form would depend on which rows share a batch.
"""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader._native.rows import holds_only_text
from xloader.columns import bfloat16
from xloader.columns.batches import to_arrow
from xloader.columns.converters import converter_for
from xloader.columns.values import Batch, Ragged
from xloader.errors import BadRowError, Error, SchemaError, printable

_LISTS = (list, tuple, range)
_UNFIT = (pa.ArrowException, OverflowError, TypeError, ValueError)

Detach = Callable[[NDArray[Any]], NDArray[Any]]


def _as_it_is(array: NDArray[Any]) -> NDArray[Any]:
    return array


def as_batch(result: object, producer: str) -> Batch:
    if not isinstance(result, Mapping):
        raise SchemaError(f"{producer} must return a dict of arrays, not {type(result).__name__}.")
    return result.copy() if type(result) is dict else dict(result.items())


def from_user(result: object, producer: str, detach: Detach = _as_it_is) -> Batch:
    """What a user's function returned, as values that every facade can take.

    Its arrays and tensors pass through `detach` before they are read. Of a list of rows, only the first passes.
    """
    batch = as_batch(result, producer)
    for name, value in batch.items():
        if type(value) is np.ndarray and is_ready(value):
            batch[name] = detach(value)
            continue
        label = f"{name!r} from {producer}"
        try:
            batch[name] = _value(value, label, detach)
        except _UNFIT as error:
            raise _unfit(label, error) from None
        _refuse_none(batch[name], label)
    return batch


def is_ready(array: NDArray[Any]) -> bool:
    if not array.flags.carray or _runs_backwards(array):
        return False
    return holds_only_text(array) if array.dtype.kind == "O" else array.dtype.kind in "biuf" and array.dtype.isnative


def _runs_backwards(array: NDArray[Any]) -> bool:
    """NumPy calls a reversed array of one row contiguous, but torch refuses it."""
    return min(array.strides, default=0) < 0


def _refuse_none(value: Any, label: str) -> None:
    """`_value` leaves `None` among text, for `arrow_from_user` to keep as a null."""
    if isinstance(value, Ragged):
        _refuse_none(value.values, label)
    elif isinstance(value, np.ndarray) and value.dtype == object and None in value.ravel().tolist():
        raise SchemaError(f"Column {label} has None, which a tensor cannot hold. Put a value in its place.")


def arrow_from_user(value: Any, label: str) -> pa.Array:
    """A column as Arrow, which keeps the nulls, dates and dicts of a list. It may share the memory of `value`."""
    try:
        return _arrow(value, label)
    except _UNFIT as error:
        raise _unfit(label, error) from None


def _unfit(label: str, error: Exception) -> Exception:
    if isinstance(error, Error):
        return error
    return SchemaError(
        f"Column {label} is no array ({printable(str(error)[:200])}). Give all its rows one depth, and values of one "
        "type that NumPy and Arrow have, such as int64, float32 or text."
    )


def _arrow(value: Any, label: str) -> pa.Array:
    if isinstance(value, pa.Array):
        return value
    if hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__"):
        return pa.chunked_array(value).combine_chunks()
    if isinstance(value, Mapping):
        return pa.StructArray.from_arrays([_arrow(child, label) for child in value.values()], list(value))
    if isinstance(value, np.ma.MaskedArray):
        return to_arrow(value.copy())
    if isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1:
        value = value.tolist()
    if not isinstance(value, _LISTS):
        if not _has_rows(value):
            raise SchemaError(
                f"Column {label} is a single {type(value).__name__}, but a batch has a value for each of its rows. "
                "Put it in a list, or leave it out."
            )
        return to_arrow(_value(value, label))
    if not _holds_arrays(value):
        array = pa.array(value)
        return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    is_null = np.array([row is None for row in value])
    rows = [row for row in value if row is not None]
    present = to_arrow(_from_rows(rows, label, least_ndim=2) if _has_rows(rows[0]) else _value(rows, label))
    return present.take(pa.array(np.cumsum(~is_null) - 1, mask=is_null)) if is_null.any() else present


def _value(value: Any, label: str, detach: Detach = _as_it_is) -> Any:
    if isinstance(value, Mapping):
        return from_user(value, label, detach)
    value = _from_framework(value)
    if isinstance(value, Ragged):
        values = _value(value.values, label, detach)
        offsets = np.require(detach(np.asarray(value.offsets)), np.int64, ["C", "W"])
        if (
            offsets.ndim != 1
            or not len(offsets)
            or offsets[0]
            or offsets[-1] != len(values)
            or (offsets[1:] < offsets[:-1]).any()
        ):
            raise SchemaError(f"The offsets of {label} must rise from 0 to the number of its values, {len(values)}.")
        return Ragged(values, offsets)
    if isinstance(value, np.ndarray) and value.dtype == object and value.size and not _starts_with_text(value.flat):
        value = detach(value).tolist()
    is_list = isinstance(value, _LISTS) and len(value) > 0
    if is_list and _has_rows(next((row for row in value if row is not None), None)):
        return _from_rows(value, label, detach=detach) if _holds_arrays(value) else _from_lists(value, label)
    if is_list and _is_array(value[0]):  # Tensors of one number, which NumPy cannot always take from a list.
        value = [_value(item, label) for item in value]
    # NumPy's own text types would cut trailing zero bytes.
    array = np.asarray(value, object if is_list and _is_text(value[0]) else None)
    array = array if is_list else detach(array)
    if array.dtype.kind in "UST":  # From a list, NumPy has spelled out the numbers among the text.
        array = np.array(value, object) if is_list else array.astype(object)
    if array.dtype == object and array.size:
        _check_text(array, label)
    array = array.copy() if _runs_backwards(array) else array
    return np.require(array, None if array.dtype.isnative else array.dtype.newbyteorder("="), ["C", "W"])


def _check_text(objects: Any, label: str) -> None:
    types = set(map(type, objects.ravel().tolist()))
    others = {kind for kind in types if not issubclass(kind, str | bytes)}
    if others == types:
        strange = next((item for item in objects.flat if not isinstance(item, int | float)), objects.flat[0])
        remedy = " Put a value in the place of each None." * (strange is None)
        raise SchemaError(f"Column {label} must hold numbers or text, not {type(strange).__name__}.{remedy}")
    if names := sorted(kind.__name__ for kind in others - {type(None)}):
        raise SchemaError(f"Column {label} has {names[0]} among its text. Give all its values one type.")


def _from_framework(value: Any) -> Any:
    """A ragged tensor as a `Ragged`, and a torch tensor as an array. No framework is imported."""
    if hasattr(value, "row_splits"):
        return Ragged(value.values, value.row_splits)
    if hasattr(value, "backing_device") and not value.ndim:  # TensorFlow's `__array__` fails on one bfloat16.
        return value.numpy()
    if not hasattr(value, "is_nested"):
        return value
    value = value.detach().cpu()
    return _joined(list(map(_from_torch, value.unbind()))) if value.is_nested else _from_torch(value)


def _from_torch(tensor: Any) -> Any:
    torch = sys.modules["torch"]
    if tensor.dtype != torch.bfloat16:
        return np.asarray(tensor)
    return tensor.view(torch.int16).numpy().view(bfloat16.numpy_dtype())


def _from_lists(rows: Sequence[Any], label: str) -> Any:
    """Lists of Python's own values, which Arrow converts in one native call."""
    array = pa.array(rows)
    kind = _with_integers_for_nulls(array.type, label)
    try:
        return converter_for(pa.field(label, kind)).convert(array.cast(kind))
    except BadRowError as bad:
        raise SchemaError(
            f"Column {label} has None in row {bad.row}, which a tensor cannot hold. Put a value in its place."
        ) from None


def _with_integers_for_nulls(kind: pa.DataType, label: str) -> pa.DataType:
    """Lists that are all empty have no item type. Most lists hold ids."""
    if pa.types.is_struct(kind):
        raise SchemaError(f"Column {label} must hold numbers or text, not dict. Return a dict of lists instead.")
    if pa.types.is_list(kind):
        return pa.list_(_with_integers_for_nulls(kind.value_type, label))
    return pa.int64() if pa.types.is_null(kind) else kind


def _from_rows(rows: Sequence[Any], label: str, least_ndim: int = 1, detach: Detach = _as_it_is) -> Any:
    """Rows that are or hold arrays. Arrays of one shape, and of `least_ndim` or more, are stacked."""
    rows = [
        [] if row is None else row if isinstance(row, _LISTS) else _value(row, label, _as_it_is if index else detach)
        for index, row in enumerate(rows)
    ]
    if not all(isinstance(row, np.ndarray) for row in rows):
        return Ragged(_value(list(chain.from_iterable(rows)), label, detach), _offsets(rows))
    return np.stack(rows) if rows[0].ndim >= least_ndim and len({row.shape for row in rows}) == 1 else _joined(rows)


def _joined(rows: Sequence[Any]) -> Ragged:
    # NumPy calls an empty list floats, whatever it would have held.
    return Ragged(np.concatenate([row for row in rows if len(row)] or rows[:1]), _offsets(rows))


def _offsets(rows: Sequence[Any]) -> Any:
    return np.cumsum([0, *map(len, rows)], dtype=np.int64)


def _is_text(value: Any) -> bool:
    return isinstance(value, str | bytes)


def _starts_with_text(items: Iterable[Any]) -> bool:
    return _is_text(next((item for item in items if item is not None), None))


def _is_array(value: Any) -> bool:
    return isinstance(value, Ragged) or (hasattr(value, "shape") and not isinstance(value, np.generic))


def _has_rows(value: Any) -> bool:
    return isinstance(value, _LISTS) or (_is_array(value) and getattr(value, "ndim", 1) != 0)


def _holds_arrays(rows: Sequence[Any]) -> bool:
    """Whether the first value in these lists, at any depth, is an array, a tensor or a bfloat16, which Arrow lacks."""
    first = _first_value(rows)
    return _is_array(first) or (isinstance(first, np.generic) and bfloat16.is_bfloat16(first.dtype))


def _first_value(value: Any) -> Any:
    if not isinstance(value, _LISTS):
        return value
    return next((found for found in map(_first_value, value) if found is not None), None)
