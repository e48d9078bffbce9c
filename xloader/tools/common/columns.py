"""Guesses which columns hold the label, the images and the boxes."""

import re

import pyarrow as pa

from xloader.columns.strings import is_binary
from xloader.layouts import Layout
from xloader.tools.common.values import image_format

_LABEL = re.compile(r"(.*[/_.])?(labels?|targets?|class|y)", re.IGNORECASE)
_SAMPLED_VALUES = 32
_DETECTION_BOX = [f"image/object/bbox/{edge}" for edge in ("ymin", "xmin", "ymax", "xmax")]


def label_column(layout: Layout, schema: pa.Schema) -> str | None:
    """The likeliest label among the columns with a single value in each row."""
    names = [field.name for field in schema if not field.type.num_fields and field.name not in layout.images]
    guesses = [name for name in names if name in layout.class_names] + list(filter(_LABEL.fullmatch, names))
    return next(iter(sorted(guesses, key=lambda name: name.lower() != "label")), None)


def image_columns(layout: Layout, sample: pa.Table) -> list[str]:
    """The columns with a single encoded image in each row."""

    def holds_images(field: pa.Field) -> bool:
        column = sample[field.name]
        if pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0:
            column = column.flatten()[field.type.get_field_index("bytes")]
        if not is_binary(column.type):
            return False
        return field.name in layout.images or any(image_format(value.as_py()) for value in column[:_SAMPLED_VALUES])

    return [field.name for field in sample.schema if holds_images(field)]


def box_columns(schema: pa.Schema) -> list[str]:
    """TFDS's one column of boxes, or the Object Detection API's four: ymin, xmin, ymax and xmax, from 0 to 1."""
    if set(_DETECTION_BOX) <= set(schema.names):
        return _DETECTION_BOX
    box = pa.list_(pa.float32(), 4)
    return [field.name for field in schema if "bbox" in field.name and field.type in (box, pa.list_(box))][:1]
