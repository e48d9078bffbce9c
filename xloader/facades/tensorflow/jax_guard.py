"""Checks what Keras on JAX takes from a `tf.data.Dataset`.

The check belongs after the last stage, since a user's `map` may make wide integers small. Python looks `__iter__` up on
the class, so the dataset gets a subclass of its own, and hands that on to the datasets that are made from it.
"""

import inspect
from collections.abc import Callable, Iterator
from functools import cache, wraps
from typing import Any

import tensorflow as tf

from xloader.integrations import keras_on_jax


def guarded(dataset: Any) -> Any:
    if keras_on_jax.is_in_use() and isinstance(dataset, tf.data.Dataset) and not hasattr(dataset, "_xloader_guard"):
        dataset.__class__ = _guarded_class(dataset.__class__)
    return dataset


@cache
def _guarded_class(base: Any) -> type:
    def iterate(self: Any) -> Iterator[Any]:
        return keras_on_jax.checked(base.__iter__(self))

    stages = {
        name: _handing_on(getattr(base, name))
        for name, member in vars(tf.data.Dataset).items()
        if inspect.isfunction(member) and not name.startswith("_")
    }
    return type(base.__name__, (base,), {**stages, "__iter__": iterate, "_xloader_guard": True})


def _handing_on(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def stage(*arguments: Any, **options: Any) -> Any:
        return guarded(method(*arguments, **options))

    return tf.autograph.experimental.do_not_convert(stage)
