"""Keras, which looks at batches before it trains, counts epochs in its own way, and takes no loader's state."""

import sys
from typing import Any

from xloader.integrations import probes
from xloader.runtime.call_stack import direct_caller, is_in, running_instance


def is_calling() -> bool:
    return is_in(direct_caller(), "keras")


def is_fitting() -> bool:
    return probes.KERAS_FIT.find(any_thread=True) is not None


def is_building() -> bool:
    """Whether Keras takes batches only to build a model.

    The rule for peeks does not cover that: those batches may be all that an epoch has left, and a strategy reads
    further ahead than a peek may.
    """
    model = running_instance("keras", "Model", any_thread=True)
    if model is None:
        return False
    if (backend := _backend()) == "tensorflow":
        distribute = sys.modules["tensorflow"].distribute
        has_strategy = distribute.has_strategy() or model.distribute_strategy is not distribute.get_strategy()
        builds = [probes.KERAS_BUILD_ON_TENSORFLOW] if has_strategy else []
    else:
        builds = [probes.KERAS_BUILD, probes.KERAS_BUILD_ON_JAX] if backend == "jax" else [probes.KERAS_BUILD]
    return any(probe.find(any_thread=True) for probe in builds)


def is_converting(must_not_prefetch: bool) -> bool:
    """Whether Keras takes a `DataLoader`'s batches only to learn their shapes, for a `tf.data.Dataset` around it."""
    call = probes.KERAS_CONVERSION.find() if _backend() == "tensorflow" else None
    if call and must_not_prefetch and "get_tf_dataset" not in vars(call.self):  # `turn_off_prefetch` was not reached.
        raise probes.KERAS.unsupported("a way to turn off the prefetch around to_torch(), which to_tf() does without,")
    return call is not None


def turn_off_prefetch() -> None:
    """Called as Keras receives an endless `DataLoader`, which it wraps in `tf.data.Dataset.from_generator`.

    tf.data would add a prefetch to that, and the next `fit` would miss the batches left in it.
    """
    if is_calling() and _backend() == "tensorflow" and (call := probes.KERAS_ADAPTER.find()):
        probes.wrap_method(call.self, "get_tf_dataset", _without_prefetch)


def _without_prefetch(adapter: object, dataset: Any) -> Any:
    options = sys.modules["tensorflow"].data.Options()
    options.experimental_optimization.inject_prefetch = False
    return dataset.with_options(options)


def _backend() -> str:
    return sys.modules["keras"].backend.backend()
