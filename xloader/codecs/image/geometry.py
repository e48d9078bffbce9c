"""The column that says what `Image` did to each image, and how boxes follow it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xloader.columns import buffers
from xloader.columns.values import DenseSpec, Ragged
from xloader.errors import UsageError

# In the order of the native table. Sizes are (height, width); boxes are (top, left, height, width).
FIELDS = {
    "size": DenseSpec(np.dtype(np.int32), (2,)),
    "crop": DenseSpec(np.dtype(np.int32), (4,)),
    "placed": DenseSpec(np.dtype(np.int32), (4,)),
    "flip": DenseSpec(np.dtype(np.bool_)),
}


def new_table(rows: int) -> NDArray[np.int32]:
    """Room for what the native resize records: the numbers of `FIELDS`, side by side."""
    return np.empty((rows, 11), np.int32)


def split_table(table: NDArray[np.int32]) -> list[NDArray[Any]]:
    """An array for each of `FIELDS`."""
    parts = []
    for spec, values in zip(FIELDS.values(), (table[:, :2], table[:, 2:6], table[:, 6:10], table[:, 10]), strict=True):
        parts.append(buffers.empty(values.shape, spec.dtype))
        parts[-1][...] = values
    return parts


def move_boxes(
    boxes: Any, geometry: Mapping[str, Any], size: tuple[int, int] | None, order: str, relative: bool
) -> NDArray[Any] | Ragged:
    if order not in ("xyxy", "yxyx", "xywh"):
        raise UsageError(f"move_boxes' order must be 'xyxy', 'yxyx' or 'xywh', not {order!r}.")
    if not isinstance(geometry, Mapping) or any(isinstance(geometry.get(name), Ragged | None) for name in FIELDS):
        raise UsageError("move_boxes needs the column that geometry= added, for a column with one image in each row.")
    rows = len(geometry["flip"])
    given = np.asarray(boxes.values if isinstance(boxes, Ragged) else boxes)
    if given.ndim < 2 or given.shape[-1] != 4 or len(boxes) != rows:
        raise UsageError(
            f"move_boxes needs boxes of 4 numbers for each of the {rows} images, but got {len(boxes)} rows "
            f"with values of shape {given.shape}."
        )
    owners = np.repeat(np.arange(rows), boxes.lengths) if isinstance(boxes, Ragged) else np.arange(rows)
    # Everything below is indexed [..., corner, axis], with y before x.
    spread = (slice(None), *[None] * (given.ndim - 1))
    stored, crop, placed, flip = (np.asarray(geometry[name])[owners][spread] for name in FIELDS)
    axes = slice(None, None, 1 if order == "yxyx" else -1)
    corners = given.astype(np.float64).reshape(*given.shape[:-1], 2, 2)[..., axes]
    if order == "xywh":
        corners[..., 1, :] += corners[..., 0, :]
    fractions = np.clip((corners * (stored if relative else 1) - crop[..., :2]) / crop[..., 2:], 0, 1)
    fractions[..., 1] = np.where(flip, 1 - fractions[..., ::-1, 1], fractions[..., 1])
    corners = (placed[..., :2] + fractions * placed[..., 2:]) / ((size or stored) if relative else 1)
    if order == "xywh":
        corners[..., 1, :] -= corners[..., 0, :]
    moved = corners[..., axes].reshape(given.shape).astype(given.dtype if given.dtype.kind == "f" else np.float32)
    return Ragged(moved, boxes.offsets) if isinstance(boxes, Ragged) else moved
