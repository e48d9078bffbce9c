"""Fills one batch of images, sending each to the quickest decoder that can read it."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader.codecs.image import geometry
from xloader.codecs.image.encoded import EncodedImage
from xloader.columns import buffers
from xloader.columns.strings import split_bytes
from xloader.errors import BadRowError
from xloader.limits import limits
from xloader.runtime.blocking import check_stopped
from xloader.runtime.threads import parallel_for

if TYPE_CHECKING:
    from xloader.codecs.image import Image

CHANNELS = {"RGB": 3, "L": 1, "RGBA": 4, "LA": 2, "P": 1}
_PART_BYTES = 1 << 20  # Of pixels, which one thread paints at a time where several share a batch.


class BatchDecoder:
    def __init__(self, codec: "Image", column: pa.Array) -> None:
        self._codec = codec
        self._dtype = np.dtype(codec.dtype)
        self._data, self._offsets = split_bytes(column)
        self._rows = len(column)
        self._expected = codec.stored_size
        self._orientations = np.ones(self._rows, np.uint8)

    def paint(self, keys: NDArray[np.uint64]) -> tuple[NDArray[Any], NDArray[np.int32]]:
        """The images, and their table of geometry."""
        codec = self._codec
        table = geometry.new_table(self._rows)
        if not self._rows:
            return self._allocate(codec.size or codec.stored_size or (0, 0)), table
        if codec.exif:
            self._orientations[:] = [self._picture(row).orientation() for row in range(self._rows)]
        images = self._allocate(codec.size or codec.stored_size or self._common_size())
        part_rows = max(1, _PART_BYTES // (images[0].nbytes or 1))
        parallel_for(partial(self._decode_rows, images, table, keys), self._rows, part_rows)
        return images, table

    def _decode_rows(
        self, images: NDArray[Any], table: NDArray[np.int32], keys: NDArray[np.uint64], row: int, stop: int
    ) -> None:
        # Imported late: it may link a system library, which a program without images should not need.
        from xloader._native import pixels

        codec, offsets, orientations = self._codec, self._offsets[: stop + 1], self._orientations[:stop]
        canvas = pixels.Canvas(
            (images.transpose(0, 2, 3, 1) if codec.channels_first else images)[:stop],
            table[:stop],
            np.ascontiguousarray(keys[:stop]),
            pixels.Crop[codec.crop or "stretch"],
            codec.fraction,
            codec.flip,
            codec.resample == "nearest",
        )
        has_shortcut = pixels.LINKED and self._dtype == np.uint8 and codec.mode != "P"
        declined = True
        while row < stop:
            check_stopped()
            if has_shortcut:
                row, declined = canvas.paint_encoded(
                    row, self._data, offsets, orientations, int(limits.image_pixels), self._expected
                )
            if declined:
                picture, orientation = self._picture(row), int(self._orientations[row])
                self._check_size(row, picture)
                reduction = canvas.jpeg_reduction(row, picture.size, orientation) if picture.is_jpeg else 1
                decoded = picture.pixels(codec.mode, self._dtype, reduction)
                canvas.paint(row, decoded, picture.size, orientation, reduction)
                row += 1

    def _picture(self, row: int) -> EncodedImage:
        return EncodedImage(self._data[self._offsets[row] : self._offsets[row + 1]], row)

    def _allocate(self, size: tuple[int, int]) -> NDArray[Any]:
        channels = CHANNELS[self._codec.mode]
        shape = (channels, *size) if self._codec.channels_first else (*size, channels)
        return buffers.empty((self._rows, *shape), self._dtype)

    def _upright_size(self, row: int, picture: EncodedImage) -> tuple[int, int]:
        height, width = picture.size
        return (width, height) if self._orientations[row] >= 5 else (height, width)

    def _common_size(self) -> tuple[int, int]:
        """The size of most of the first three images, so that one odd header is blamed itself and sizes nothing."""
        sizes = [self._upright_size(row, self._picture(row)) for row in range(min(3, self._rows))]
        self._expected = max(sizes, key=sizes.count)
        return self._expected

    def _check_size(self, row: int, picture: EncodedImage) -> None:
        size = self._upright_size(row, picture)
        if self._expected in (None, size):
            return
        if self._codec.stored_size:
            raise BadRowError(row, f"the image's (height, width) is {size}, but {self._expected} is declared for it.")
        raise BadRowError(
            row,
            f"the image's (height, width) is {size}, but another in its batch has {self._expected}. "
            "Pass size=(height, width) to Image, to resize them all.",
        )
