"""Splits, joins and measures NumPy batches, and turns their values back into Arrow."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from operator import length_hint
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader._native.rows import next_batch
from xloader.columns import bfloat16, buffers
from xloader.columns.values import Batch, DenseSpec, Ragged, RaggedSpec, Spec, Value, leaves, map_leaves

_SAMPLED_OBJECTS = 128
_OBJECT_BYTES = 56


@dataclass(frozen=True, eq=False)
class PaddedSteps:
    """A padded column of several steps, each of its own width. A step lies at the start of its row of `slots`."""

    slots: NDArray[Any]
    rows: int
    widths: Sequence[int]

    def split(self) -> Iterator[NDArray[Any]]:
        pairs = zip(self.slots, self.widths, strict=True)
        return (slot[: self.rows * width].reshape(self.rows, width) for slot, width in pairs)


@dataclass(frozen=True, eq=False)
class Stepwise:
    """A column of several steps, with a value for each. If they are the steps of a `whole` column, it is given too."""

    values: Sequence[Any]
    whole: "NDArray[Any] | PaddedSteps | None" = None


def split(batch: Batch, count: int) -> list[Batch]:
    """Cuts `count` batches of equal length out of one, as views."""
    return list(each_step(batch, count))


def each_step(batch: Batch, count: int) -> Iterator[Batch]:
    """As `split`. An array's views are made only when their step is taken, which keeps them in the cache."""
    if count == 1:
        return iter([batch])
    return zip_steps({name: split_value(value, count) for name, value in batch.items()}, count)


def zip_steps(columns: dict[str, Iterable[Any]], count: int) -> Iterator[dict[str, Any]]:
    """A dict for each of `count` steps, from columns that have a value for each."""
    return map(next_batch, repeat({name: iter(values) for name, values in columns.items()}, count))


def split_value(value: "Value | PaddedSteps | Stepwise", count: int) -> Iterable[Any]:
    if isinstance(value, Stepwise):
        return value.values
    if isinstance(value, PaddedSteps):
        return value.split()
    if isinstance(value, dict):
        return split(value, count)
    rows = len(value) // count
    if isinstance(value, Ragged):
        return [value[index * rows : (index + 1) * rows] for index in range(count)]
    return value.reshape(count, rows, *value.shape[1:])


def row_count(batch: Batch) -> int | None:
    """The length that all columns share, if they do."""
    lengths = {len(leaf) if isinstance(leaf, Ragged) or leaf.ndim else None for leaf in leaves(batch)}
    return lengths.pop() if len(lengths) == 1 else None


def join(parts: Sequence[Any], order: NDArray[np.int64] | None = None) -> Any:
    """The rows of values of one form, one after another, or else those at `order` among them."""
    first = parts[0]
    if isinstance(first, dict):
        return {name: join([part[name] for part in parts], order) for name in first}
    if not isinstance(first, Ragged):
        rows = sum(map(len, parts)) if order is None else len(order)
        whole = buffers.empty((rows, *first.shape[1:]), first.dtype) if first.dtype != object else None
        if order is None:
            return np.concatenate(parts, out=whole)
        return np.take(np.concatenate(parts), order, axis=0, out=whole, mode="clip")
    lengths = np.concatenate([part.lengths for part in parts])
    starts = np.cumsum(lengths) - lengths
    if order is not None:
        starts, lengths = starts[order], lengths[order]
    offsets = np.concatenate([np.zeros(1, np.int64), np.cumsum(lengths)])
    items = None if order is None else np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)
    return Ragged(join([part.values for part in parts], items), offsets)


def spec_of(value: Value) -> Spec:
    def describe(leaf: NDArray[Any] | Ragged) -> DenseSpec | RaggedSpec:
        return RaggedSpec(describe(leaf.values)) if isinstance(leaf, Ragged) else DenseSpec(leaf.dtype, leaf.shape[1:])

    return map_leaves(describe, value)


def to_arrow(value: Value) -> pa.Array:
    if isinstance(value, dict):
        return pa.StructArray.from_arrays([to_arrow(child) for child in value.values()], list(value))
    if isinstance(value, Ragged):
        return pa.LargeListArray.from_arrays(value.offsets, to_arrow(value.values))
    if bfloat16.is_bfloat16(value.dtype):
        value = bfloat16.to_float32(value)
    array = pa.array(value.reshape(-1), pa.string() if value.dtype == object and not value.size else None)
    for axis in range(value.ndim - 1, 0, -1):
        kind, rows = pa.list_(array.type, value.shape[axis]), int(np.prod(value.shape[:axis]))
        array = pa.Array.from_buffers(kind, rows, [None], children=[array])
    return array


def size_of(value: Any) -> int:
    """The bytes of a batch or a column. Those of many Python strings are worked out from a sample."""
    if isinstance(value, np.ndarray):
        if not value.dtype.hasobject or not value.size:
            return value.nbytes
        sample = value.reshape(-1)[:: -(-value.size // _SAMPLED_OBJECTS)]
        lengths = sum(map(length_hint, sample.tolist()))
        return lengths * value.size // len(sample) + _OBJECT_BYTES * value.size
    if isinstance(value, dict):
        return sum(map(size_of, value.values()))
    if isinstance(value, Ragged):
        return size_of(value.values) + value.offsets.nbytes
    if isinstance(value, Stepwise):
        return sum(map(size_of, value.values)) if value.whole is None else size_of(value.whole)
    return value.slots.nbytes if isinstance(value, PaddedSteps) else value.get_total_buffer_size()
