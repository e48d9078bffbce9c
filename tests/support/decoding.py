"""Calls a codec as the engine does, and makes images for it."""

import io
import struct
import zlib

import numpy as np
import PIL.Image
import pyarrow as pa

from xloader.columns.values import DenseSpec, Ragged, RaggedSpec


def decode(codec, column, seed=0):
    """Decodes a column named "x", checking the result against what the codec declared."""
    if not isinstance(column, pa.Array):
        column = pa.array(column)
    field = pa.field("x", column.type)
    specs = codec.outputs(field)
    decoded = codec.decode(field, column, np.arange(len(column), dtype=np.uint64) + np.uint64(1000 * seed))
    assert_fits(decoded, specs, len(column))
    return decoded


def assert_fits(value, spec, rows):
    if isinstance(spec, DenseSpec):
        assert value.dtype == spec.dtype
        assert all(wanted in (None, found) for wanted, found in zip((rows, *spec.shape), value.shape, strict=True))
        assert value.flags.c_contiguous and value.flags.writeable
        assert value.dtype == object or not value.size or value.ctypes.data % 64 == 0
    elif isinstance(spec, RaggedSpec):
        assert isinstance(value, Ragged) and len(value) == rows
        assert value.offsets.dtype == np.int64 and value.offsets[0] == 0
        assert_fits(value.values, spec.values, value.offsets[-1])
    else:
        assert list(value) == list(spec)
        for name in spec:
            assert_fits(value[name], spec[name], rows)


def scene(height, width, seed=0):
    """RGB pixels with gradients, sharp edges and a little noise."""
    rng = np.random.default_rng(seed)
    coarse = PIL.Image.fromarray(rng.integers(0, 256, (6, 7, 3), np.uint8))
    pixels = np.array(coarse.resize((width, height), PIL.Image.BICUBIC)).astype(int)
    pixels[height // 4 : height // 2, width // 3 : width // 2] = (250, 20, 30)
    return (pixels + rng.integers(-8, 9, pixels.shape)).clip(0, 255).astype(np.uint8)


def encode(pixels, format="PNG", mode=None, **options):
    image = PIL.Image.fromarray(pixels)
    out = io.BytesIO()
    (image.convert(mode) if mode else image).save(out, format, **options)
    return out.getvalue()


def deep_png(samples, claimed_size=None):
    """A 16-bit PNG of `[height, width, channels]` samples, which Pillow cannot write in colour."""

    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    height, width = claimed_size or samples.shape[:2]
    colour_type = {1: 0, 2: 4, 3: 2, 4: 6}[samples.shape[2]]
    lines = samples.astype(">u2").view(np.uint8).reshape(len(samples), -1)
    differences = np.diff(lines, axis=0, prepend=np.zeros_like(lines[:1]))
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 16, colour_type, 0, 0, 0))
        + chunk(b"IDAT", zlib.compress(b"".join(b"\2" + line.tobytes() for line in differences)))
        + chunk(b"IEND", b"")
    )
