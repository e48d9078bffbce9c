"""A million vectors of 1 KiB, stored sorted by 100 labels. Each layout holds the same rows, in DATA/sorted/<layout>."""

import gzip
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.random import Generator
from numpy.typing import NDArray

from benchmarks.data import write_tfrecord

ROWS, LABELS, WIDTH, FILES = 1_000_000, 100, 256, 16
# The classes overlap, so that no order reaches an accuracy of 100% and hides a difference.
_CENTRES = 0.22 * np.random.default_rng(100).standard_normal((LABELS, WIDTH), np.float32)


def row_count(scale: float) -> int:
    return round(ROWS * scale)


def stored_labels(rows: int) -> NDArray[np.int64]:
    return np.arange(rows) * LABELS // rows


def draw_vectors(rng: Generator, labels: NDArray[np.int64]) -> NDArray[np.float32]:
    vectors = rng.standard_normal((len(labels), WIDTH), np.float32)
    vectors += _CENTRES[labels]
    return vectors


def stored_vectors(rows: int) -> NDArray[np.float32]:
    return draw_vectors(np.random.default_rng(101), stored_labels(rows))


def ensure(data: Path, layout: str, scale: float = 1) -> Path:
    """The folder of `layout`, written first if it is missing. Each scale has folders of its own."""
    folder = root(data, scale) / layout
    if not folder.exists():
        print(f"Writing {folder}", file=sys.stderr, flush=True)
        draft = folder.with_suffix(".draft")
        draft.mkdir(parents=True, exist_ok=True)
        LAYOUTS[layout](draft, data, scale)
        draft.rename(folder)
    return folder


def root(data: Path, scale: float) -> Path:
    return data / "sorted" if scale == 1 else data / f"scale-{scale:g}" / "sorted"


def _tables(rows: int, files: int) -> list[pa.Table]:
    vectors = pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * WIDTH, stored_vectors(rows).ravel())
    table = pa.table({"position": np.arange(rows), "label": stored_labels(rows), "vector": vectors})
    return [table[rows * number // files : rows * (number + 1) // files] for number in range(files)]


def _write_parquet(folder: Path, data: Path, scale: float, *, files: int, page_index: bool = False) -> None:
    for number, table in enumerate(_tables(row_count(scale), files)):
        pq.write_table(table, folder / f"part-{number:03}.parquet", write_page_index=page_index)


def _write_tfrecords(folder: Path, data: Path, scale: float) -> None:
    for number, table in enumerate(_tables(row_count(scale), FILES)):
        write_tfrecord(table, folder / f"part-{number:03}.tfrecord")


def _write_gzip(folder: Path, data: Path, scale: float) -> None:
    # zlib, as in TensorFlow's writer: where a reader can enter the stream depends on the compressor.
    with gzip.open(folder / "all.tfrecord.gz", "wb", compresslevel=1) as compressed:
        for path in sorted(ensure(data, "tfrecord", scale).iterdir()):
            with path.open("rb") as plain:
                shutil.copyfileobj(plain, compressed, 1 << 22)


LAYOUTS: dict[str, Callable[[Path, Path, float], None]] = {
    "parquet": partial(_write_parquet, files=FILES),
    "one-group": partial(_write_parquet, files=1),
    "many-files": partial(_write_parquet, files=256),
    "page-index": partial(_write_parquet, files=FILES, page_index=True),
    "tfrecord": _write_tfrecords,
    "gzip": _write_gzip,
}
