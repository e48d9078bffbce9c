"""Datasets whose rows know their own number."""

import json
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from support.tfrecords import write_examples

import xloader as xl

FORMATS = ["parquet", "tfrecord", "gzip"]


def write_table(path, table, kind, group=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    if kind == "parquet":
        pq.write_table(table, path, row_group_size=group)
    else:
        write_examples(path, table, "gzip" if kind == "gzip" else "none")
    return path


def write_numbered(folder, file_rows, kind="parquet", group=None, first=0, **columns):
    """A file for each entry of `file_rows`, with an `id` column. Other columns are functions of an id."""
    for index, rows in enumerate(file_rows):
        numbers = range(first, first + rows)
        table = {"id": pa.array(numbers, pa.int64())} | {
            name: list(map(make, numbers)) for name, make in columns.items()
        }
        write_table(folder / f"part-{index}.{kind}", pa.table(table), kind, group)
        first += rows
    return folder


def steps(batches):
    """Each batch's ids, without stand-ins. Of a dataset, those of its first loop."""
    batches = batches.to_numpy() if isinstance(batches, xl.Dataset) else batches
    return [np.asarray(b["id"])[np.asarray(b["_valid"]) if "_valid" in b else ...].tolist() for b in batches]


def ids(batches):
    return [number for step in steps(batches) for number in step]


def workers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("xloader")]


def on_ranks(dataset, world, batch, remainder="pad", lanes=None, state=None):
    shards = [dataset.shard(rank, world, lanes=lanes).batch(batch, remainder=remainder) for rank in range(world)]
    return [shard if state is None else shard.resume(json.loads(json.dumps(state))) for shard in shards]
