"""Decodes a column of images, each into an array of its own: a view of a batch would keep the whole batch alive."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader.codecs.image.encoded import EncodedImage, require_decoders
from xloader.columns.strings import split_bytes
from xloader.errors import BadRowError
from xloader.limits import limits
from xloader.petastorm.unischema import UnischemaField
from xloader.runtime.blocking import check_stopped


class ImageRowDecoder:
    """A decoder of the images of a `CompressedImageCodec` field, at their stored sizes."""

    def __init__(self, field: UnischemaField) -> None:
        self._mode = "L" if len(field.shape) == 2 else "RGB"
        # OpenCV writes any other type as 8 bits, and Petastorm reads it back as such.
        self._dtype = np.dtype(np.uint16 if field.numpy_dtype is np.uint16 else np.uint8)
        height, width = (*field.shape, None, None)[:2]
        self._size = (height, width) if height and width and max(height, width) < 1 << 31 else None

    def to_rows(self, column: pa.Array) -> list[NDArray[Any]]:
        # Imported late: it may link a system library, which a program without images should not need.
        from xloader._native import pixels

        data, offsets = split_bytes(column)
        has_fast_path, declined = pixels.LINKED and self._dtype == np.uint8, True
        images: list[NDArray[Any]] = []
        while len(images) < len(column):
            check_stopped()
            if has_fast_path:
                some, declined = pixels.decode_uncropped(
                    len(images), data, offsets, len(self._mode), int(limits.image_pixels), self._size
                )
                images += some
            if declined:
                row = len(images)
                images.append(self._decode(data[offsets[row] : offsets[row + 1]], row))
        return images

    def _decode(self, encoded: NDArray[np.uint8], row: int) -> NDArray[Any]:
        require_decoders()
        stored = EncodedImage(encoded, row)
        if self._size not in (None, stored.size):
            raise BadRowError(row, f"the image's (height, width) is {stored.size}, but {self._size} is declared.")
        image = stored.pixels(self._mode, self._dtype)
        return np.array(image[..., 0] if self._mode == "L" else image)
