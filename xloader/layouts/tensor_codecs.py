"""Codecs for the arrays and images that a writer declares, each stored as one binary value."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from xloader.codecs import npy
from xloader.codecs.base import Codec
from xloader.codecs.image import Image
from xloader.codecs.lists import decode_in_lists, spec_in_lists
from xloader.columns import buffers
from xloader.columns.converters import UnfitValueError
from xloader.columns.nested import first_null
from xloader.columns.strings import split_bytes
from xloader.columns.values import DenseSpec, Ragged, RaggedSpec, Spec, Value
from xloader.errors import BadRowError, printable
from xloader.layouts.shapes import Shape, levels
from xloader.limits import limits
from xloader.utils.properties import cached_property

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def _refuse_nulls(column: pa.Array, name: str) -> None:
    if column.null_count:
        raise UnfitValueError(
            first_null(column),
            f"it holds a null. Add .fill_nulls() to get zeros, filter such rows out, or keep what is stored with "
            f".decode({{{name!r}: None}}).",
        )


@dataclass(frozen=True)
class StoredArray(Codec):
    """The codec of a declared array: a `.npy` or `.npz` file, or its bare bytes, plain or deflated.

    Bare bytes with several varying dimensions come as a struct of `value` and `shape`. Where `nullable`, an empty value
    is what `fill_nulls` left, and gives zeros.
    """

    container: Literal["npy", "npz", "bytes", "zlib"]
    dtype: np.dtype[Any]
    shape: Shape
    nullable: bool = False

    @property
    def _ragged_rank(self) -> int:
        return max((axis + 1 for axis, size in enumerate(self.shape) if size is None), default=0)

    @property
    def _result_dtype(self) -> np.dtype[Any]:
        return np.dtype(object) if self.dtype.kind in "SU" else self.dtype

    def outputs(self, field: pa.Field) -> dict[str, Spec]:
        spec: DenseSpec | RaggedSpec = DenseSpec(self._result_dtype, self.shape[self._ragged_rank :])
        for _ in range(self._ragged_rank):
            spec = RaggedSpec(spec)
        return {field.name: spec_in_lists(field.type, spec)}

    def decode(self, field: pa.Field, column: pa.Array, keys: NDArray[np.uint64]) -> dict[str, Value]:
        return {field.name: decode_in_lists(column, keys, lambda cells, _: [self._read(cells, field.name)])[0]}

    def _read(self, column: pa.Array, name: str) -> NDArray[Any] | Ragged:
        if not self._ragged_rank and self.dtype.kind != "f":
            _refuse_nulls(column, name)
        cells = list(self._arrays(column))
        rank, tail = self._ragged_rank, self.shape[self._ragged_rank :]
        shapes = np.array([cell.shape[:rank] for cell in cells], np.int64).reshape(len(cells), rank)
        shape: Any = (int(shapes.prod(axis=1).sum()), *tail)
        values = np.empty(shape, object) if self.dtype.kind in "SU" else buffers.empty(shape, self.dtype)
        if cells and values.size:
            flat = [cell.reshape(-1).astype(object) if self.dtype.kind in "SU" else cell.reshape(-1) for cell in cells]
            np.concatenate(flat, out=values.reshape(-1))
        return functools.reduce(Ragged, levels(shapes), values)  # type: ignore[arg-type]

    def _arrays(self, column: pa.Array) -> Iterator[NDArray[Any]]:
        shapes: list[Any] = [None] * len(column)
        if pa.types.is_struct(column.type):
            column, stored_shapes = column.flatten()
            shapes = stored_shapes.to_pylist()
        nulls = column.is_null().to_pylist()
        data, offsets = split_bytes(column.fill_null(b"") if column.null_count else column)
        view, bounds = memoryview(data), offsets.tolist()  # type: ignore[arg-type]
        for row, (start, stop) in enumerate(pairwise(bounds)):
            if nulls[row] or (start == stop and self.nullable):
                blank = np.zeros([size or 0 for size in self.shape], self.dtype)
                yield blank + np.nan if nulls[row] and self.dtype.kind == "f" else blank
                continue
            try:
                yield self._array(view[start:stop], shapes[row])
            except npy.DECODE_ERRORS as error:
                problem = printable(str(error)[:300].rstrip("."))
                raise BadRowError(row, f"The array cannot be decoded: {problem}.") from None

    def _array(self, data: bytes | memoryview, shape: Any) -> NDArray[Any]:
        dtype, order = self.dtype, "C"
        if self.container in ("zlib", "npz"):
            data = npy.inflate(data) if self.container == "zlib" else npy.unzip(data)
        if self.container in ("npy", "npz"):
            start, shape, order, dtype = npy.read_header(data, self.dtype)
            data = data[start:]
        elif shape is None:
            shape = [-1 if size is None else size for size in self.shape]
        cell = np.frombuffer(data, np.uint8 if dtype.kind == "b" else dtype).reshape(shape, order=order)  # type: ignore[call-overload]
        if cell.shape != self.shape:
            if cell.ndim != len(self.shape) or any(
                a != b and b is not None for a, b in zip(cell.shape, self.shape, strict=True)
            ):
                raise ValueError(f"its shape is {cell.shape}, but the dataset declares {self.shape}")
            # An array without values can still claim more empty lists than there is memory for.
            if (
                not cell.size
                and 8 * math.prod(filter(None, cell.shape[: self._ragged_rank - 1])) > limits.decompressed_bytes
            ):
                raise ValueError(f"its shape {cell.shape} needs more bytes, {limits.refusal('decompressed_bytes')}")
        if dtype.kind == "U" and np.frombuffer(data, f"{dtype.str[0]}u4").max(initial=0) > 0x10FFFF:
            raise ValueError("its text is not Unicode")
        return cell != 0 if dtype.kind == "b" else cell


@dataclass(frozen=True)
class StoredImage(Codec):
    """The codec of images of a declared size, which gives exactly that shape. float32 is stored as RGBA's bits."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    nullable: bool = False

    @staticmethod
    def if_fixed(dtype: np.dtype[Any], shape: Shape, nullable: bool = False) -> "StoredImage | None":
        """None unless all images have one size, and a form that an image file can hold."""
        channels = shape[2] if len(shape) == 3 else 1
        fits = channels in _MODES if dtype in (np.uint8, np.uint16) else dtype == np.float32 and channels == 1
        if fits and len(shape) in (2, 3) and all(size and size <= 1 << 16 for size in shape):
            return StoredImage(dtype, tuple(filter(None, shape)), nullable)
        return None

    @cached_property
    def _image(self) -> Image:
        packed = self.dtype.kind == "f"
        mode: Any = "RGBA" if packed else _MODES[math.prod(self.shape[2:])]
        return Image(
            mode=mode, dtype=np.uint8 if packed else self.dtype.name, stored_size=(self.shape[0], self.shape[1])
        )

    def outputs(self, field: pa.Field) -> dict[str, Spec]:
        self._image.outputs(field)
        return {field.name: spec_in_lists(field.type, DenseSpec(self.dtype, self.shape))}

    def decode(self, field: pa.Field, column: pa.Array, keys: NDArray[np.uint64]) -> dict[str, Value]:
        def read(cells: pa.Array, keys: NDArray[np.uint64]) -> list[Any]:
            _refuse_nulls(cells, field.name)
            present = np.flatnonzero(pc.binary_length(cells).to_numpy()) if self.nullable else None
            if present is None or len(present) == len(cells):
                return [self._pixels(cells, keys)]
            out = buffers.empty((len(cells), *self.shape), self.dtype)
            out[...] = 0
            try:
                out[present] = self._pixels(cells.take(present), keys[present])
            except BadRowError as error:
                raise BadRowError(int(present[error.row]), error.problem) from None
            return [out]

        return {field.name: decode_in_lists(column, keys, read)[0]}

    def _pixels(self, cells: pa.Array, keys: NDArray[np.uint64]) -> NDArray[Any]:
        pixels: Any = self._image.decode(pa.field("", cells.type), cells, keys)[""]
        return pixels.view(self.dtype).reshape(len(cells), *self.shape)
