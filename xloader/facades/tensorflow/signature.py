"""The types and shapes of batches, which tf.data must know before the first."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from xloader._native.rows import are_alike
from xloader.columns import batches
from xloader.columns.batches import Stepwise
from xloader.columns.forms import conform
from xloader.columns.values import Batch, DenseSpec, Ragged, RaggedSpec, Spec, leaves, map_leaves
from xloader.errors import SchemaError

REMEDY = "Make the map's output regular, or pass its tf.TensorSpecs by column to to_tf(spec=...)."
_MAX_FORMS = 1 << 14


@dataclass(frozen=True)
class ScalarSpec(DenseSpec):
    """A value without rows, which only a map can give."""


@dataclass(frozen=True)
class Signature:
    """The `specs` of a batch's columns, and its `rows` if all batches have as many.

    A batch crosses into TensorFlow as a flat list of arrays: `flatten` makes it, and `restore` reads it in the graph.
    """

    specs: dict[str, Spec]
    rows: int | None
    _fitting: set[Any] = field(default_factory=set, compare=False)  # The forms of arrays that have passed `check`.

    @property
    def is_regular(self) -> bool:
        """Whether batches of equal length stack."""
        return all(type(spec) is DenseSpec and None not in spec.shape for spec in leaves(self.specs))

    @property
    def dtypes(self) -> list[tf.DType]:
        return [dtype for spec in leaves(self.specs) for dtype in dtypes_of(spec)]

    def flatten(self, batch: Batch) -> list[NDArray[Any]]:
        flat: list[NDArray[Any]] = []
        flatten_value(batch, self.specs, flat)
        return flat

    def check(self, columns: Batch) -> None:
        """Refuses a map's output that does not fit the specs, which were only inferred from samples or declared."""
        if columns.keys() != self.specs.keys():
            raise SchemaError(f"The map gave the columns {list(columns)}, but {list(self.specs)} before. {REMEDY}")
        for name, column in columns.items():
            if not isinstance(column, Stepwise):
                columns[name] = self._checked(name, column)
            elif are_alike(column.values) and self._checked(name, column.values[0]) is column.values[0]:
                continue
            else:
                columns[name] = Stepwise([self._checked(name, value) for value in column.values], column.whole)

    def _checked(self, name: str, value: Any) -> Any:
        form = (name, value.dtype, value.ndim, value.shape[1:]) if type(value) is np.ndarray and value.size else None
        if form in self._fitting:
            return value
        spec = self.specs[name]
        found = spec_of_value(conformed := conform(value, spec))
        if common_spec(spec, found) != map_leaves(_as_tensorflow, spec):
            raise SchemaError(f"The map gave {name!r} as {found}, but to_tf() expects {spec}. {REMEDY}")
        if form and conformed is value and len(self._fitting) < _MAX_FORMS:
            self._fitting.add(form)
        return conformed

    def restore(self, tensors: Iterator[tf.Tensor]) -> dict[str, Any]:
        return map_leaves(lambda spec: _restore(spec, tensors, self.rows), self.specs)

    def nest(self, tensors: Iterator[tf.Tensor]) -> dict[str, Any]:
        """As `restore`, for a signature that `is_regular`, and with the tensors' own shapes."""
        return map_leaves(lambda _: next(tensors), self.specs)


def declared_specs(spec: dict[str, Any]) -> dict[str, Spec]:
    """Reads a user's `tf.TensorSpec`s and `tf.RaggedTensorSpec`s."""

    def convert(leaf: Any) -> Spec:
        if not isinstance(leaf, tf.TensorSpec | tf.RaggedTensorSpec) or leaf.shape.rank is None:
            raise SchemaError(
                f"spec= takes a tf.TensorSpec or tf.RaggedTensorSpec with a shape for each column, not {leaf!r}."
            )
        dtype, depth = np.dtype(leaf.dtype.as_numpy_dtype), getattr(leaf, "ragged_rank", 0)
        if not leaf.shape.rank:
            return ScalarSpec(dtype)
        result: DenseSpec | RaggedSpec = DenseSpec(dtype, tuple(leaf.shape[1 + depth :]))
        for _ in range(depth):
            result = RaggedSpec(result)
        return result

    return map_leaves(convert, dict(spec))


def spec_of_value(value: Any) -> Any:
    return map_leaves(lambda leaf: batches.spec_of(leaf) if getattr(leaf, "ndim", 1) else ScalarSpec(leaf.dtype), value)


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


def dtypes_of(spec: DenseSpec | RaggedSpec) -> list[tf.DType]:
    if isinstance(spec, RaggedSpec):
        return [tf.int64, *dtypes_of(spec.values)]
    return [tf.as_dtype(_as_tensorflow(spec).dtype)]


def flatten_value(value: Any, spec: Spec, flat: list[NDArray[Any]]) -> None:
    if isinstance(spec, dict):
        for name, child in spec.items():
            flatten_value(value[name], child, flat)
        return
    while isinstance(value, Ragged):
        flat.append(value.offsets)
        value = value.values
    flat.append(value.view(np.int64) if value.dtype.kind in "mM" else value)


def _restore(spec: DenseSpec | RaggedSpec, tensors: Iterator[tf.Tensor], rows: int | None) -> Any:
    tensor = next(tensors)
    if isinstance(spec, DenseSpec):
        tensor.set_shape(() if isinstance(spec, ScalarSpec) else (rows, *spec.shape))
        return tensor
    tensor.set_shape([None if rows is None else rows + 1])
    return tf.RaggedTensor.from_row_splits(_restore(spec.values, tensors, None), tensor, validate=False)
