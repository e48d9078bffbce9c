"""One of two real JAX processes, with two CPU devices each. It reports what it got, or how it was refused."""

import json
import pickle
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxlib import _jax

import xloader as xl
from xloader.jax import data_rank

folder, address, rank = Path(sys.argv[1]), f"127.0.0.1:{sys.argv[2]}", int(sys.argv[3])
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
# JAX has no setting for this, and would listen at the address of the host's name.
_jax.make_gloo_tcp_collectives = partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")

rows = xl.open(folder / "data").shuffle(3)
early = rows.shard().batch(8, remainder="drop").to_jax()  # This must not start JAX's back ends.
jax.distributed.initialize(address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address)
devices = np.array(jax.devices())


def over(order, *spec):
    return NamedSharding(Mesh(devices[np.array(order)], ("data", "model")[: np.ndim(order)]), P(*spec))


def whole(array):
    return jax.jit(_same, out_shardings=NamedSharding(array.sharding.mesh, P()))(array)


def _same(array):
    return array


def ids(loader, name="id"):
    return [whole(batch[name]).addressable_data(0).tolist() for batch in loader]


def refusal(dataset, sharding):
    try:
        for _ in dataset.to_jax(sharding=sharding):
            pass
    except xl.Error as error:
        return str(error)


def widened(batch):
    return batch | {"wide": np.repeat(batch["id"][:, None], 4, axis=1) * 4 + np.arange(4)}


plain, shared, grid = over([0, 1, 2, 3], "data"), over([[0, 2], [1, 3]], "data"), [[0, 2], [1, 3]]
sharded, lists = rows.shard().batch(8), xl.open(folder / "lists.parquet").shard().batch(2)
loader = sharded.to_jax(sharding=plain)
first = iter(loader)
head = ids([next(first) for _ in range(3)])
report = {
    "early": [batch["id"].tolist() for batch in early],
    "state": loader.state_dict(),
    "plain": head + ids(first),
    "pickled": ids(pickle.loads(pickle.dumps(loader))),
    "reversed": ids(sharded.to_jax(sharding=over([3, 2, 1, 0], "data"))),
    "interleaved": ids(sharded.to_jax(sharding=over([0, 2, 1, 3], "data"))),
    "mapped": ids(sharded.map(widened).to_jax(sharding=plain), "wide"),
    "ranks": [data_rank(plain), data_rank(shared)],
    "replicated": ids(rows.shard(*data_rank(shared)).batch(8).to_jax(sharding=shared)),
    "columns": ids(rows.batch(8).map(widened).to_jax(sharding=over(grid, "data", "model")), "wide"),
    "local": [batch["id"].tolist() for batch in sharded.to_jax(sharding=over([2 * rank, 2 * rank + 1], "data"))],
    "resumed": ids(sharded.resume(rows.shard(0, 1).batch(16).state_after(2)).to_jax(sharding=plain)),
    "padded": ids(lists.decode(items=xl.Pad(8)).to_jax(sharding=plain), "items"),
    "refused": {
        "no shard": refusal(xl.open(folder / "data").batch(8), plain),
        "other shard": refusal(rows.shard(rank, 3).batch(8), plain),
        "shard by process": refusal(sharded, shared),
        "last step": refusal(xl.open(folder / "data").slice(0, 98).shard().batch(8), plain),
        "widths": refusal(lists.decode(items=xl.Pad()), plain),
        "mapped widths": refusal(lists.decode(items=xl.Pad()).map(dict), plain),
        "later widths": refusal(sharded.map(lambda batch: {"id": np.zeros((8, 1 + (np.ptp(batch["id"]) > 7)))}), plain),
        "scalar": refusal(sharded.take(1).map(lambda batch: {"sum": np.array(batch["id"].sum())}), plain),
        "uneven mesh": refusal(sharded, over([0, 1, 2], "data")),
    },
}


@jax.jit
def step(slope, features, y, valid):
    return slope - 0.1 * jax.grad(lambda slope: (valid * (slope * features["x"] - y) ** 2).sum() / valid.sum())(slope)


slope, train = 0.0, rows.shard().batch(8, remainder="pad").repeat(3)
for batch in train.to_jax(label="y", weight="_valid", sharding=plain):
    slope = jax.block_until_ready(step(slope, *batch))
report["slope"] = float(slope.addressable_data(0))
(folder / f"{rank}.json").write_text(json.dumps(report))
