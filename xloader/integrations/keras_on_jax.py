"""Keras on JAX, which keeps only the low 32 bits of an integer, and says nothing."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from xloader.errors import SchemaError
from xloader.integrations import keras
from xloader.runtime.call_stack import running_instance


def is_in_use() -> bool:
    return "keras" in sys.modules and sys.modules["keras"].backend.backend() == "jax"


def checked(batches: Iterator[Any]) -> Iterator[Any]:
    """`batches` itself, unless a model is about to narrow them. A layer's `adapt` does not."""
    if not (is_in_use() and keras.is_calling() and running_instance("keras", "Model", any_thread=True) is not None):
        return batches
    if sys.modules["jax"].dtypes.canonicalize_dtype(np.int64) == np.int64:
        return batches
    return map(_checked, batches)


def _checked(value: Any, path: tuple[str, ...] = ()) -> Any:
    if isinstance(value, Mapping):
        for name, child in value.items():
            _checked(child, (*path, str(name)))
    elif isinstance(value, tuple):
        for child in value:
            _checked(child, path)
    elif "int64" in str(getattr(value, "dtype", "")) and _is_dense(value):
        wide = np.asarray(value.cpu() if hasattr(value, "is_cuda") else value)
        narrow = wide.astype(np.int32 if wide.dtype.kind == "i" else np.uint32)
        if (lost := wide[narrow != wide]).size:
            subject = f"Column {'.'.join(path)!r}" if path else "The label, the weight or an input without a name"
            raise SchemaError(
                f"{subject} holds {lost[0]}, which does not fit the {narrow.dtype} that Keras on JAX makes of "
                f'{wide.dtype}. Turn on 64-bit types with jax.config.update("jax_enable_x64", True), make it smaller '
                "with xl.Hash, xl.Vocabulary or a map, or leave it out with columns=."
            )
    return value


def _is_dense(tensor: Any) -> bool:
    return not (hasattr(tensor, "row_splits") or hasattr(tensor, "dense_shape") or getattr(tensor, "is_nested", False))
