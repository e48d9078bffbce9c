"""Fits a line in JAX, on the default device and under a sharding."""

import json
import sys
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import xloader as xl

data, out, rate, epochs = sys.argv[1], Path(sys.argv[2]), float(sys.argv[3]), int(sys.argv[4])
train = xl.open(data).shuffle(1).batch(8)


@jax.jit
def step(slope, batch):
    return slope - rate * jax.grad(lambda slope: ((slope * batch["x"] - batch["y"]) ** 2).mean())(slope)


def fit(sharding):
    slope, loader = 0.0, train.to_jax(sharding=sharding)
    for batch in (batch for _ in range(epochs) for batch in loader):
        assert batch["x"].devices() == {jax.devices("gpu")[0]}
        slope = step(slope, batch)
    return float(slope)


mesh = Mesh(np.array(jax.devices()[:1]), ("data",))
has_gpu = jax.default_backend() == "gpu"
out.write_text(json.dumps([fit(None), fit(NamedSharding(mesh, PartitionSpec("data")))] if has_gpu else None))
