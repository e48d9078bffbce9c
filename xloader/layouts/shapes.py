"""Gives flat values the shapes that a writer declared. A `None` in a shape is a dimension that varies."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader.columns.nested import list_parts
from xloader.formats.casts import keeping_nulls
from xloader.limits import limits
from xloader.utils.ranges import bounds_of

Shape: TypeAlias = tuple[int | None, ...]


def parse_shape(sizes: Sequence[Any]) -> Shape:
    """From metadata, where a size may be text, and an unknown one -1 or null. Raises `ValueError`."""
    shape = tuple(None if size is None or int(size) == -1 else int(size) for size in sizes)
    known = [size for size in shape if size is not None]
    if len(shape) > limits.nesting or min(known, default=0) < 0 or math.prod(filter(None, known)) >= 1 << 31:
        raise ValueError(f"{list(sizes)[:8]} is no shape that an array can have")
    return shape


def shaped_type(item: pa.DataType, shape: Shape) -> pa.DataType:
    for size in reversed(shape):
        item = pa.list_(item, -1 if size is None else size)
    return item


def levels(shapes: NDArray[np.int64]) -> Iterator[NDArray[np.int64]]:
    """From each row's shape, the offsets of each level of lists, innermost first."""
    for axis in reversed(range(shapes.shape[1])):
        yield bounds_of(np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1)))


def reshape(lists: pa.Array, shape: Shape) -> pa.Array:
    """Nests flat lists, in row-major order. One dimension at most may vary."""

    def reshape_valid(lists: pa.Array) -> pa.Array:
        values, offsets = list_parts(lists)
        counts, known = np.diff(offsets), math.prod(size for size in shape if size is not None)
        unknown = counts // max(1, known) if None in shape else np.ones_like(counts)
        if len(wrong := counts[counts != unknown * known]):
            raise ValueError(f"it has {wrong[0]:,} values, which cannot make the declared shape {shape}")
        for axis in reversed(range(len(shape))):
            outer = math.prod(size for size in shape[:axis] if size is not None)
            if (size := shape[axis]) is None:
                values = pa.LargeListArray.from_arrays(bounds_of(np.repeat(unknown, outer)), values)
            else:
                count = outer * (int(unknown.sum()) if None in shape[:axis] else len(lists))
                values = pa.Array.from_buffers(pa.list_(values.type, size), count, [None], children=[values])
        return values

    return keeping_nulls(reshape_valid, lists)
