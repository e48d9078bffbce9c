"""The types and shapes of batches, which tf.data must know before the first."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from xloader.columns import batches
from xloader.columns.forms import conform
from xloader.columns.strings import Strings
from xloader.columns.values import Batch, DenseSpec, Ragged, RaggedSpec, Spec, leaves, map_leaves
from xloader.errors import SchemaError

REMEDY = "Make the map's output regular, or pass its tf.TensorSpecs by column to to_tf(spec=...)."


@dataclass(frozen=True)
class _Scalar(DenseSpec):
    """A value without rows, which only a map can give."""


@dataclass(frozen=True)
class Signature:
    """The `specs` of a batch's columns, and its `rows` if all batches have as many.

    A batch crosses into TensorFlow as a flat list of arrays: `flatten` makes it, and `restore` reads it in the graph.
    """

    specs: dict[str, Spec]
    rows: int | None

    @property
    def is_regular(self) -> bool:
        """Whether batches of equal length stack."""
        return all(type(spec) is DenseSpec and None not in spec.shape for spec in leaves(self.specs))

    @property
    def dtypes(self) -> list[tf.DType]:
        return [dtype for spec in leaves(self.specs) for dtype in _dtypes(spec)]

    def flatten(self, batch: Batch) -> list[NDArray[Any]]:
        flat: list[NDArray[Any]] = []
        _flatten(batch, self.specs, flat)
        return flat

    def check(self, batch: Batch) -> None:
        """Refuses a map's output that does not fit the specs, which were only inferred from samples or declared."""
        if batch.keys() != self.specs.keys():
            raise SchemaError(f"The map gave the columns {list(batch)}, but {list(self.specs)} before. {REMEDY}")
        for name, spec in self.specs.items():
            batch[name] = conform(batch[name], spec)
            found = spec_of_value(batch[name])
            if common_spec(spec, found) != map_leaves(_as_tensorflow, spec):
                raise SchemaError(f"The map gave {name!r} as {found}, but to_tf() expects {spec}. {REMEDY}")

    def restore(self, tensors: Iterator[tf.Tensor]) -> dict[str, Any]:
        return map_leaves(lambda spec: _restore(spec, tensors, self.rows), self.specs)


def declared_specs(spec: dict[str, Any]) -> dict[str, Spec]:
    """Reads a user's `tf.TensorSpec`s and `tf.RaggedTensorSpec`s."""

    def convert(leaf: Any) -> Spec:
        if not isinstance(leaf, tf.TensorSpec | tf.RaggedTensorSpec) or leaf.shape.rank is None:
            raise SchemaError(
                f"spec= takes a tf.TensorSpec or tf.RaggedTensorSpec with a shape for each column, not {leaf!r}."
            )
        dtype, depth = np.dtype(leaf.dtype.as_numpy_dtype), getattr(leaf, "ragged_rank", 0)
        if not leaf.shape.rank:
            return _Scalar(dtype)
        result: DenseSpec | RaggedSpec = DenseSpec(dtype, tuple(leaf.shape[1 + depth :]))
        for _ in range(depth):
            result = RaggedSpec(result)
        return result

    return map_leaves(convert, dict(spec))


def spec_of_value(value: Any) -> Any:
    return map_leaves(lambda leaf: batches.spec_of(leaf) if getattr(leaf, "ndim", 1) else _Scalar(leaf.dtype), value)


def _as_tensorflow(spec: Any) -> Any:
    if isinstance(spec, RaggedSpec):
        return RaggedSpec(_as_tensorflow(spec.values))
    return replace(spec, dtype=np.dtype(np.int64)) if spec.dtype.kind in "mM" else spec


def common_spec(one: Any, other: Any) -> Any:
    """The narrowest spec that both fit, or `None`."""
    if type(one) is not type(other):
        return None
    if isinstance(one, dict):
        merged = {name: common_spec(spec, other.get(name)) for name, spec in one.items()}
        return None if None in merged.values() or one.keys() != other.keys() else merged
    if isinstance(one, RaggedSpec):
        inner = common_spec(one.values, other.values)
        return inner and RaggedSpec(inner)
    one, other = _as_tensorflow(one), _as_tensorflow(other)
    if one.dtype != other.dtype or len(one.shape) != len(other.shape):
        return None
    return replace(one, shape=tuple(a if a == b else None for a, b in zip(one.shape, other.shape, strict=True)))


def _dtypes(spec: DenseSpec | RaggedSpec) -> list[tf.DType]:
    if isinstance(spec, RaggedSpec):
        return [tf.int64, *_dtypes(spec.values)]
    return [tf.as_dtype(_as_tensorflow(spec).dtype)]


def _flatten(value: Any, spec: Spec, flat: list[NDArray[Any]]) -> None:
    if isinstance(spec, dict):
        for name, child in spec.items():
            _flatten(value[name], child, flat)
        return
    if isinstance(value, Strings):
        value = replace(value, is_text=False).objects()
    while isinstance(value, Ragged):
        flat.append(value.offsets)
        value = value.values
    flat.append(value.view(np.int64) if value.dtype.kind in "mM" else value)


def _restore(spec: DenseSpec | RaggedSpec, tensors: Iterator[tf.Tensor], rows: int | None) -> Any:
    tensor = next(tensors)
    if isinstance(spec, DenseSpec):
        tensor.set_shape(() if isinstance(spec, _Scalar) else (rows, *spec.shape))
        return tensor
    tensor.set_shape([None if rows is None else rows + 1])
    return tf.RaggedTensor.from_row_splits(_restore(spec.values, tensors, None), tensor, validate=False)
