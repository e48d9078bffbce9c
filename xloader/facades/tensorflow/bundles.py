"""How a bundle crosses into TensorFlow in one call, and is split into its batches there without a copy."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from xloader._native.rows import are_alike
from xloader.columns import buffers
from xloader.columns.batches import PaddedSteps, Stepwise, split_value
from xloader.columns.values import Batch, RaggedSpec, Spec, leaves
from xloader.facades.tensorflow.signature import ScalarSpec, Signature, flatten_value

_ALIGNMENT = 64
_FEW_ITEMS = 1 << 14
_MAX_WASTE = 4  # Slots are as large as the largest step. Past this many times what all need, they cross one by one.


class _Part(NamedTuple):
    """One of the flat arrays of a batch. If it `varies`, its shape may differ among the steps of a bundle."""

    shape: tuple[int | None, ...]
    varies: bool


class BundleSignature:
    """A `Signature` for several batches, whose arrays are stacked along one more leading axis.

    An array that varies crosses as a slot for each batch, of which the batch takes the start, and the batches' shapes.
    With `rows_vary`, as after a map that drops rows, all do.
    """

    def __init__(self, signature: Signature, rows_vary: bool) -> None:
        self._signature = signature
        rows = _Part((signature.rows,), rows_vary)
        self._parts = {name: list(_parts(spec, rows)) for name, spec in signature.specs.items()}
        self._all_parts = [part for own in self._parts.values() for part in own]
        # Then the slices of what `restore` gives are batches as they are.
        self.is_stacked = signature.is_regular and not rows_vary

    @property
    def dtypes(self) -> list[tf.DType]:
        pairs = zip(self._signature.dtypes, self._all_parts, strict=True)
        return [each for dtype, part in pairs for each in ([dtype, tf.int64] if part.varies else [dtype])]

    def flatten(self, columns: Batch, steps: int) -> list[NDArray[Any]] | None:
        """`None` if the steps are too unlike to cross together."""
        flat: list[NDArray[Any]] = []
        for name, parts in self._parts.items():
            arrays = _in_place(columns[name], steps, parts) or self._copied(name, columns[name], steps)
            if arrays is None:
                return None
            flat += arrays
        return flat

    def restore(self, tensors: Iterator[tf.Tensor]) -> Any:
        """The stacked arrays. Unless it `is_stacked`, each of their slices is a batch only once `trim` has seen it."""
        stacked = []
        for part in self._all_parts:
            (tensor := next(tensors)).set_shape([None, None] if part.varies else [None, *part.shape])
            if part.varies:
                (shapes := next(tensors)).set_shape([None, len(part.shape)])
                tensor = (tensor, tf.reduce_prod(shapes, 1, keepdims=True), shapes)
            stacked.append(tensor)
        return self._signature.nest(iter(stacked)) if self.is_stacked else tuple(stacked)

    def trim(self, batch: Any) -> dict[str, Any]:
        """Cuts each array that varies out of its slot."""
        tf.timestamp()  # tf.data runs a map without state ahead of the loop, where a peek could use up an epoch.
        if self.is_stacked:
            return batch
        return self._signature.restore(
            _from_slot(*each) if part.varies else each for part, each in zip(self._all_parts, batch, strict=True)
        )

    def _copied(self, name: str, column: Any, steps: int) -> list[NDArray[Any]] | None:
        parts, by_step = self._parts[name], []
        for value in split_value(column, steps) if steps > 1 else [column]:
            own: list[NDArray[Any]] = []
            flatten_value(value, self._signature.specs[name], own)
            by_step.append(own)
        flat = []
        for part, arrays in zip(parts, zip(*by_step, strict=True), strict=True):
            if (joined := _slots(arrays) if part.varies else _stacked(arrays)) is None:
                return None
            flat += joined
        return flat


def _parts(spec: Spec, rows: _Part) -> Iterator[_Part]:
    for leaf in leaves(spec):
        if isinstance(leaf, RaggedSpec):
            yield _Part((rows.shape[0] and rows.shape[0] + 1,), rows.varies)
            yield from _parts(leaf.values, _Part((None,), True))
        elif isinstance(leaf, ScalarSpec):
            yield _Part((), False)
        else:
            yield _Part((*rows.shape, *leaf.shape), rows.varies or None in leaf.shape)


def _in_place(column: Any, steps: int, parts: list[_Part]) -> list[NDArray[Any]] | None:
    """The arrays of a column whose steps lie in one block of memory already."""
    given = column.values if isinstance(column, Stepwise) else None
    whole = column.whole if isinstance(column, Stepwise) else column
    shapes: list[tuple[int, ...]]
    if isinstance(whole, PaddedSteps) and len(parts) == 1 and parts[0].varies:
        block, shapes = whole.slots, [(whole.rows, width) for width in whole.widths]
    elif isinstance(whole, np.ndarray) and len(parts) == 1 and whole.ndim and whole.dtype.kind not in "mM":
        shapes = [(len(whole) // steps, *whole.shape[1:])] * steps
        block = whole.reshape(steps, *([whole.size // steps] if parts[0].varies else shapes[0]))
    else:
        return None
    # A map can reshape a view in place.
    if given and (given[0].dtype != block.dtype or _shapes_of(given) != shapes):
        return None
    return [block, np.array(shapes, np.int64)] if parts[0].varies else [block]


def _shapes_of(arrays: Sequence[NDArray[Any]]) -> list[tuple[int, ...]]:
    return [arrays[0].shape] * len(arrays) if are_alike(arrays) else [array.shape for array in arrays]


def _stacked(arrays: Sequence[NDArray[Any]]) -> list[NDArray[Any]] | None:
    if len(arrays) == 1:
        return [arrays[0][np.newaxis]]
    if len(set(_shapes_of(arrays))) > 1:
        return None
    out = _empty((len(arrays), *arrays[0].shape), arrays[0].dtype)
    for step, array in enumerate(arrays):
        out[step, ...] = array
    return [out]


def _slots(arrays: Sequence[NDArray[Any]]) -> list[NDArray[Any]] | None:
    shapes, sizes = np.array([array.shape for array in arrays], np.int64), [array.size for array in arrays]
    if len(arrays) == 1:
        return [arrays[0].reshape(1, sizes[0]), shapes]
    if max(sizes) * len(sizes) > _MAX_WASTE * max(sum(sizes), _FEW_ITEMS):
        return None
    # tf.data copies a slice that is not aligned.
    out = _empty((len(arrays), -(-max(sizes) // _ALIGNMENT) * _ALIGNMENT), arrays[0].dtype)
    for slot, array, size in zip(out, arrays, sizes, strict=True):
        slot[:size] = array.reshape(size)
    return [out, shapes]


def _empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.full(shape, b"", object) if dtype.hasobject else buffers.empty(shape, dtype)


def _from_slot(slot: tf.Tensor, size: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
    start = tf.slice(slot, tf.constant([0], tf.int64), size)
    return start if shape.shape[0] == 1 else tf.reshape(start, shape)
