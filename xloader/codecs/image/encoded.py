"""Reads one encoded image of any format into an array: JPEG with simplejpeg, and the rest with Pillow.

Pillow alone would not do: it fills the rest of a damaged JPEG with grey and says nothing.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from xloader.columns import buffers
from xloader.errors import BadRowError, Error, import_extra, printable
from xloader.limits import limits
from xloader.utils.properties import cached_property

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

# Not every format that Pillow knows: some, such as EPS, are read by running a program.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "JPEG2000", "PPM", "AVIF")
_JPEG_COLOURS = {"RGB": "RGB", "RGBA": "RGBA", "L": "GRAY"}
# How libjpeg words the warnings that mean lost pixels. Its others are about harmless quirks.
_JPEG_DAMAGE = ("premature end", "bad huffman code", "bad arithmetic code", "instead of rst")
# For each layout of 16-bit PNG samples, one that makes Pillow keep the low bytes instead of the high ones.
_LOW_BYTES = {"RGB;16B": "RGB;16L", "RGBA;16B": "RGBA;16L", "LA;16B": "RGBA"}
_ORIENTATION_TAG = 0x0112
_BITS_TAG = 0x0102
_SAMPLE_FORMAT_TAG = 0x0153
# How Pillow words a layout that is valid, but that it has no decoder for.
_UNSUPPORTED = ("unknown pixel mode", "cannot handle", "unsupported", "not supported", "samples per pixel")
_DECODE_IN_MAP = "Decode it in a map, with a library that reads it."


def require_decoders() -> None:
    import_extra("PIL.Image", "images")
    import_extra("simplejpeg", "images")


class EncodedImage:
    """One encoded image, whose header has been read. Whatever is wrong with it raises a `BadRowError` for `row`."""

    def __init__(self, data: NDArray[np.uint8], row: int) -> None:
        self._data, self._row = data, row
        self.is_jpeg = data[:2].tobytes() == b"\xff\xd8"
        with self._as_bad_row():
            self.size = self._read_size()
        height, width = self.size
        if height * width > limits.image_pixels:
            raise BadRowError(row, f"the image claims {height * width:,} pixels, {limits.refusal('image_pixels')}")

    @property
    def library(self) -> str | None:
        """The library with which the native decoders read this format, if they do."""
        return "libjpeg-turbo" if self.is_jpeg else "libpng" if self._data[:4].tobytes() == b"\x89PNG" else None

    def orientation(self) -> int:
        """EXIF's number for the turn that makes `pixels` upright."""
        with self._as_bad_row():
            # Pillow turns a TIFF as it loads it.
            found = 1 if self._image.format == "TIFF" else self._image.getexif().get(_ORIENTATION_TAG)
        return found if isinstance(found, int) and 1 <= found <= 8 else 1

    def pixels(self, mode: str, dtype: np.dtype[Any], reduction: int = 1) -> NDArray[Any]:
        """`[height, width, channels]`. Only a JPEG can be shrunk by a `reduction`."""
        with self._as_bad_row():
            pixels = self._read_jpeg(mode, reduction) if self.is_jpeg else self._read_other(mode, dtype)
        if pixels.shape[:2] != self._reduced(reduction):
            raise BadRowError(self._row, "the image's pixels are not of the size that its header gives.")
        return np.ascontiguousarray(np.atleast_3d(pixels), dtype)

    @contextmanager
    def _as_bad_row(self) -> Iterator[None]:
        try:
            yield
        except (Error, MemoryError):
            raise
        except Exception as error:  # Pillow's readers raise many types on damaged input.
            reason = printable(error).rstrip(".")
            problem = f"the image is damaged or cut short ({reason})."
            if any(sign in reason.lower() for sign in _UNSUPPORTED):
                problem = f"the image's header states a layout that Image does not read ({reason}). {_DECODE_IN_MAP}"
            raise BadRowError(self._row, problem) from error

    @cached_property
    def _image(self) -> "ImageFile":
        return self._open()

    def _open(self) -> "ImageFile":
        """Like `PIL.Image.open`, but without its limit on pixels, which would override ours."""
        import PIL.Image

        PIL.Image.init()
        start = self._data[:16].tobytes()
        for factory, accepts in (PIL.Image.OPEN[name] for name in _FORMATS if name in PIL.Image.OPEN):
            if start and accepts and accepts(start) is True:
                return factory(io.BytesIO(self._data.data), "")
        found = f"starts with {start!r}" if start else "is empty"
        raise BadRowError(self._row, f"the value is no image in a known format ({', '.join(_FORMATS)}): it {found}.")

    def _read_size(self) -> tuple[int, int]:
        import simplejpeg

        if self.is_jpeg:
            try:
                return simplejpeg.decode_jpeg_header(self._data)[:2]
            except (ValueError, KeyError):
                pass  # Pillow reads rarer layouts, or reports the fault.
        return self._image.height, self._image.width

    def _reduced(self, reduction: int) -> tuple[int, int]:
        return -(-self.size[0] // reduction), -(-self.size[1] // reduction)

    def _read_jpeg(self, mode: str, reduction: int) -> NDArray[Any]:
        import simplejpeg

        if mode == "P":
            raise self._not_a_mask("a JPEG")
        height, width = self._reduced(reduction)
        smallest = {"min_height": height, "min_width": width} if reduction > 1 else {}
        pooled = buffers.empty((height * width * len(mode),), np.uint8)
        try:
            colours = _JPEG_COLOURS.get(mode, "GRAY")
            pixels = simplejpeg.decode_jpeg(self._data, colours, buffer=pooled, strict=True, **smallest)
        except (ValueError, KeyError) as error:
            if any(sign in str(error).lower() for sign in _JPEG_DAMAGE):
                raise
            self._image.draft(None, (self.size[1] // reduction, self.size[0] // reduction))
            return np.asarray(self._image.convert(mode))
        return _with_channels(pixels, mode) if mode == "LA" else pixels

    def _read_other(self, mode: str, dtype: np.dtype[Any]) -> NDArray[Any]:
        image = self._image
        if image.format == "PNG":
            self._open().verify()  # Loading alone skips the checksums.
        if image.mode == "F":
            raise BadRowError(self._row, f"the image holds floats, which Image does not read. {_DECODE_IN_MAP}")
        bits = max(self._tiff_tag(_BITS_TAG, 16))
        is_signed = 2 in self._tiff_tag(_SAMPLE_FORMAT_TAG, 1)
        if image.mode.startswith("I") or is_signed:
            grey = np.asarray(image).view(np.int8) if is_signed and bits == 8 else np.asarray(image)
            # Signed and 32-bit samples are measurements or labels, with no range that stands for black to white.
            is_scaled = dtype == np.uint8 and mode != "P" and bits <= 16 and not is_signed
            if not 0 <= grey.min() <= grey.max() <= (0xFFFF if is_scaled else np.iinfo(dtype).max):
                fits = grey.min() >= 0 and grey.max() <= 0xFFFF
                remedy = 'Pass dtype="uint16".' if fits else _DECODE_IN_MAP
                raise BadRowError(
                    self._row, f"the image holds values from {grey.min()} to {grey.max()}, beyond {dtype}. {remedy}"
                )
            samples = _with_channels(grey.astype(np.uint16)[..., None], mode, image.info.get("transparency"))
            if is_scaled and mode.endswith("A"):
                samples[..., -1] >>= 16 - bits
            return samples >> bits - 8 if is_scaled else samples
        if mode == "P":
            if image.mode not in ("P", "L", "1"):
                raise self._not_a_mask(f"in mode {image.mode}")
            return np.asarray(image)
        if dtype == np.uint16 and image.format == "PNG" and (deep := self._read_16_bit_png()) is not None:
            return _with_channels(deep, mode, image.info.get("transparency"))
        if dtype == np.uint16 and self._has_16_bit_colour():
            raise BadRowError(
                self._row, f"only the high 8 bits of a colour {image.format} can be read. Store it as a 16-bit PNG."
            )
        if "transparency" in image.info:  # Going straight to another mode, Pillow loses it or warns.
            return np.asarray(image.convert("RGBA").convert(mode))
        return np.asarray(image if image.mode == mode else image.convert(mode))

    def _tiff_tag(self, tag: int, default: int) -> tuple[int, ...]:
        image: Any = self._image
        return image.tag_v2.get(tag, (default,)) if image.format == "TIFF" else (default,)

    def _read_16_bit_png(self) -> NDArray[np.uint16] | None:
        """Pillow has no mode for 16-bit colour, but it can be asked for each half of the samples in turn."""
        again = self._open()
        layout = again.tile[0].args
        if not isinstance(layout, str) or layout not in _LOW_BYTES:
            return None
        again.tile = [again.tile[0]._replace(args=_LOW_BYTES[layout])]
        if layout == "LA;16B":
            return np.asarray(again).view(">u2").astype(np.uint16)
        return np.asarray(self._image).astype(np.uint16) << 8 | np.asarray(again)

    def _has_16_bit_colour(self) -> bool:
        image: Any = self._image
        if image.format == "TIFF":
            return max(self._tiff_tag(_BITS_TAG, 1)) > 8
        return (
            image.format == "PPM"
            and image.mode == "RGB"
            and image.tile[0].codec_name != "raw"
            and image.tile[0].args[-1] > 255
        )

    def _not_a_mask(self, found: str) -> BadRowError:
        return BadRowError(self._row, f"mode='P' reads palette and grey masks, but this image is {found}.")


def _with_channels(samples: NDArray[Any], mode: str, transparent: object = None) -> NDArray[Any]:
    """Converts grey or RGB samples, with or without alpha, as Pillow does for 8 bits."""
    stored = samples.shape[2]
    colour = samples[..., : 1 if stored < 3 else 3]
    parts = [colour] * 3 if stored < 3 and mode.startswith("RGB") else [colour]
    if stored >= 3 and mode.startswith("L"):
        parts = [(colour @ np.array([[0.299], [0.587], [0.114]])).round().astype(samples.dtype)]
    if mode.endswith("A") and stored in (2, 4):
        parts.append(samples[..., -1:])
    elif mode.endswith("A"):
        opaque = (colour != (-1 if transparent is None else transparent)).any(axis=2, keepdims=True)
        parts.append(opaque.astype(samples.dtype) * np.iinfo(samples.dtype).max)
    return np.concatenate(parts, axis=2)
