"""The codec for arrays stored as their raw bytes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from xloader.codecs import arguments
from xloader.codecs.array_headers import first_with_header
from xloader.codecs.base import Codec
from xloader.codecs.lists import decode_in_lists, innermost_type, spec_in_lists
from xloader.columns import buffers
from xloader.columns.strings import is_binary, split_bytes
from xloader.columns.values import DenseSpec, Ragged, RaggedSpec, Spec, Value
from xloader.errors import BadRowError, SchemaError


@dataclass(frozen=True, init=False)
class Array(Codec):
    """A codec that reads each binary value as the bytes of an array in C order, as `ndarray.tobytes()` writes them.

    | Column | Codec | Result |
    |---|---|---|
    | Binary | `xl.Array("float32", (2, 3))` | `[rows, 2, 3]` |
    | Binary of varying size | `xl.Array("float32", (None, 3))` | A `Ragged` of `[n, 3]` |
    | List of binary, such as a video's frames | `xl.Array("uint8", 1024)` | A `Ragged` of `[frames, 1024]` |

    A value of the wrong size is an error, and so is a null. `fill_nulls()` makes a null empty, which suits only a
    varying size. For a fixed size give a whole value, as in `fill_nulls(embedding=bytes(16))`.

    A value from `numpy.save`, `numpy.savez`, `tf.io.serialize_tensor`, `torch.save`, `pickle` or safetensors has a
    header, and is an error that names its writer. Parse such a column in a `map`.

    Args:
        dtype: A NumPy type of numbers or booleans. A big-endian one, such as `">i2"`, is converted.
        shape: The shape of one value. If it starts with `None` or -1, that dimension follows from each value's size,
            and the result is a `Ragged`.
    """

    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]

    def __init__(self, dtype: DTypeLike, shape: int | Sequence[int | None] = ()) -> None:
        arguments.set_frozen(self, "dtype", dtype)
        arguments.set_frozen(self, "shape", shape)
        try:
            parsed = None if dtype is None else np.dtype(dtype)
        except (TypeError, ValueError):
            parsed = None
        if parsed is None or parsed.kind not in "biufc":
            raise arguments.bad_argument(self, "dtype", 'a NumPy number type, such as "float32"')
        sizes = list(shape) if isinstance(shape, Sequence) else [shape]
        varies = bool(sizes) and sizes[0] in (None, -1)
        fixed: list[Any] = sizes[varies:]
        if not all(arguments.is_positive_int(size) for size in fixed):
            raise arguments.bad_argument(self, "shape", "positive whole numbers, of which only the first may be None")
        arguments.set_frozen(self, "dtype", parsed)
        arguments.set_frozen(self, "shape", (None,) * varies + tuple(map(int, fixed)))

    def __repr__(self) -> str:
        return f"Array({str(self.dtype)!r}, {self.shape})"

    @property
    def _fixed_shape(self) -> tuple[int, ...]:
        return tuple(size for size in self.shape if size is not None)

    def outputs(self, field: pa.Field) -> dict[str, Spec]:
        if not is_binary(innermost_type(field.type)):
            raise SchemaError(f"Array reads binary values or lists of them, but column {field.name!r} is {field.type}.")
        item = DenseSpec(self.dtype.newbyteorder("="), self._fixed_shape)
        return {field.name: spec_in_lists(field.type, RaggedSpec(item) if None in self.shape else item)}

    def decode(self, field: pa.Field, column: pa.Array, keys: NDArray[np.uint64]) -> dict[str, Value]:
        return {field.name: decode_in_lists(column, keys, lambda values, _: [self._read(values)])[0]}

    def _read(self, column: pa.Array) -> NDArray[Any] | Ragged:
        data, offsets = split_bytes(column)
        varies = None in self.shape
        item_bytes = math.prod(self._fixed_shape) * self.dtype.itemsize
        sizes = np.diff(offsets)
        wrong = np.flatnonzero(sizes % item_bytes if varies else sizes != item_bytes)
        if (varies or len(wrong)) and (saved := first_with_header(data, offsets)):
            raise BadRowError(
                saved[0],
                f"the value was written by {saved[1]}, so it has a header, but {self!r} reads only raw bytes. "
                "Parse it in a map, or write it with ndarray.tobytes().",
            )
        if len(wrong):
            raise BadRowError(
                int(wrong[0]),
                f"the value has {sizes[wrong[0]]:,} bytes, but {self!r} needs {'a multiple of ' * varies}"
                f"{item_bytes:,}. Check the dtype and the shape against the code that wrote it.",
            )
        stored = data[offsets[0] : offsets[-1]].view(self.dtype if self.dtype.kind != "b" else np.uint8)
        stored = stored.reshape(-1, *self._fixed_shape)
        out = buffers.empty(stored.shape, self.dtype.newbyteorder("="))
        out[...] = stored
        return Ragged(out, (offsets - offsets[0]) // item_bytes) if varies else out
