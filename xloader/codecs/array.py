"""The codec for arrays stored as lists of numbers, or as bytes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from xloader.codecs import arguments
from xloader.codecs.array_headers import first_with_header
from xloader.codecs.base import Codec
from xloader.codecs.dense_lists import dense_spec, to_dense
from xloader.codecs.framed_arrays import HEADER_READERS, read_framed
from xloader.codecs.lists import decode_in_lists, innermost_type, spec_in_lists, stored_shape
from xloader.columns import buffers
from xloader.columns.converters import UnfitValueError, converter_for
from xloader.columns.nested import first_null, null_mask
from xloader.columns.strings import is_binary, split_bytes
from xloader.columns.values import DenseSpec, Ragged, RaggedSpec, Spec, Value
from xloader.errors import BadRowError, SchemaError
from xloader.utils.ranges import bounds_of

_NUMBERS = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)


@dataclass(frozen=True, init=False)
class Array(Codec):
    """A codec that makes an array of one type and shape out of each list of numbers, or each binary value.

    | Column | Codec | Result |
    |---|---|---|
    | List of 768 numbers | `xl.Array("float32", 768)` | `[rows, 768]` |
    | List of 2 lists of 3 numbers, or of all 6 | `xl.Array("float32", (2, 3))` | `[rows, 2, 3]` |
    | List of lists of 4 numbers | `xl.Array("float32", (None, 4))` | A `Ragged` of `[n, 4]` |
    | Binary | `xl.Array("float32", (2, 3))` | `[rows, 2, 3]` |
    | Binary of varying size | `xl.Array("float32", (None, 3))` | A `Ragged` of `[n, 3]` |
    | List of binary, such as a video's frames | `xl.Array("uint8", 1024)` | A `Ragged` of `[frames, 1024]` |

    A value of another size or shape is an error, and so is a null: nothing is padded. `fill_nulls()` makes a null
    empty, which suits only a varying size. For raw bytes of a fixed size give a whole value, as in
    `fill_nulls(embedding=bytes(16))`. A null inside a list of floats is NaN.

    Args:
        dtype: A NumPy type of numbers or booleans. Raw bytes are read as this type, which may be big-endian, such as
            `">i2"`. All else is converted to it. That may round to a float, and any other change of a value, such as
            300 as uint8 or 1e39 as float32, is an error.
        shape: The shape of one value. If it starts with `None` or -1, that dimension follows from each value's size,
            and the result is a `Ragged`. If the lists go deeper than the shape, it describes the innermost.
        encoding: What wrote a binary value: `"raw"` for `ndarray.tobytes()`, `"npy"` for `numpy.save`, or `"tensor"`
            for `tf.io.serialize_tensor`. A value from another of these, or from `numpy.savez`, `torch.save`, `pickle`
            or safetensors, is an error that names its writer. Nothing is ever unpickled.
    """

    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]
    encoding: Literal["raw", "npy", "tensor"]

    def __init__(
        self,
        dtype: DTypeLike,
        shape: int | Sequence[int | None] = (),
        *,
        encoding: Literal["raw", "npy", "tensor"] = "raw",
    ) -> None:
        arguments.set_frozen(self, "encoding", encoding)
        arguments.check_choice(self, "encoding", ("raw", *HEADER_READERS))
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
        shape = self.shape[0] if len(self.shape) == 1 and self.shape[0] else self.shape
        encoding = "" if self.encoding == "raw" else f", encoding={self.encoding!r}"
        return f"Array({str(self.dtype)!r}, {shape}{encoding})"

    @property
    def _fixed_shape(self) -> tuple[int, ...]:
        return tuple(size for size in self.shape if size is not None)

    @property
    def _native_dtype(self) -> np.dtype[Any]:
        return self.dtype.newbyteorder("=")

    def outputs(self, field: pa.Field) -> dict[str, Spec]:
        dense = DenseSpec(self._native_dtype, self._fixed_shape)
        item = RaggedSpec(dense) if None in self.shape else dense
        kind = innermost_type(field.type)
        if is_binary(kind):
            return {field.name: spec_in_lists(field.type, item)}
        found = f"column {field.name!r} is {field.type}"
        if not any(is_kind(kind) for is_kind in _NUMBERS):
            raise SchemaError(f"Array reads binary values, lists of them and lists of numbers, but {found}.")
        if self.encoding != "raw":
            raise SchemaError(f"Array's encoding={self.encoding!r} is for binary values, but {found}. Leave it out.")
        if not self.shape:
            raise SchemaError(f"Array needs a shape, such as the length of a list, since {found}.")
        stored: Any = converter_for(field).spec
        return {field.name: dense_spec(stored, item)}

    def decode(self, field: pa.Field, column: pa.Array, keys: NDArray[np.uint64]) -> dict[str, Value]:
        if is_binary(innermost_type(field.type)):
            return {field.name: decode_in_lists(column, keys, lambda values, _: [self._read_bytes(values)])[0]}
        return {field.name: self._read_lists(field, column)}

    def _read_lists(self, field: pa.Field, column: pa.Array) -> NDArray[Any] | Ragged:
        converter: Any = converter_for(field)
        stored = stored_shape(converter.spec)
        if column.null_count and None not in stored[:1]:
            if stored or None not in self.shape:
                raise UnfitValueError(first_null(column), "the value is null. Leave such rows out with filter().")
            # TFRecord's lists of at most one value read as scalars, whose null is the empty list.
            lists = pa.LargeListArray.from_arrays(bounds_of((~null_mask(column)).view(np.int8)), column.drop_null())
            return self._read_lists(field.with_type(lists.type), lists)
        return to_dense(converter.convert(column), stored, self.shape, self._native_dtype)

    def _read_bytes(self, column: pa.Array) -> NDArray[Any] | Ragged:
        data, offsets = split_bytes(column)
        if self.encoding != "raw":
            return read_framed(data, offsets, self.encoding, self._native_dtype, self.shape)
        varies = None in self.shape
        item_bytes = math.prod(self._fixed_shape) * self.dtype.itemsize
        sizes = np.diff(offsets)
        wrong = np.flatnonzero(sizes % item_bytes if varies else sizes != item_bytes)
        if (varies or len(wrong)) and (saved := first_with_header(data, offsets)):
            raise BadRowError(
                saved.row,
                f"the value was written by {saved.writer}, so it has a header, but {self!r} reads only raw bytes. "
                f"{saved.remedy}",
            )
        if len(wrong):
            raise BadRowError(
                int(wrong[0]),
                f"the value has {sizes[wrong[0]]:,} bytes, but {self!r} needs {'a multiple of ' * varies}"
                f"{item_bytes:,}. Check the dtype and the shape against the code that wrote it.",
            )
        stored = data[offsets[0] : offsets[-1]].view(self.dtype if self.dtype.kind != "b" else np.uint8)
        stored = stored.reshape(-1, *self._fixed_shape)
        out = buffers.empty(stored.shape, self._native_dtype)
        out[...] = stored
        return Ragged(out, (offsets - offsets[0]) // item_bytes) if varies else out
