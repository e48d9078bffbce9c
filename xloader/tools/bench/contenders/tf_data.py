"""A tf.data pipeline as its performance guide has it: interleaved files, one parse for a whole batch, prefetch."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from xloader.tools.bench.contenders import from_numpy
from xloader.tools.bench.job import IMAGE_SIZE, ParsedFeature, Passes, TimingJob


def shuffled_batches(
    files: Sequence[str],
    *,
    compression: str,
    buffer_rows: int,
    batch: int,
    record_maps: Sequence[Callable[[Any], Any]] = (),
    batch_maps: Sequence[Callable[[Any], Any]] = (),
    setting: str,
    cores: int,
) -> tf.data.Dataset:
    """Batches of records, through `record_maps` before they are batched and `batch_maps` after."""
    readers, mappers = {
        "parallel readers": (cores, cores),
        "one reader": (None, 2 * cores),
        "AUTOTUNE": (tf.data.AUTOTUNE, tf.data.AUTOTUNE),
    }[setting]

    def read(path: Any) -> Any:
        return tf.data.TFRecordDataset(path, compression, buffer_size=256 << 10)

    dataset = (
        tf.data.Dataset.from_tensor_slices(files)
        .shuffle(len(files))
        .interleave(read, cycle_length=max(4, cores), block_length=16, num_parallel_calls=readers)
        .shuffle(buffer_rows)
    )
    for function in record_maps:
        dataset = dataset.map(function, mappers)
    dataset = dataset.batch(batch)
    for function in batch_maps:
        dataset = dataset.map(function, mappers)
    options = tf.data.Options()
    options.autotune.enabled = setting == "AUTOTUNE"
    return dataset.prefetch(tf.data.AUTOTUNE if options.autotune.enabled else 4).with_options(options)


def passes(job: TimingJob) -> Passes:
    context = {feature.key: _spec(feature) for feature in job.features if not feature.is_sequence}
    sequences = {feature.key: _spec(feature) for feature in job.features if feature.is_sequence}

    def parse(records: Any) -> Any:
        if job.format == "records":
            return {"record": records}
        if not sequences:
            return tf.io.parse_example(records, context)
        fixed, steps, _ = tf.io.parse_sequence_example(records, context, sequences)
        return fixed | steps

    def decode(batch: Any) -> Any:
        def pixels(data: Any) -> Any:
            image = tf.io.decode_image(data, channels=3, expand_animations=False)
            return tf.cast(tf.image.resize(image, IMAGE_SIZE), tf.uint8)

        return batch | {job.image: tf.map_fn(pixels, batch[job.image], fn_output_signature=tf.uint8)}

    batches = shuffled_batches(
        job.files,
        compression=job.compression,
        buffer_rows=job.buffer_rows,
        batch=job.batch,
        batch_maps=[parse, decode] if job.image else [parse],
        setting=job.setting,
        cores=job.cores,
    )
    hand_over = from_numpy(job.framework)

    def one_pass() -> Iterator[tuple[Any, int]]:
        for batch in batches:
            rows = next(iter(batch.values())).shape[0]
            yield batch if job.framework == "tensorflow" else list(map(hand_over, _arrays(batch))), rows

    return one_pass


def _spec(feature: ParsedFeature) -> Any:
    dtype = tf.as_dtype(feature.dtype)
    if feature.size is None or feature.is_sequence:
        return tf.io.RaggedFeature(dtype)
    shape = [feature.size] if feature.size else []
    return tf.io.FixedLenFeature(shape, dtype, tf.zeros(shape, dtype))


def _arrays(batch: Any) -> list[Any]:
    """Without a copy, where TensorFlow allows that. A ragged tensor is its values and its offsets."""
    tensors = tf.nest.flatten(batch, expand_composites=True)
    return [tensor.numpy() if tensor.dtype == tf.string else np.asarray(memoryview(tensor)) for tensor in tensors]
