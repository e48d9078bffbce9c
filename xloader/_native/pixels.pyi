import enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

LINKED: list[str]  # The system's decoders that this build found.

class Crop(enum.Enum):
    stretch = 0
    center = 1
    random = 2
    pad = 3

class Canvas:
    """Crops, resizes and flips images into `images`, noting what it did in a line of `framings`.

    `images` is indexed [row, y, x, channel], and each row's samples lie together. A framing is the upright size
    (2 numbers), the crop (4), its place in the output (4) and the flip. Sizes are (height, width).
    """

    def __init__(
        self,
        images: NDArray[Any],
        framings: NDArray[np.int32],
        keys: NDArray[np.uint64],
        crop: Crop,
        fraction: float,
        flip: bool,
        nearest: bool,
        /,
    ) -> None: ...
    def jpeg_reduction(self, row: int, stored: tuple[int, int], orientation: int, /) -> int:
        """1, 2, 4 or 8: by how much this row's JPEG may be shrunk as it is decoded."""

    def paint(
        self, row: int, pixels: NDArray[Any], stored: tuple[int, int], orientation: int, reduction: int, /
    ) -> None: ...
    def paint_encoded(
        self,
        row: int,
        data: NDArray[np.uint8],
        offsets: NDArray[np.int64],
        orientations: NDArray[np.uint8],
        most_pixels: int,
        expected: tuple[int, int] | None,
        /,
    ) -> tuple[int, bool]:
        """Paints rows from `row` on, for a short while. Gives the first row not painted, and whether it was declined.

        For uint8 only. It declines all but sound, ordinary files of the expected size that a `LINKED` decoder reads.
        """

def decode_each(
    row: int,
    data: NDArray[np.uint8],
    offsets: NDArray[np.int64],
    channels: int,
    most_pixels: int,
    expected: tuple[int, int] | None,
    /,
) -> tuple[list[NDArray[np.uint8]], bool]:
    """Whole images from `row` on, for a short while, and whether it declined the next, as `paint_encoded` does.

    Each has memory of its own, and a grey one has no axis for channels.
    """
