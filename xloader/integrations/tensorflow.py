"""The two uses of TensorFlow's internals. Neither decides on rows, and each falls back if they change."""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import tensorflow as tf

from xloader.runtime.call_stack import is_in


def map_inline(dataset: tf.data.Dataset, function: Callable[..., Any]) -> tf.data.Dataset:
    """`Dataset.map` on the consumer's thread. The public one sends each element to a pool of threads and back."""
    try:
        from tensorflow.python.data.ops.map_op import _MapDataset

        return _MapDataset(dataset, function, use_inter_op_parallelism=False, preserve_cardinality=True)
    except (ImportError, AttributeError, TypeError):
        return dataset.map(function)


def end_wait() -> None:
    """After Ctrl-C, raises in a callback of tf.data's if the main thread is waiting in TensorFlow.

    Anywhere else the main thread raises by itself, and the program may go on with the same iterator.
    """
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    if frame and is_in(frame, "tensorflow"):
        # TensorFlow turns the error below into these, of which few programs ever make the first.
        _construct_lazily(tf.errors.UnimplementedError)
        _construct_lazily(getattr(sys.modules.get("tensorflow.python.eager.core"), "_NotOkStatusException", None))
        raise NotImplementedError("Ctrl-C ended the wait for a batch. Start a new loop to read again.")


def _construct_lazily(error_class: Any) -> None:
    """Puts off an error's constructor until the error is used.

    The main thread handles the signal in the first Python that it runs. If that is the constructor of the error that
    ends its wait, native code turns the `KeyboardInterrupt` into a `RuntimeError`.
    """
    if error_class is None or (construct := error_class.__init__) is Exception.__init__:
        return

    class Deferred:
        """Stands for one attribute. A `__getattr__` would also run when native code looks for the error's notes."""

        def __init__(self, name: str) -> None:
            self.name = name

        def __get__(self, error: Exception | None, owner: type) -> Any:
            if error is None:
                return self
            construct(error, *error.args)
            return vars(error)[self.name]

    with suppress(TypeError):  # A native class cannot be changed, and runs no Python either.
        for name in vars(error_class(None, None, None)):
            setattr(error_class, name, Deferred(name))
        error_class.__init__ = Exception.__init__
