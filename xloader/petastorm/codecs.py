"""Petastorm's four codecs, as descriptions of how a field is stored. They do not encode."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ScalarCodec:
    """A field that is stored as a plain Parquet value."""

    spark_type: object = None


@dataclass(frozen=True)
class NdarrayCodec:
    """An array that is stored as `numpy.save` writes it."""


@dataclass(frozen=True)
class CompressedNdarrayCodec:
    """An array that is stored as `numpy.savez_compressed` writes it."""


@dataclass(frozen=True)
class CompressedImageCodec:
    """An image that is stored as a PNG, a JPEG or the like. Reading it needs `xloader[images]`.

    In a reader's schema both attributes are `None`, since each image says how it was encoded.
    """

    image_codec: str | None = "png"
    quality: int | None = 80
