"""Applies a codec for single values to a column of lists of them, at any depth."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader.columns.nested import is_any_list, list_parts
from xloader.columns.values import DenseSpec, Ragged, RaggedSpec
from xloader.errors import BadRowError
from xloader.formats.arrow_types import storage, storage_type


def innermost_type(kind: pa.DataType) -> pa.DataType:
    """What is left of a type inside all its lists and extensions."""
    kind = storage_type(kind)
    return innermost_type(kind.field(0).type) if is_any_list(kind) else kind


def spec_in_lists(kind: pa.DataType, item: DenseSpec | RaggedSpec) -> DenseSpec | RaggedSpec:
    """The spec of a column of type `kind` whose innermost items decode to `item`."""
    kind = storage_type(kind)
    return RaggedSpec(spec_in_lists(kind.value_type, item)) if is_any_list(kind) else item


def decode_in_lists(
    column: pa.Array, keys: NDArray[np.uint64], decode: Callable[[pa.Array, NDArray[np.uint64]], list[Any]]
) -> list[Any]:
    """Calls `decode` on the innermost items, each with its row's key, and puts each result back into the lists."""
    column = storage(column)
    if not is_any_list(column.type):
        return decode(column, keys)
    if pa.types.is_fixed_size_list(column.type):
        column = column.cast(pa.large_list(column.type.value_field))
    items, offsets = list_parts(column)
    with rows_of_items(offsets):
        results = decode_in_lists(items, np.repeat(keys, np.diff(offsets)), decode)
    return [Ragged(result, offsets.copy()) for result in results]


@contextmanager
def rows_of_items(offsets: NDArray[np.int64]) -> Iterator[None]:
    """Makes an error about an item one about the row whose list holds it."""
    try:
        yield
    except BadRowError as error:
        row = int(offsets.searchsorted(error.row, "right")) - 1
        raise type(error)(row, f"in item {error.row - offsets[row]} of its list, {error.problem}") from None


def stored_shape(spec: DenseSpec | RaggedSpec) -> tuple[int | None, ...]:
    """The shape of a row, with `None` for each ragged dimension."""
    return (None, *stored_shape(spec.values)) if isinstance(spec, RaggedSpec) else spec.shape


def as_lists(rows: NDArray[Any] | Ragged) -> Ragged:
    """Each row as a list along its first dimension. A scalar is a list of one."""
    if isinstance(rows, Ragged):
        return rows
    length = rows.shape[1] if rows.ndim > 1 else 1
    return Ragged(rows.reshape(len(rows) * length, *rows.shape[2:]), np.arange(len(rows) + 1, dtype=np.int64) * length)
