"""Builds the `tf.data.Dataset`.

A call from TensorFlow into Python costs as much for each array as a small batch takes to make. So one
`numpy_function` fetches several small batches at a time. `from_generator` is not used at all: besides being slower, it
changes how malloc behaves for the whole process, and logs an error if its iterator lives until exit.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from xloader.engine.recipe import Recipe
from xloader.errors import SchemaError
from xloader.facades.targets import Targets
from xloader.facades.tensorflow import interrupts
from xloader.facades.tensorflow.bridge import Bridge
from xloader.facades.tensorflow.eager import with_quick_loops
from xloader.runtime.frameworks import keras_distribution


class _Bookmark:
    """The place of the latest batch that was taken. A table, since a strategy would mirror a variable."""

    def __init__(self) -> None:
        with tf.init_scope(), tf.device("CPU"):
            self._table = tf.lookup.experimental.MutableHashTable(
                tf.int64, tf.int64, [-1, 0], checkpoint=False, experimental_is_anonymous=True
            )

    def read(self) -> tf.Tensor:
        return self._table.lookup(tf.constant(0, tf.int64))

    def write(self, place: tf.Tensor) -> None:
        self._table.insert(tf.constant(0, tf.int64), place)


def _map_inline(dataset: tf.data.Dataset, function: Callable[..., Any]) -> tf.data.Dataset:
    """`Dataset.map` sends each element to a pool of threads and back, which takes longer than making a batch."""
    from tensorflow.python.data.ops.map_op import _MapDataset  # Private, so only stacks that need a map use it.

    return _MapDataset(dataset, function, use_inter_op_parallelism=False, preserve_cardinality=True)


def tf_dataset(recipe: Recipe, targets: Targets, epoch: int | None, spec: dict[str, Any] | None) -> tf.data.Dataset:
    bridge = Bridge(recipe, spec)
    if epoch is not None:
        bridge.set_epoch(epoch)
    signature, cardinality = bridge.signature, bridge.cardinality()
    targets.check(signature.specs)
    if cardinality == tf.data.UNKNOWN_CARDINALITY:  # Stacks need it to know which fetch is the last.
        bridge.stacks = None
    if not signature.dtypes:
        # Empty TFRecord files have no columns, and tf.data has no element without a tensor.
        if cardinality:
            raise SchemaError("The batches have no columns, which a tf.data.Dataset cannot hold. Select at least one.")
        return tf.data.Dataset.range(0)

    interrupts.listen()
    plainly, stacks = tf.autograph.experimental.do_not_convert, bridge.stacks
    bookmark = _Bookmark() if bridge.marks_places else None
    needs_a_map = stacks and (stacks.padded or bookmark)

    def open_pass(_: tf.Tensor) -> tuple[tf.Tensor, ...]:
        return tuple(tf.numpy_function(bridge.open_pass, [bookmark.read()] if bookmark else [], [tf.int64] * 2))

    def fetch(token: tf.Tensor) -> Any:
        dtypes = (stacks or signature).dtypes + [tf.int64] * bridge.marks_places
        flat = iter(tf.nest.flatten(tf.numpy_function(bridge.fetch, [token], dtypes, name="xloader")))
        batch = (stacks or signature).restore(flat)
        if stacks is None:
            return targets.arrange(batch)
        places = (tf.ensure_shape(each, [None, 2]) for each in flat)
        # Unlike `unbatch`, this hands out slices without copying them.
        return tf.data.Dataset.from_tensor_slices((batch, *places) if needs_a_map else targets.arrange(batch))

    def take_out(batch: dict[str, Any], *place: tf.Tensor) -> Any:
        assert stacks
        if bookmark:
            bookmark.write(*place)
        return targets.arrange(stacks.cut(batch))

    # Each function in the graph adds milliseconds to the start of every epoch, so there are few.
    opened = tf.data.Dataset.range(1).map(plainly(open_pass))
    tokens = opened.flat_map(plainly(lambda token, steps: tf.data.Dataset.from_tensors(token).repeat(steps)))
    dataset = tokens.flat_map(plainly(fetch)).take(cardinality) if stacks else tokens.map(plainly(fetch))
    if needs_a_map:
        dataset = _map_inline(dataset, plainly(take_out))
    if cardinality != tf.data.UNKNOWN_CARDINALITY:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(cardinality))
    options = tf.data.Options()
    # The engine prefetches already, and a prefetch that the user did not ask for could use up an epoch in a peek.
    options.experimental_optimization.inject_prefetch = False
    # The tuner's thread often sleeps through the end of an epoch, which then has to wait for it to wake.
    options.autotune.enabled = False
    if recipe.shard is not None:
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    dataset = with_quick_loops(dataset.with_options(options))
    # Keras's own sharding starts with this call, on the thread that knows its distribution.
    dataset.rebatch = partial(_rebatch, bridge, copy.copy(dataset))
    return dataset


def _rebatch(bridge: Bridge, dataset: tf.data.Dataset, *arguments: Any, **options: Any) -> tf.data.Dataset:
    bridge.check_job(keras_distribution())
    return dataset.rebatch(*arguments, **options)
