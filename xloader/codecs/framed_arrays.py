"""Reads binary values that each hold an array behind a header, which gives its type and shape."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xloader.codecs import npy, tensor_proto
from xloader.codecs.array_headers import first_with_header
from xloader.codecs.casts import copy_checked
from xloader.columns import buffers
from xloader.columns.values import Ragged
from xloader.errors import BadRowError, printable
from xloader.utils.ranges import bounds_of

HEADER_READERS: dict[str, Callable[[memoryview], tuple[int, tuple[int, ...], str, np.dtype[Any]]]] = {
    "npy": npy.read_header,
    "tensor": tensor_proto.read_header,
}


def read_framed(
    data: NDArray[np.uint8], offsets: NDArray[np.int64], encoding: str, dtype: np.dtype[Any], shape: tuple[Any, ...]
) -> NDArray[Any] | Ragged:
    """The arrays that `offsets` bound. Memory is sought only for values that are there, whatever a header claims."""
    runs, row = [], 0
    try:
        for row, stop in _runs(data, offsets, encoding):
            runs.append(_view(data[offsets[row] : offsets[stop]].reshape(stop - row, -1), encoding, shape))
    except npy.DECODE_ERRORS as error:
        saved = first_with_header(data, offsets[row : row + 2])
        if saved and saved.encoding != encoding:
            raise BadRowError(row, f"the value was written by {saved.writer}. {saved.remedy}") from None
        problem = printable(str(error)[:300].rstrip("."))
        raise BadRowError(row, f"Array cannot read the value with encoding={encoding!r}: {problem}.") from None
    varies = None in shape
    lengths = [run.shape[1] if varies else 1 for run in runs]
    bounds = bounds_of(np.repeat(np.array(lengths, np.int64), [len(run) for run in runs]))
    out, row = buffers.empty((int(bounds[-1]), *shape[varies:]), dtype), 0
    for run in runs:
        try:
            copy_checked(run, out[bounds[row] : bounds[row + len(run)]].reshape(run.shape))
        except BadRowError as bad:
            raise type(bad)(row + bad.row, bad.problem) from None
        row += len(run)
    return Ragged(out, bounds) if varies else out


def _runs(data: NDArray[np.uint8], offsets: NDArray[np.int64], encoding: str) -> list[tuple[int, int]]:
    """Ranges of rows with one header. Nearly every batch of a fixed shape is one such range, and is copied at once."""
    rows, sizes = len(offsets) - 1, np.diff(offsets)
    if rows > 1 and (sizes == sizes[0]).all():
        values = data[offsets[0] : offsets[-1]].reshape(rows, int(sizes[0]))
        try:
            headers = values[:, : HEADER_READERS[encoding](values[0].data)[0]]
        except npy.DECODE_ERRORS:
            return [(0, 1)]  # Reading that row reports it.
        changes = np.flatnonzero((headers[1:] != headers[:-1]).any(axis=1)) + 1
        return list(pairwise([0, *changes.tolist(), rows]))
    return list(pairwise(range(rows + 1)))


def _view(values: NDArray[np.uint8], encoding: str, wanted: tuple[int | None, ...]) -> NDArray[Any]:
    """`[rows, *shape]` in the stored type, over values that share a header."""
    start, shape, order, dtype = HEADER_READERS[encoding](values[0].data)
    if shape != wanted and not (None in wanted and shape and shape[1:] == wanted[1:]):
        raise ValueError(f"its shape is {shape}, but Array's is {wanted}")
    if (size := values.shape[1] - start) != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"it has {max(size, 0):,} bytes of values, which do not make a {dtype} array of {shape}")
    flat = values[:, start:] != 0 if dtype.kind == "b" else values[:, start:].view(dtype)
    if order == "C":
        return flat.reshape(len(values), *shape)
    return flat.reshape(len(values), *shape[::-1]).transpose(0, *range(len(shape), 0, -1))
