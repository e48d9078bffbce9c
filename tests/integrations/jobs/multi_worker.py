"""One worker of a MultiWorkerMirroredStrategy job, which sums each step's row numbers over all workers."""

import json
import sys
from pathlib import Path

import tensorflow as tf

import xloader as xl

data, out = map(Path, sys.argv[1:])
strategy = tf.distribute.MultiWorkerMirroredStrategy()
train = xl.open(data).shuffle(1).shard().batch(4)


@tf.function(reduce_retracing=True)
def total(batch):
    return strategy.reduce("SUM", strategy.run(lambda part: tf.reduce_sum(part["id"]), (batch,)), axis=None)


def epoch(batches):
    steps = [(strategy.experimental_local_results(batch["id"])[0], total(batch)) for batch in batches]
    return {"rows": [rows.numpy().tolist() for rows, _ in steps], "totals": [int(each) for _, each in steps]}


from_function = strategy.distribute_datasets_from_function(lambda _: train.to_tf())
split = strategy.experimental_distribute_dataset(train.to_tf())
report = {
    "lengths": [len(train), int(from_function.cardinality)],
    "from function": [epoch(from_function), epoch(from_function)],
    "split": [epoch(split), epoch(split)],
    "state": train.state_after(len(train) + 5),
}
(out / f"{strategy.cluster_resolver.task_id}.json").write_text(json.dumps(report))
# A worker that left first would take the cluster down with it.
strategy.reduce("SUM", strategy.run(tf.function(lambda: tf.constant(1.0))), axis=None)
