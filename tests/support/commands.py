"""Runs the `xloader` command, and makes the data that its tests share."""

import datetime
import decimal
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
from support.tfrecords import write_examples

import xloader as xl

COMMAND = [sys.executable, "-m", "xloader"]
HOSTILE_NAMES = ["<script>alert(1)</script>", "[bold]", "\x1b[31mred"]


def environment():
    return os.environ | {"PYTHONPATH": str(Path(xl.__file__).parents[1]), "COLUMNS": "80", "PYTHONUTF8": "1"}


def run(*arguments, status=0):
    """Whatever the input, there is no traceback, and no control character reaches the terminal."""
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, encoding="utf-8", env=environment())
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    assert (done.stdout + done.stderr).replace("\n", "").isprintable()
    return done


def run_json(*arguments, status=0):
    def refuse(constant):
        raise AssertionError(f"{constant} is no JSON")

    return json.loads(run(*arguments, "--json", status=status).stdout, parse_constant=refuse)


def numbered(rows, first=0):
    ids = np.arange(first, first + rows)
    return pa.table({"id": ids, "x": (ids / 4).astype(np.float32), "label": ids % 3})


def write_shards(folder, kind, count=3, rows=40):
    folder.mkdir(parents=True)
    paths = [folder / f"data-{number:05}-of-{count:05}.{kind}" for number in range(count)]
    for number, path in enumerate(paths):
        table = numbered(rows, number * rows)
        if kind == "parquet":
            pq.write_table(table, path, row_group_size=rows // 2, write_page_checksum=True)
        else:
            write_examples(path, table)
    return paths


def write_table(path, columns, **options):
    pq.write_table(pa.table(columns), path, **options)
    return path


def flip_byte(path, place):
    data = bytearray(path.read_bytes())
    data[place] ^= 0x55
    path.write_bytes(data)


def encoded_image(colour, size=(64, 32), kind="PNG"):
    PIL.Image.new("RGB", size, colour).save(stream := io.BytesIO(), kind)
    return stream.getvalue()


def read_table(paths, **options):
    dataset = xl.open(paths, **options)
    stored = dataset.decode(dict.fromkeys(dataset.schema.names))
    return pa.Table.from_batches(list(stored.batch(1000).to_arrow()), dataset.schema)


def awkward_table():
    """What an Example cannot hold. The folders in tests/tools/golden were converted from it, so it must not change."""
    point = pa.struct({"x": pa.float64(), "tag": pa.string()})
    tensors = pa.array([[1, 2, 3, 4], [5, 6, 7, 8], [0, 0, 0, 0]], pa.list_(pa.int16(), 4))
    return pa.table(
        {
            "plain": [1, None, -(2**63)],
            "double": [0.1, None, -1e300],
            "huge": pa.array([2**64 - 1, 0, None], pa.uint64()),
            "flag": [True, None, False],
            "text": ["café", "", None],
            "at": pa.array([1, None, 1_700_000_000], pa.timestamp("s", "Europe/Paris")),
            "day": [datetime.date(9999, 12, 31), None, datetime.date(1, 1, 1)],
            "price": pa.array([decimal.Decimal("-0.0000000001"), None, 10**20], pa.decimal128(38, 10)),
            "point": pa.array([{"x": 1.5, "tag": None}, None, {"x": None, "tag": None}], point),
            "gaps": [[1, None, 3], [], None],
            "steps": pa.array([[[1.5], [], None, [None, 2]], None, []], pa.list_(pa.list_(pa.float32()))),
            "boxes": pa.array([[[0, 1], [2, 3]], [], None], pa.list_(pa.list_(pa.float32(), 2))),
            "deep": [[[["a"], None], []], None, [[[None, "b"]]]],
            "points": pa.array([[{"x": 2.5, "tag": "a"}, None], None, []], pa.list_(point)),
            "counts": pa.array([[("a", 1), ("b", None)], None, []], pa.map_(pa.string(), pa.int8())),
            "grid": pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(pa.int16(), [2, 2]), tensors),
            "nothing": pa.nulls(3),
        }
    )
