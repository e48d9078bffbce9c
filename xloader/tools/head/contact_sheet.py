"""Draws rows' images in a grid, with their labels and boxes."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from xloader.codecs.image.encoded import EncodedImage, require_decoders
from xloader.errors import BadRowError, UsageError
from xloader.layouts import Layout
from xloader.tools.common.columns import box_columns, image_columns, label_column
from xloader.tools.common.values import shorten

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageDraw import ImageDraw

Row = Mapping[str, Any]

_MAX_IMAGES = 400
_SIDE, _GAP, _CAPTION_HEIGHT, _FONT_SIZE = 256, 12, 22, 13
_BACKGROUND, _CELL_COLOUR, _TEXT_COLOUR = "#ffffff", "#eceef1", "#1c2128"
_BOX_COLOURS = ("#ffd400", "#00e5ff", "#ff7ac8", "#7dff6b", "#ffa057")


def draw_contact_sheet(layout: Layout, table: pa.Table, rows: Sequence[Row]) -> "Image":
    """A grid of the images in the first column that holds any."""
    names = image_columns(layout, table)
    if not names or not rows:
        raise UsageError("These rows have no column of JPEG, PNG, GIF or WebP images to draw.")
    if len(rows) > _MAX_IMAGES:
        raise UsageError(f"A contact sheet holds {_MAX_IMAGES} images at most, not {len(rows):,}.")
    require_decoders()
    from PIL import Image, ImageDraw, ImageFont

    across = math.ceil(math.sqrt(len(rows)))
    width, height = _SIDE + _GAP, _SIDE + _CAPTION_HEIGHT + _GAP
    sheet = Image.new("RGB", (across * width + _GAP, math.ceil(len(rows) / across) * height + _GAP), _BACKGROUND)
    font = ImageFont.load_default(_FONT_SIZE)
    label, boxes = label_column(layout, table.schema), box_columns(table.schema)
    colours: dict[str | None, str] = defaultdict(cycle(_BOX_COLOURS).__next__)
    for number, row in enumerate(rows):
        cell = Image.new("RGB", (_SIDE, _SIDE + _CAPTION_HEIGHT), _BACKGROUND)
        pen = ImageDraw.Draw(cell)
        pen.font = font
        pen.rectangle((0, 0, _SIDE, _SIDE - 1), _CELL_COLOUR)
        caption = [f"row {number}"]
        try:
            image, size = _thumbnail(row[names[0]])
        except BadRowError:
            pen.text((_SIDE / 2, _SIDE / 2), "no readable image", _TEXT_COLOUR, anchor="mm")
        else:
            marker = ImageDraw.Draw(image)
            marker.font = font
            _draw_boxes(marker, image.size, _boxes(row, boxes), _box_names(layout, row, boxes), colours)
            cell.paste(image, ((_SIDE - image.width) // 2, (_SIDE - image.height) // 2))
            caption.append(size)
        text = "   ".join(caption)
        if label is not None:
            text = _with_label(pen, text, _text(label), _class_name(layout, label, row[label]))
        pen.text((0, _SIDE + 4), text, _TEXT_COLOUR)
        sheet.paste(cell, (_GAP + number % across * width, _GAP + number // across * height))
    return sheet


def _with_label(pen: "ImageDraw", start: str, column: str, value: str) -> str:
    """The column's name gives way first. A value that the cell's edge cut would read as another."""
    endings = [f"{column}: {value}", value, *(f"{value[:end]}..." for end in reversed(range(len(value))))]
    captions = (f"{start}   {ending}" for ending in endings)
    return next((caption for caption in captions if pen.textlength(caption) <= _SIDE), start)


def _thumbnail(value: Any) -> tuple["Image", str]:
    from PIL import Image

    data = value.get("bytes") if isinstance(value, dict) else value
    pixels = EncodedImage(np.frombuffer(data or b"", np.uint8), 0).pixels("RGB", np.dtype(np.uint8))
    height, width = pixels.shape[:2]
    scale = _SIDE / max(height, width)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    resample = Image.Resampling.NEAREST if scale > 2 else Image.Resampling.LANCZOS
    return Image.fromarray(pixels).resize(size, resample), f"{width}x{height}"


def _listed(value: Any) -> list[Any]:
    """A TFRecord feature that never has more than one value is a scalar."""
    return value if isinstance(value, list) else [] if value is None else [value]


def _boxes(row: Row, columns: Sequence[str]) -> list[Any]:
    if len(columns) != 1:
        return list(zip(*(_listed(row[name]) for name in columns), strict=False))
    boxes = _listed(row[columns[0]])
    return boxes if not boxes or isinstance(boxes[0], list) else [boxes]


def _box_names(layout: Layout, row: Row, columns: Sequence[str]) -> list[str]:
    group = columns[0].rpartition("bbox")[0] if columns else None
    for name in (f"{group}class/text", f"{group}class/label", f"{group}label"):
        if values := _listed(row.get(name)):
            return [_class_name(layout, name, value) for value in values]
    return []


def _draw_boxes(
    pen: "ImageDraw",
    size: tuple[int, int],
    boxes: Sequence[Any],
    names: Sequence[str],
    colours: Mapping[str | None, str],
) -> None:
    for number, box in enumerate(boxes):
        if not box or not all(isinstance(edge, float) and math.isfinite(edge) for edge in box):
            continue
        corners = np.sort(np.clip(np.reshape(box, (2, 2)), 0, 1), axis=0)[:, ::-1] * (np.array(size) - 1)
        name = names[number] if number < len(names) else None
        colour = colours[name]
        pen.rectangle(corners.ravel().tolist(), outline=colour, width=2)
        if name:
            length = pen.textlength(name) + 6
            left, top = max(0, min(corners[0, 0], size[0] - length)), max(0, corners[0, 1] - _FONT_SIZE - 4)
            pen.rectangle((left, top, left + length, top + _FONT_SIZE + 4), colour)
            pen.text((left + 3, top), name, _TEXT_COLOUR)


def _class_name(layout: Layout, column: str, value: Any) -> str:
    names = layout.class_names.get(column, ())
    return _text(names[value] if isinstance(value, int) and 0 <= value < len(names) else value)


def _text(value: Any) -> str:
    """Pillow's own font has little beyond ASCII."""
    return shorten(value, 24).replace("…", "...").encode("ascii", "backslashreplace").decode()
