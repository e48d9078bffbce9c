"""Keras on JAX, with ids that do not fit 32 bits."""

import sys

import jax
import keras
import pytest

import xloader as xl

IDS = [1, 2, 3, 4, 5, 6, 2**32 + 7, 8]
rows = xl.write({"id": IDS, "y": [0.0] * 8}, sys.argv[1]).batch(2)


class Echo(keras.Model):
    def __init__(self, **options):
        super().__init__()
        self.shift = self.add_weight(shape=(), initializer="zeros")
        self.compile("sgd", "mse", **options)

    def call(self, features):
        return features["id"] // 2**16 + self.shift


def refused():
    return pytest.raises(xl.SchemaError, match=r"'id' holds 4294967303.*jax_enable_x64")


for batches in (rows.to_tf(label="y"), rows.to_torch(label="y"), rows.to_tf(label="y").take(4).prefetch(1)):
    for run in (Echo().fit, Echo().evaluate, Echo().predict):
        with refused():
            run(batches, verbose=0)
with refused():
    Echo(steps_per_execution=2).fit(rows.to_tf(label="y"), verbose=0)

# What does not reach JAX is left alone.
smaller = rows.to_tf().take(4).map(lambda batch: {"id": batch["id"] // 2**8})
assert Echo().predict(smaller, verbose=0).tolist() == [each // 2**24 for each in IDS]
lookup = keras.layers.IntegerLookup()
lookup.adapt(rows.to_tf().map(lambda batch: batch["id"]))
assert lookup.vocabulary_size() == 9
assert [each for batch in rows.to_tf().as_numpy_iterator() for each in batch["id"]] == IDS

jax.config.update("jax_enable_x64", True)
for batches in (rows.to_tf(), rows.to_torch()):
    assert Echo().predict(batches, verbose=0).tolist() == [each // 2**16 for each in IDS]
