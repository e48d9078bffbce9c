"""The codec for encoded images."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from xloader.codecs import arguments
from xloader.codecs.base import Codec
from xloader.codecs.image import encoded, geometry
from xloader.codecs.image.batch_decoder import CHANNELS, BatchDecoder, DecodeOptions
from xloader.codecs.lists import decode_in_lists, innermost_type, spec_in_lists
from xloader.columns.nested import first_null
from xloader.columns.strings import is_binary
from xloader.columns.values import DenseSpec, Ragged, Spec, Value
from xloader.errors import BadRowError, SchemaError, UsageError

_MAX_SIDE = 1 << 16


@dataclass(frozen=True, repr=False)
class Image(Codec):
    """A codec that decodes, crops and resizes images into `[rows, height, width, channels]`.

    It needs `xloader[images]`, and reads a binary column or Hugging Face's `struct<bytes, path>`. A list of images
    gives a `Ragged`. One column may mix JPEG, PNG, WebP, GIF, BMP, TIFF, JPEG 2000, PPM and, where Pillow has it, AVIF.
    An animation gives its first frame, and colour profiles are ignored.

    Crops and flips follow from the seed, the epoch, the row and the image's size, so a resumed run repeats them. Two
    columns with the same `crop` and `flip` treat a row's images alike if those have the same stored size, and so a
    mask follows its image. For `"center"` and `"pad"`, the two outputs must also have the same aspect ratio.

    A null, an unknown format, a file cut short and a PNG with a wrong checksum are errors: nothing is filled with grey.
    So is an image of floats, of 32-bit colour, of many bands, or of more than `xl.limits.image_pixels`. JPEG has no
    checksum, so damage inside a JPEG can pass unseen.

    Args:
        size: The `(height, width)` of the result. `None` keeps the stored size, which must then be the same within a
            batch.
        crop: The part of the image to keep. `None` stretches all of it. The others need `size`.

            - `"center"`: the largest centred box of the output's shape, times `fraction`.
            - `"random"`: ImageNet's random resized crop, 8% to 100% of the area at an aspect ratio from 3/4 to 4/3.
            - `"pad"`: the whole image in its own shape, centred between black bars.
        flip: Mirrors a random half of the rows, left to right.
        mode: `"RGB"`, `"L"` (grey), `"RGBA"` or `"LA"`. Alpha that the mode lacks is dropped, and channels are resized
            separately. `"P"` gives the class numbers of a palette or grey mask, and with `size` needs
            `resample="nearest"`.
        geometry: The name of a new column that records each crop and flip, for `move_boxes`. It is a dict of:

            - `size`, `[rows, 2]`: the stored height and width, after `exif`.
            - `crop`, `[rows, 4]`: the top, left, height and width of the part that was kept.
            - `placed`, `[rows, 4]`: the same for its place in the output, which is all of it unless `crop="pad"`.
            - `flip`, `[rows]`: whether that part was mirrored.
        fraction: The share of each side that `crop="center"` keeps. ImageNet's evaluation uses 0.875.
        resample: `"bilinear"` is antialiased, like Pillow's. `"nearest"` never blends values, as masks need.
        channels_first: Gives `[rows, channels, height, width]`.
        exif: Turns each image upright first, as its EXIF orientation says. Hugging Face `datasets` does that;
            `PIL.Image.open` and `tf.io.decode_jpeg` do not. Use what your labels were drawn on.
        dtype: `"uint8"` keeps the high byte of 16-bit samples. `"uint16"` keeps all of a 16-bit PNG or grey TIFF,
            refuses a 16-bit colour TIFF or PPM, and leaves 8-bit values unscaled. A signed or 32-bit grey TIFF has no
            scale, so its values are kept, and one that `dtype` cannot hold is an error.
        stored_size: The `(height, width)` that every stored image must have. It makes the shape static when `size` is
            `None`.
    """

    size: tuple[int, int] | None = None
    crop: Literal["center", "random", "pad"] | None = None
    flip: bool = False
    mode: Literal["RGB", "L", "RGBA", "LA", "P"] = "RGB"
    geometry: str | None = None
    _: KW_ONLY
    fraction: float = 1.0
    resample: Literal["bilinear", "nearest"] = "bilinear"
    channels_first: bool = False
    exif: bool = False
    dtype: DTypeLike = "uint8"
    stored_size: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        self._check_size("size")
        self._check_size("stored_size")
        arguments.check_choice(self, "crop", (None, "center", "random", "pad"))
        arguments.check_choice(self, "mode", CHANNELS)
        arguments.check_choice(self, "resample", ("bilinear", "nearest"))
        for name in ("flip", "channels_first", "exif"):
            arguments.check_choice(self, name, (True, False))
        arguments.check_column_name(self, "geometry")
        if self.dtype not in ("uint8", "uint16", np.uint8, np.uint16):
            raise arguments.bad_argument(self, "dtype", "'uint8' or 'uint16'")
        arguments.set_frozen(self, "dtype", np.dtype(self.dtype).name)
        if not isinstance(self.fraction, int | float) or not 0 < self.fraction <= 1:
            raise arguments.bad_argument(self, "fraction", "above 0 and at most 1")
        if self.fraction != 1 and self.crop != "center":
            raise UsageError("Image's fraction is the share that a centre crop keeps. Pass crop='center' with it.")
        if self.crop and not self.size:
            raise UsageError(f"Image's crop={self.crop!r} needs size=(height, width).")
        if self.mode == "P" and self.size and self.resample != "nearest":
            raise UsageError("Image's mode='P' gives class numbers, which cannot be blended. Pass resample='nearest'.")

    def _check_size(self, name: str) -> None:
        size = getattr(self, name)
        if size is None:
            return
        is_pair = isinstance(size, tuple | list) and len(size) == 2
        if not is_pair or not all(arguments.is_positive_int(side) and side <= _MAX_SIDE for side in size):
            raise arguments.bad_argument(self, name, f"(height, width), each from 1 to {_MAX_SIDE:,}")
        arguments.set_frozen(self, name, tuple(map(int, size)))

    __repr__ = arguments.codec_repr

    def outputs(self, field: pa.Field) -> dict[str, Spec]:
        encoded.require_decoders()
        arguments.check_added_column(self, "geometry", field)
        if not _holds_bytes(innermost_type(field.type)):
            raise SchemaError(
                f"Image reads binary values, structs with a binary field 'bytes', or lists of either, "
                f"but column {field.name!r} is {field.type}."
            )
        height, width = self.size or self.stored_size or (None, None)
        channels = CHANNELS[self.mode]
        shape = (channels, height, width) if self.channels_first else (height, width, channels)
        specs: dict[str, Spec] = {field.name: spec_in_lists(field.type, DenseSpec(np.dtype(self.dtype), shape))}
        if self.geometry:
            specs[self.geometry] = {name: spec_in_lists(field.type, spec) for name, spec in geometry.FIELDS.items()}
        return specs

    def decode(self, field: pa.Field, column: pa.Array, keys: NDArray[np.uint64]) -> dict[str, Value]:
        images, *parts = decode_in_lists(column, keys, self._decode_images)
        decoded: dict[str, Value] = {field.name: images}
        if self.geometry:
            decoded[self.geometry] = dict(zip(geometry.FIELDS, parts, strict=True))
        return decoded

    def move_boxes(
        self,
        boxes: NDArray[Any] | Ragged,
        recorded: Mapping[str, Any],
        /,
        *,
        order: Literal["xyxy", "yxyx", "xywh"] = "xyxy",
        relative: bool = False,
    ) -> NDArray[Any] | Ragged:
        """Moves bounding boxes from the stored images onto the decoded ones. Call it in a `map`.

        Each box is cut to what is visible, so one outside the crop comes back with no area.

        Args:
            boxes: An array of `[rows, 4]` or `[rows, n, 4]`, or a `Ragged` of `[n, 4]`.
            recorded: The batch's column that `geometry=` added.
            order: The meaning of a box's four numbers. TFDS boxes need `order="yxyx", relative=True`.
            relative: Whether the numbers run from 0 to 1, instead of counting pixels.

        Returns:
            The boxes in the same shape, order and units. Integers become float32.
        """
        return geometry.move_boxes(boxes, recorded, self.size, order, relative)

    def _decode_images(self, column: pa.Array, keys: NDArray[np.uint64]) -> list[Any]:
        options = DecodeOptions(
            size=self.size,
            stored_size=self.stored_size,
            crop=self.crop or "stretch",
            fraction=self.fraction,
            flip=self.flip,
            nearest=self.resample == "nearest",
            exif=self.exif,
            mode=self.mode,
            dtype=np.dtype(self.dtype),
            channels_first=self.channels_first,
        )
        images, table = BatchDecoder(options, _bytes_column(column)).decode(keys)
        return [images, *(geometry.split_table(table) if self.geometry else ())]


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        kind = kind.field("bytes").type
    return is_binary(kind)


def _bytes_column(column: pa.Array) -> pa.Array:
    if not pa.types.is_struct(column.type):
        return column
    parts = dict(zip(column.type.names, column.flatten(), strict=True))
    if parts["bytes"].null_count and "path" in parts:
        row = first_null(parts["bytes"])
        if path := parts["path"][row].as_py():
            raise BadRowError(
                row,
                f"the image is stored only as the path {path!r}. Write the dataset with its images' bytes embedded.",
            )
    return parts["bytes"]
