"""A tf.data pipeline as its performance guide has it: interleaved files, one parse for a whole batch, prefetch."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from xloader.tools.bench.job import IMAGE_SIZE, Feature, Job, Passes, receiver


def passes(job: Job) -> Passes:
    readers, parsers = {
        "parallel readers": (job.cores, job.cores),
        "one reader": (None, 2 * job.cores),
        "AUTOTUNE": (tf.data.AUTOTUNE, tf.data.AUTOTUNE),
    }[job.setting]
    context = {feature.key: _spec(feature) for feature in job.features if not feature.is_sequence}
    sequences = {feature.key: _spec(feature) for feature in job.features if feature.is_sequence}

    def read(path: Any) -> Any:
        return tf.data.TFRecordDataset(path, job.compression, buffer_size=256 << 10)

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

    batches = (
        tf.data.Dataset.from_tensor_slices(job.files)
        .shuffle(len(job.files))
        .interleave(read, cycle_length=max(4, job.cores), block_length=16, num_parallel_calls=readers)
        .shuffle(job.buffer_rows)
        .batch(job.batch)
        .map(parse, parsers)
    )
    if job.image:
        batches = batches.map(decode, parsers)
    options = tf.data.Options()
    options.autotune.enabled = job.setting == "AUTOTUNE"
    batches = batches.prefetch(tf.data.AUTOTUNE if options.autotune.enabled else 4).with_options(options)

    hand_over = receiver(job.framework)

    def one_pass() -> Iterator[tuple[Any, int]]:
        for batch in batches:
            rows = next(iter(batch.values())).shape[0]
            yield batch if job.framework == "tensorflow" else list(map(hand_over, _arrays(batch))), rows

    return one_pass


def _spec(feature: Feature) -> Any:
    dtype = tf.as_dtype(feature.dtype)
    if feature.size is None or feature.is_sequence:
        return tf.io.RaggedFeature(dtype)
    shape = [feature.size] if feature.size else []
    return tf.io.FixedLenFeature(shape, dtype, tf.zeros(shape, dtype))


def _arrays(batch: Any) -> list[Any]:
    """Without a copy, where TensorFlow allows that. A ragged tensor is its values and its offsets."""
    tensors = tf.nest.flatten(batch, expand_composites=True)
    return [tensor.numpy() if tensor.dtype == tf.string else np.asarray(memoryview(tensor)) for tensor in tensors]
