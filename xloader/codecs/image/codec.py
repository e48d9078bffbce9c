"""The codec for encoded images."""

from collections.abc import Mapping, Sequence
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
_MIN_STD = 1e-30  # Below it, float32 may overflow.
_SCALE, _RATIO = (0.08, 1.0), (3 / 4, 4 / 3)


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
            - `"random"`: a random resized crop within `scale` and `ratio`, by default ImageNet's.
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
        scale: The least and the most of the image's area that `crop="random"` keeps.
        ratio: The least and the most width over height of that crop. If ten tries find none that fits the image, it
            is the largest centred box within `ratio`.
        mean: One number, or one for each channel, on a scale of 0 to 1. With it or `std`, the result is the float32
            `(sample / 255 - mean) / std`, also in the bars of `crop="pad"`. With `dtype="uint16"`, 65,535 takes the
            place of 255, whatever the file's depth.
        std: The standard deviation, in the same form. `mean=0, std=1` gives floats from 0 to 1.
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
    scale: tuple[float, float] = _SCALE
    ratio: tuple[float, float] = _RATIO
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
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
        self._check_interval("scale", 0, 1, "(least, most), shares of the area from 0 to 1")
        self._check_interval("ratio", 1 / _MAX_SIDE, _MAX_SIDE, "(least, most), positive ratios of width to height")
        if (self.scale, self.ratio) != (_SCALE, _RATIO) and self.crop != "random":
            raise UsageError("Image's scale and ratio are the ranges of a random crop. Pass crop='random' with them.")
        self._check_statistic("mean")
        self._check_statistic("std")

    def _check_interval(self, name: str, low: float, high: float, wanted: str) -> None:
        ends = arguments.as_floats(getattr(self, name))
        if len(ends) != 2 or not low <= ends[0] <= ends[1] <= high or not ends[1]:
            raise arguments.bad_argument(self, name, wanted)
        arguments.set_frozen(self, name, ends)

    def _check_statistic(self, name: str) -> None:
        if getattr(self, name) is None:
            return
        if self.mode == "P":
            raise UsageError(f"Image's mode='P' gives class numbers, which cannot be normalised. Leave out {name}.")
        values, channels = arguments.as_floats(getattr(self, name)), CHANNELS[self.mode]
        if len(values) not in (1, channels):
            raise arguments.bad_argument(self, name, f"a number, or one for each channel of mode={self.mode!r}")
        if any(value > 1 for value in values):
            raise arguments.bad_argument(self, name, f"on a scale of 0 to 1 (divide it by {self._white:,})")
        if not all(value >= (_MIN_STD if name == "std" else 0) for value in values):
            raise arguments.bad_argument(self, name, "above 0 and at most 1" if name == "std" else "from 0 to 1")
        arguments.set_frozen(self, name, values if len(values) > 1 else values[0])

    @property
    def _white(self) -> int:
        return int(np.iinfo(np.dtype(self.dtype).name).max)

    @property
    def _normalization(self) -> tuple[list[float], list[float]] | None:
        """The gains and the biases of four channels."""
        if self.mean is None and self.std is None:
            return None
        mean, std = np.resize(self.mean or 0.0, 4), np.resize(self.std or 1.0, 4)
        return (1 / (self._white * std)).tolist(), (-mean / std).tolist()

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
        dtype = np.dtype(np.float32 if self._normalization else self.dtype)
        specs: dict[str, Spec] = {field.name: spec_in_lists(field.type, DenseSpec(dtype, shape))}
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
            scale=self.scale,
            ratio=self.ratio,
            flip=self.flip,
            nearest=self.resample == "nearest",
            exif=self.exif,
            mode=self.mode,
            dtype=np.dtype(self.dtype),
            channels_first=self.channels_first,
            normalization=self._normalization,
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
