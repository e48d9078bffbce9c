"""Makes arrays of a given shape out of lists of numbers. A `None` at the start of a shape is a length that varies."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xloader.codecs.casts import copy_checked
from xloader.codecs.lists import as_lists, rows_of_items, stored_shape
from xloader.columns import buffers
from xloader.columns.converters import UnfitValueError
from xloader.columns.values import DenseSpec, Ragged, RaggedSpec

Shape = tuple[int | None, ...]


def dense_spec(stored: DenseSpec | RaggedSpec, item: DenseSpec | RaggedSpec) -> DenseSpec | RaggedSpec:
    """The spec of `to_dense`, where `item` is that of one array. Lists around such arrays stay as they are."""
    outer = stored_shape(stored)[: -len(stored_shape(item))]
    for size in reversed(outer):
        is_dense = size is not None and isinstance(item, DenseSpec)
        item = DenseSpec(item.dtype, (size, *item.shape)) if is_dense else RaggedSpec(item)  # type: ignore[union-attr]
    return item


def to_dense(value: NDArray[Any] | Ragged, stored: Shape, shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any] | Ragged:
    """Gives rows of the shape `stored` the `shape`. The innermost lists may hold several of its dimensions, flat."""
    lists, is_innermost = as_lists(value), len(stored) <= 1
    size, tail = (stored[0], shape) if len(stored) > len(shape) else (shape[0], shape[1:])
    step = math.prod(filter(None, tail)) if is_innermost else 1
    _check_lengths(lists.lengths, size, step)
    with rows_of_items(lists.offsets):
        items: Any = lists.values
        if is_innermost:
            items = _as_type(items, dtype).reshape(len(items) // step, *filter(None, tail))
        else:
            items = to_dense(items, stored[1:], tail, dtype)
    if size is None or isinstance(items, Ragged):
        return Ragged(items, lists.offsets // step)
    return items.reshape(len(lists), size, *items.shape[1:])


def _check_lengths(lengths: NDArray[np.int64], size: int | None, step: int) -> None:
    is_wrong = lengths % step != 0 if size is None else lengths != size * step
    if is_wrong.any():
        row = int(is_wrong.argmax())
        found = f"has {lengths[row]:,} items" if lengths[row] else "is empty or null"
        needed = f"a multiple of {step:,}" if size is None else f"{size * step:,}"
        raise UnfitValueError(
            row,
            f"the list {found}, but Array's shape needs {needed}. "
            "Correct the shape, filter such rows out, or pad them with xl.Pad.",
        )


def _as_type(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A gathered column is aligned already, so it needs no copy unless its type changes."""
    if values.dtype == dtype and not values.ctypes.data % 64:
        return values
    out = buffers.empty(values.shape, dtype)
    if len(values):
        copy_checked(values, out)
    return out
