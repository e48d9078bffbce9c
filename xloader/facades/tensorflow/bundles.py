"""How a bundle crosses into TensorFlow in one call, and is split into its batches there without a copy."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeGuard

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from xloader.columns.batches import PaddedSteps
from xloader.columns.strings import Strings
from xloader.columns.values import Batch, DenseSpec, map_leaves
from xloader.facades.tensorflow.signature import Signature


class BundleSignature:
    """A `Signature` for several batches, stacked along one more leading axis. Use it only if it `fits` the columns.

    A padded column crosses as a slot for each batch, of which the batch takes the start, and the batches' shapes. A
    column of `strings` crosses as one long string, which TensorFlow cuts up without the GIL.
    """

    def __init__(self, signature: Signature, strings: Sequence[str]) -> None:
        self._rows, self._specs, self._strings = signature.rows, signature.specs, strings
        self.padded = {name: spec for name, spec in signature.specs.items() if _is_padded(spec)}
        apart = {*self.padded, *strings}
        self._regular = Signature({name: spec for name, spec in self._specs.items() if name not in apart}, self._rows)
        self.fits = self._regular.is_regular

    @property
    def dtypes(self) -> list[tf.DType]:
        slots = (tf.as_dtype(spec.dtype) for spec in self.padded.values())
        padded = [dtype for slot in slots for dtype in (slot, tf.int64)]
        return self._regular.dtypes + padded + [tf.string, tf.int64, tf.int64] * len(self._strings)

    def flatten(self, columns: Batch, steps: int) -> list[NDArray[Any]]:
        flat = [array.reshape(steps, len(array) // steps, *array.shape[1:]) for array in self._regular.flatten(columns)]
        for name in self.padded:
            if isinstance(value := columns[name], PaddedSteps):
                flat += [value.slots, np.column_stack([np.full(steps, value.rows), value.widths])]
            else:
                shape = (len(value) // steps, value.shape[1])
                flat += [value.reshape(steps, value.size // steps), np.array([shape] * steps, np.int64)]
        for name in self._strings:
            offsets = (strings := columns[name]).offsets
            whole = Strings(strings.data, offsets[[0, -1]], is_text=False).objects()
            flat += [whole, (offsets[:-1] - offsets[0]).reshape(steps, -1), np.diff(offsets).reshape(steps, -1)]
        return flat

    def restore(self, tensors: Iterator[tf.Tensor]) -> dict[str, Any]:
        """The stacked columns. Each of their slices is a batch, once `trim` has seen it."""
        stacked = map_leaves(lambda spec: DenseSpec(spec.dtype, (self._rows, *spec.shape)), self._regular.specs)
        batch = Signature(stacked, None).restore(tensors)
        for name in self.padded:
            slots, shapes = next(tensors), next(tensors)
            slots.set_shape([None, None])
            shapes.set_shape([None, 2])
            batch[name] = (slots, shapes[:, :1] * shapes[:, 1:], shapes)
        for name in self._strings:
            batch[name] = tf.strings.substr(tf.reshape(next(tensors), []), next(tensors), next(tensors))
            batch[name].set_shape([None, self._rows])
        return {name: batch[name] for name in self._specs}

    def trim(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Cuts each padded column out of its slot."""
        tf.timestamp()  # tf.data runs a map without state ahead of the loop, where a peek could use up an epoch.
        for name in self.padded:
            slot, size, shape = batch[name]
            batch[name] = tf.reshape(tf.slice(slot, tf.constant([0], tf.int64), size), shape)
            batch[name].set_shape([self._rows, None])
        return batch


def _is_padded(spec: Any) -> TypeGuard[DenseSpec]:
    return type(spec) is DenseSpec and spec.shape == (None,) and spec.dtype.kind in "iuf"
