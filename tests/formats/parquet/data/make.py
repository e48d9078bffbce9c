"""Writes files whose pages begin and end inside rows. Run it with pyarrow 11: later versions end a page with a row."""

import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

rng = random.Random(0)


def some(make):
    return None if rng.random() < 0.1 else [make() for _ in range(rng.choice([0, 1, 3, 9, 40]))]


def word():
    return rng.choice([None, "a", "bb", str(rng.randrange(99))])


def column(make, kind):
    return pa.array([make() for _ in range(40)], kind)


pair = pa.struct({"number": pa.int32(), "word": pa.string()})
table = pa.table(
    {
        "numbers": column(lambda: some(lambda: rng.choice([None, rng.randrange(99)])), pa.list_(pa.int32())),
        "fixed": column(lambda: [rng.randrange(99) for _ in range(7)], pa.list_(pa.int16(), 7)),
        "flags": column(lambda: [[rng.random() < 0.5] * 3] * 2, pa.list_(pa.list_(pa.bool_(), 3), 2)),
        "deep": column(lambda: some(lambda: [word()] * rng.randrange(3)), pa.list_(pa.list_(pa.string()))),
        "pairs": column(lambda: some(lambda: {"number": rng.randrange(9), "word": word()}), pa.list_(pair)),
    }
)
layout = {"write_batch_size": 25, "data_page_size": 1, "dictionary_pagesize_limit": 100, "write_statistics": False}
for version, codec in [("1.0", "snappy"), ("1.0", "zstd"), ("2.0", "gzip")]:
    path = Path(__file__).with_name(f"cut-rows-{version[0]}-{codec}.parquet")
    pq.write_table(table, path, data_page_version=version, compression=codec, **layout)
