"""The shuffles that are compared. Each gives the stored positions of one epoch's rows, batch by batch.

A reader runs in a process and an environment of its own, so it imports its library when it is called.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import ArrayLike

BATCH = 256


def _files(folder: Path) -> list[str]:
    return sorted(map(str, folder.iterdir()))


def _uniform(folder: Path, seed: int) -> Iterator[ArrayLike]:
    yield np.random.default_rng(seed).permutation(sum(pq.read_metadata(file).num_rows for file in _files(folder)))


def _xloader(folder: Path, seed: int, **options: Any) -> Iterator[ArrayLike]:
    import xloader as xl

    for batch in xl.open(folder).shuffle(seed=seed, **options).batch(BATCH):
        yield batch["position"].copy()  # A view would keep the batch's buffer.


def _tf_data(folder: Path, seed: int, buffer: int) -> Iterator[ArrayLike]:
    import tensorflow as tf

    files = _files(folder)
    batches = (
        tf.data.Dataset.from_tensor_slices(files)
        .shuffle(len(files), seed=seed)
        .interleave(tf.data.TFRecordDataset, cycle_length=len(files), num_parallel_calls=tf.data.AUTOTUNE)
        .shuffle(buffer, seed=seed)
        .batch(BATCH)
    )
    for records in batches:
        yield tf.io.parse_example(records, {"position": tf.io.FixedLenFeature([], tf.int64)})["position"].numpy()


def _petastorm(folder: Path, seed: int, buffer: int) -> Iterator[ArrayLike]:
    import torch
    from petastorm import make_batch_reader
    from petastorm.pytorch import BatchedDataLoader

    torch.manual_seed(seed)  # for the loader's queue
    reader = make_batch_reader(folder.as_uri(), shuffle_row_groups=True, shuffle_rows=True, seed=seed)
    with BatchedDataLoader(reader, BATCH, shuffling_queue_capacity=buffer) as loader:
        for batch in loader:
            yield batch["position"].numpy().copy()


def _hugging_face(folder: Path, seed: int, buffer: int) -> Iterator[ArrayLike]:
    import datasets

    files = _files(folder)
    rows = datasets.IterableDataset.from_parquet(files).reshard().with_format("arrow")
    shuffled = rows.shuffle(seed=seed, buffer_size=buffer, max_buffer_input_shards=len(files))
    for table in shuffled.iter(BATCH):
        yield table["position"].to_numpy().copy()


@dataclass(frozen=True)
class Reader:
    title: str
    read: Callable[..., Iterable[ArrayLike]]
    library: str
    layout: str = "parquet"
    environment: str | None = None

    @property
    def is_peer(self) -> bool:
        return self.library not in ("numpy", "xloader")


READERS = {
    "uniform": Reader("Uniform permutation", _uniform, "numpy"),
    "xloader": Reader("xloader", _xloader, "xloader"),
    "xloader-64mb": Reader('xloader, memory="64MB"', partial(_xloader, memory="64MB"), "xloader"),
    "tf.data": Reader("tf.data", _tf_data, "tensorflow", layout="tfrecord"),
    "petastorm": Reader("Petastorm", _petastorm, "petastorm", environment="petastorm"),
    "hugging-face": Reader("Hugging Face streaming", _hugging_face, "datasets", environment="peers"),
}


def record(name: str, folder: str | Path, target: str | Path, settings: dict[str, int]) -> None:
    reader = READERS[name]
    order = np.concatenate(list(reader.read(Path(folder), **settings)))
    np.savez(target, order=order, library=f"{reader.library} {sys.modules[reader.library].__version__}")
