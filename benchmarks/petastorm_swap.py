"""What changing the import gains: one loop, run under Petastorm and under `xloader.petastorm`.

python -m benchmarks.petastorm_swap DATA
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.data import ensure
from benchmarks.environments import interpreter
from benchmarks.figures import Figure, number

ROOT = Path(__file__).parents[1]
# For each store: its rows, its images' side and their format. A row also holds two arrays and two numbers.
STORES = {"png-32": (32_768, 32, "png"), "jpeg-64": (32_768, 64, "jpeg"), "jpeg-224": (8_192, 224, "jpeg")}
BOUNDS = {"png-32": 3, "jpeg-64": 3, "jpeg-224": 3, "tabular": 1}
FILES = 16


def write_stores(folder: str) -> None:
    """Runs in Petastorm's environment. The images are patches of the photographs that `_ensure_stores` left there."""
    from petastorm import codecs, unischema
    from petastorm.etl.dataset_metadata import materialize_dataset
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    spark = SparkSession.builder.master("local[2]").config("spark.ui.enabled", False).getOrCreate()
    photo = np.load(Path(folder, "photo.npy"))
    for name, (rows, side, image_format) in STORES.items():
        fields = [
            ("id", np.int64, ()),
            ("label", np.int32, ()),
            ("image", np.uint8, (side, side, 3), codecs.CompressedImageCodec(image_format)),
            ("embedding", np.float32, (128,), codecs.NdarrayCodec()),
            ("boxes", np.float32, (None, 4), codecs.NdarrayCodec()),
        ]
        schema = unischema.Unischema("Photos", [unischema.UnischemaField(*field) for field in fields])

        def make_row(index: int, side: int = side, schema: Any = schema) -> Any:
            rng = np.random.default_rng(index)
            top, left = rng.integers(len(photo) - side, size=2)
            image = photo[top : top + side, left : left + side]
            embedding, boxes = rng.random(128, np.float32), rng.random((index % 8, 4), np.float32)
            row = {"id": index, "label": index % 10, "image": image, "embedding": embedding, "boxes": boxes}
            return unischema.dict_to_spark_row(schema, row)

        url = Path(folder, name).as_uri()
        with materialize_dataset(spark, url, schema):
            made = spark.sparkContext.parallelize(range(rows), FILES).map(make_row)
            spark.createDataFrame(made, schema.as_spark_schema()).write.mode("overwrite").parquet(url)


def read_store(package: str, function: str, url: str, settings: dict[str, Any]) -> dict[str, float]:
    """Times whole passes. Opening is left out, since a long run pays for Petastorm's processes only once."""
    open_reader = getattr(importlib.import_module(package), function)
    with open_reader(url, reader_pool_type="dummy") as reader:
        next(reader)  # Pays for the imports.
    counts, wall, cpu, begun = [], 0.0, 0.0, time.perf_counter()
    while time.perf_counter() - begun < 2:
        with open_reader(url, **settings) as reader:
            wall, cpu = wall - time.perf_counter(), cpu - time.process_time()
            counts.append(sum(len(item[0]) if reader.batched_output else 1 for item in reader))
            wall, cpu = wall + time.perf_counter(), cpu + time.process_time()
    return {"rows": max(counts), "rate": sum(counts) / wall, "cpu": cpu / sum(counts)}


def time_opencv(file: str) -> float:
    """Runs in Petastorm's environment. The CPU seconds that its own decoder takes for an image, and nothing else."""
    import pyarrow.parquet as pq

    decode = importlib.import_module("cv2").imdecode
    images = [np.frombuffer(image, np.uint8) for image in pq.read_table(file, columns=["image"])[0].to_pylist()]
    times = []
    for _ in range(5):
        start = time.process_time()
        for image in images:
            decode(image, -1)
        times.append((time.process_time() - start) / len(images))
    return statistics.median(times)


def _call(python: str, function: str, *arguments: Any) -> Any:
    program = (
        "import json, sys; from benchmarks import petastorm_swap as swap; "
        f"print(json.dumps(swap.{function}(*json.loads(sys.argv[1]))))"
    )
    command, quiet = [python, "-c", program, json.dumps(arguments)], os.environ | {"PYTHONWARNINGS": "ignore"}
    done = subprocess.run(command, cwd=ROOT, env=quiet, check=True, stdout=subprocess.PIPE)
    return json.loads(done.stdout.splitlines()[-1])


def _ensure_stores(data: Path, peer: str) -> Path:
    folder = data / "petastorm-swap"
    if not (folder / "done").exists():
        from skimage.data import astronaut

        print(f"Writing {folder}", file=sys.stderr, flush=True)
        folder.mkdir(exist_ok=True)
        np.save(folder / "photo.npy", astronaut())
        _call(peer, "write_stores", str(folder))
        (folder / "done").touch()
    return folder


def _compare(case: str, function: str, store: Path, peer: str, rounds: int) -> Figure:
    cores = len(os.sched_getaffinity(0))
    threads = {"workers_count": cores}
    choices: list[dict[str, Any]] = [{}, threads, {**threads, "reader_pool_type": "process"}]

    def theirs(settings: dict[str, Any]) -> dict[str, float]:
        return _call(peer, "read_store", "petastorm", function, store.as_uri(), settings)

    def ours(settings: dict[str, Any]) -> dict[str, float]:
        return _call(sys.executable, "read_store", "xloader.petastorm", function, store.as_uri(), settings)

    files = sorted(store.glob("*.parquet"))
    for file in files:
        file.read_bytes()  # Into the page cache.
    trials = [(theirs(settings), settings) for settings in choices]
    fastest, best = max(trials, key=lambda trial: trial[0]["rate"])
    pairs = [(theirs(best) if turn else fastest, ours(best)) for turn in range(rounds)]
    if len({result["rows"] for pair in pairs for result in pair}) != 1:
        raise SystemExit(f"{case}: the readers gave different numbers of rows: {pairs}")
    old, new = (
        {key: statistics.median(pair[side][key] for pair in pairs) for key in ("rate", "cpu")} for side in (0, 1)
    )
    note = f"{number(new['rate'])} against {number(old['rate'])} rows/s with {best or 'the defaults'}"
    # Petastorm's least with threads: the time of other processes is not counted.
    least = min(result["cpu"] for result, settings in trials if "reader_pool_type" not in settings)
    note += f"; CPU µs a row: {number(1e6 * new['cpu'])} against {number(1e6 * least)}"
    if case in STORES:
        note += f", of which OpenCV's decoder takes {number(1e6 * _call(peer, 'time_opencv', str(files[0])))}"
    return Figure(case, f"{function}, over Petastorm", new["rate"] / old["rate"], "x", BOUNDS[case], note=note)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds the stores and Petastorm's environment")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cases", nargs="+", choices=BOUNDS, default=list(BOUNDS))
    options = parser.parse_args()
    data = options.data.resolve()
    peer = interpreter(data, "petastorm")
    for case in options.cases:
        if case in STORES:
            function, store = "make_reader", _ensure_stores(data, peer) / case
        else:
            function, store = "make_batch_reader", ensure(data, case) / "parquet"
        print(_compare(case, function, store, peer, options.rounds), flush=True)


if __name__ == "__main__":
    main()
