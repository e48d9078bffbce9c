"""Turns a framework's batch back into Arrow, so that it can be compared with another's."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from xloader.columns import batches
from xloader.columns.values import Ragged
from xloader.formats.casts import common_type, convert
from xloader.utils.ranges import bounds_of


def from_torch(batch: Mapping[str, Any]) -> pa.RecordBatch:
    return pa.record_batch({name: _column(value, _from_torch) for name, value in batch.items()})


def from_tensorflow(batch: Mapping[str, Any]) -> pa.RecordBatch:
    return pa.record_batch({name: _column(value, _from_tensorflow) for name, value in batch.items()})


def _column(value: Any, read: Callable[[Any], pa.Array]) -> pa.Array:
    if isinstance(value, Mapping):
        return pa.StructArray.from_arrays([_column(part, read) for part in value.values()], list(value))
    return read(value)


def _from_torch(value: Any) -> pa.Array:
    """Text, and whatever is ragged twice over, comes as a list with an item for each row."""
    if not isinstance(value, list):
        is_jagged = value.is_nested
        return batches.to_arrow(Ragged(value.values().numpy(), value.offsets().numpy()) if is_jagged else value.numpy())
    if not value or isinstance(value[0], str | bytes):
        return pa.array(value)
    rows = [_from_torch(row) for row in value]
    kind = functools.reduce(common_type, (row.type for row in rows))
    items = pa.concat_arrays([convert(row, kind) for row in rows])
    return pa.LargeListArray.from_arrays(bounds_of(np.array([len(row) for row in rows])), items)


def _from_tensorflow(value: Any) -> pa.Array:
    if hasattr(value, "row_splits"):
        return pa.LargeListArray.from_arrays(value.row_splits.numpy(), _from_tensorflow(value.values))
    return batches.to_arrow(value.numpy())
