"""The parts of `benchmarks.petastorm_swap` that run in Petastorm's environment, where there is no xloader."""

import importlib
import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

# For each store: its rows, its images' side and their format. A row also holds two arrays and two numbers.
STORES = {"png-32": (32_768, 32, "png"), "jpeg-64": (32_768, 64, "jpeg"), "jpeg-224": (8_192, 224, "jpeg")}
FILES = 16


def write_stores(folder: str) -> None:
    """Writes `STORES` with Spark. The images are patches of the `photo.npy` in `folder`."""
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
    """The CPU seconds that Petastorm's own decoder takes for an image, and nothing else."""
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
