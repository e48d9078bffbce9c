"""The augmentation of images for the peers that read into TensorFlow."""

import tensorflow as tf

from benchmarks.contenders.job import Batch
from benchmarks.workloads import IMAGE_SIZE


def augment(row: Batch) -> Batch:
    """ImageNet's random resized crop and flip, decoding only the crop."""
    corner, extent, _ = tf.image.sample_distorted_bounding_box(
        tf.io.extract_jpeg_shape(row["image"]),
        bounding_boxes=[[[0.0, 0.0, 1.0, 1.0]]],
        min_object_covered=0.0,
        area_range=(0.08, 1.0),
        aspect_ratio_range=(3 / 4, 4 / 3),
    )
    pixels = tf.io.decode_and_crop_jpeg(row["image"], [corner[0], corner[1], extent[0], extent[1]], channels=3)
    pixels = tf.cast(tf.image.resize(pixels, IMAGE_SIZE), tf.uint8)
    return row | {"image": tf.image.random_flip_left_right(pixels)}
