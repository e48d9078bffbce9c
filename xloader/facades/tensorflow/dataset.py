"""The graph of the `tf.data.Dataset` that `to_tf()` returns.

A call from TensorFlow into Python costs as much for each array as a small batch takes to make. So one
`numpy_function` fetches several small batches at a time. `from_generator` is not used at all: besides being slower, it
changes how malloc behaves for the whole process, and logs an error if its iterator lives until exit.
"""

import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import tensorflow as tf

from xloader.engine.recipe import Recipe
from xloader.errors import SchemaError
from xloader.facades.targets import Targets
from xloader.facades.tensorflow.jax_guard import guarded
from xloader.facades.tensorflow.loader import GraphLoader
from xloader.integrations import keras
from xloader.integrations.tensorflow import map_inline
from xloader.runtime import interrupts
from xloader.runtime.frameworks import keras_distribution

# The stages of tf.data that give one batch for each that they take, in the same order.
_ONE_FOR_ONE = ("map", "prefetch", "with_options")


@dataclass(frozen=True)
class Origin:
    """What a `tf.data.Dataset` is made of: a `loader`, and the `stages` after it that keep its batches apart."""

    loader: GraphLoader
    targets: Targets
    stages: tuple[tuple[str, tuple[Any, ...], dict[str, Any]], ...] = ()

    @staticmethod
    def of(dataset: tf.data.Dataset) -> "Origin | None":
        return getattr(dataset, "_xloader_origin", None)

    def remake(self, recipe: Recipe) -> tf.data.Dataset:
        """The same dataset over other rows."""
        # Another snapshot of a table may have other columns.
        is_alike = [each.schema for each in recipe.sources] == self.loader.schemas
        dataset = _graph(
            GraphLoader(recipe, None, like=self.loader.signature if is_alike else None), recipe, self.targets
        )
        for name, arguments, options in self.stages:
            dataset = getattr(dataset, name)(*arguments, **options)
        return dataset


class _LastTag:
    """The tag of the last batch that was taken. A table, since a strategy would mirror a variable."""

    def __init__(self) -> None:
        with tf.init_scope(), tf.device("CPU"):
            self._table = tf.lookup.experimental.MutableHashTable(
                tf.int64, tf.int64, [-1, 0], checkpoint=False, experimental_is_anonymous=True
            )

    def read(self) -> tf.Tensor:
        return self._table.lookup(tf.constant(0, tf.int64))

    def write(self, tag: tf.Tensor) -> None:
        self._table.insert(tf.constant(0, tf.int64), tag)


def tf_dataset(recipe: Recipe, targets: Targets, epoch: int | None, spec: dict[str, Any] | None) -> tf.data.Dataset:
    loader = GraphLoader(recipe, spec)
    if epoch is not None:
        loader.set_epoch(epoch)
        keras.note_position(loader)
    return _graph(loader, recipe, targets)


def _graph(loader: GraphLoader, recipe: Recipe, targets: Targets) -> tf.data.Dataset:
    signature, cardinality = loader.signature, loader.cardinality()
    targets.check(signature.specs)
    if cardinality == tf.data.UNKNOWN_CARDINALITY:  # Bundles need it to know which fetch is the last.
        loader.bundles = None
    if not signature.dtypes:
        # Empty TFRecord files have no columns, and tf.data has no element without a tensor.
        if cardinality:
            raise SchemaError("The batches have no columns, which a tf.data.Dataset cannot hold. Select at least one.")
        return tf.data.Dataset.range(0)

    interrupts.listen()
    unconverted, bundles = tf.autograph.experimental.do_not_convert, loader.bundles
    last_tag = _LastTag() if loader.tags_steps else None
    needs_a_map = bundles and (not bundles.is_stacked or last_tag)

    def open_pass(_: tf.Tensor) -> tf.data.Dataset:
        opener = loader.open_kept_pass if tf.executing_eagerly() else loader.open_pass
        token, steps = tf.numpy_function(opener, [last_tag.read()] if last_tag else [], [tf.int64] * 2)
        # The count needs a node of its own: tf.data's noop_elimination crashes on one that is an op's second output.
        return tf.data.Dataset.from_tensors(token).repeat(tf.ensure_shape(steps, []))

    def fetch(token: tf.Tensor) -> Any:
        dtypes = (bundles or signature).dtypes + [tf.int64] * loader.tags_steps
        flat = iter(tf.nest.flatten(tf.numpy_function(loader.fetch, [token], dtypes, name="xloader")))
        batch = (bundles or signature).restore(flat)
        if bundles is None:
            return targets.arrange(batch)
        tags = (tf.ensure_shape(each, [None, 2]) for each in flat)
        # Unlike `unbatch`, this hands out slices without copying them.
        return tf.data.Dataset.from_tensor_slices((batch, *tags) if needs_a_map else targets.arrange(batch))

    def finish_batch(batch: Any, *tag: tf.Tensor) -> Any:
        assert bundles
        if last_tag:
            last_tag.write(*tag)
        return targets.arrange(bundles.trim(batch))

    # Each function in the graph adds milliseconds to the start of every epoch, so there are few.
    tokens = tf.data.Dataset.range(1).flat_map(unconverted(open_pass))
    dataset = tokens.flat_map(unconverted(fetch)).take(cardinality) if bundles else tokens.map(unconverted(fetch))
    if needs_a_map:
        dataset = map_inline(dataset, unconverted(finish_batch))
    if cardinality != tf.data.UNKNOWN_CARDINALITY:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(cardinality))
    options = tf.data.Options()
    # The engine prefetches already, and a prefetch that the user did not ask for could use up an epoch in a peek.
    options.experimental_optimization.inject_prefetch = False
    # The tuner's thread often sleeps through the end of an epoch, which then has to wait for it to wake.
    options.autotune.enabled = False
    if recipe.shard is not None:
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return _with_origin(guarded(dataset.with_options(options)), Origin(loader, targets))


def _with_origin(dataset: tf.data.Dataset, origin: Origin) -> tf.data.Dataset:
    plain = copy.copy(dataset)
    for name in ("apply", "rebatch", "shard", "unbatch", *_ONE_FOR_ONE):
        setattr(dataset, name, partial(_add_stage, origin, plain, name))
    dataset._xloader_origin = origin
    return dataset


def _add_stage(origin: Origin, plain: tf.data.Dataset, name: str, /, *arguments: Any, **options: Any) -> Any:
    # Keras adds its own sharding on the thread that knows its distribution, which a pass does not run on.
    if keras.is_calling():
        origin.loader.check_job(keras_distribution())
    dataset = getattr(plain, name)(*arguments, **options)
    if name not in _ONE_FOR_ONE:
        return dataset
    return _with_origin(dataset, replace(origin, stages=(*origin.stages, (name, arguments, options))))
