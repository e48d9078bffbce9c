"""The threads, decoding and torch tensors that peers leave to their users, written with care for speed."""

import io
import math
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from PIL import Image

from benchmarks.contenders.hashing import ids_of
from benchmarks.contenders.job import Batch, Job
from benchmarks.workloads import IMAGE_SIZE, Workload

# A batch's finished tensors, and its columns that are still to be converted.
Piece = tuple[Batch, pa.Table | None]


def map_ahead(pool: Executor, function: Callable[[Any], Any], items: Iterable[Any], depth: int) -> Iterator[Any]:
    """`map`, run in `pool` up to `depth` items ahead of the consumer."""
    running: deque[Future[Any]] = deque()
    for item in items:
        running.append(pool.submit(function, item))
        if len(running) > depth:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def augment(jpeg: bytes) -> np.ndarray:
    """ImageNet's random resized crop and flip, on Pillow as torchvision does it."""
    image = Image.open(io.BytesIO(jpeg))
    width, height = math.inf, math.inf
    while width > image.width or height > image.height:
        side = math.sqrt(random.uniform(0.08, 1) * image.width * image.height)
        stretch = math.sqrt(4 / 3) ** random.uniform(-1, 1)
        width, height = side * stretch, side / stretch
    left, top = random.uniform(0, image.width - width), random.uniform(0, image.height - height)
    crop = image.resize(IMAGE_SIZE, Image.Resampling.BILINEAR, (left, top, left + width, top + height))
    return np.asarray(crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.getrandbits(1) else crop)


def from_arrow(rows: pa.Table, workload: Workload) -> Batch:
    batch: Batch = {}
    for name, chunks in zip(rows.column_names, rows.columns, strict=True):
        column = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
        if name == "ids":
            lengths = np.diff(column.offsets)
            filled = lengths[:, None] > np.arange(lengths.max())
            padded = np.zeros(filled.shape, np.int64)
            padded[filled] = column.flatten()
            batch[name] = torch.from_numpy(padded)
        elif name == "image" and workload.decode_images:
            batch[name] = torch.from_numpy(np.stack([augment(jpeg) for jpeg in column.to_pylist()]))
        elif name in workload.hashed and not pa.types.is_integer(column.type):
            encoded = column.dictionary_encode()
            batch[name] = torch.from_numpy(ids_of(encoded.dictionary.to_pylist())[encoded.indices.to_numpy()])
        elif pa.types.is_primitive(column.type):
            batch[name] = torch.from_numpy(column.to_numpy(zero_copy_only=False))
        else:
            batch[name] = column.to_pylist()
    return batch


def moved(batch: Batch, device: str | None) -> Batch:
    return {name: tensor.to(device, non_blocking=True) for name, tensor in batch.items()} if device else batch


def cut(rows: pa.Table, workload: Workload, device: str | None = None) -> Iterator[Piece]:
    """Makes one tensor of each column of numbers, on the calling thread. Its batches are views of that."""
    numbers = [each.name for each in rows.schema if pa.types.is_primitive(each.type) or each.name in workload.hashed]
    whole = moved(from_arrow(rows.select(numbers), workload), device)
    views = [tensor.split(workload.batch) for tensor in whole.values()]
    rest = rows.drop_columns(numbers)
    return (
        (
            dict(zip(numbers, tensors, strict=True)),
            rest.slice(step * workload.batch, workload.batch) if rest.num_columns else None,
        )
        for step, tensors in enumerate(zip(*views, strict=True))
    )


def finish(pieces: Iterable[Piece], job: Job, pool: Executor, device: str | None = None) -> Iterable[Batch]:
    def convert(piece: Piece) -> Batch:
        tensors, rest = piece
        return tensors if rest is None else tensors | moved(from_arrow(rest, job.workload), device)

    if job.workload.decode_images:  # Only that releases the GIL for long enough to repay a thread.
        return job.mapped(map_ahead(pool, convert, pieces, 2 * job.cores))
    return job.mapped(map(convert, pieces))
