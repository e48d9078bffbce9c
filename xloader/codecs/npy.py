"""Unwraps one stored array from `.npy`, `.npz` or zlib. Damage raises one of `DECODE_ERRORS`."""

import functools
import io
import struct
import tokenize
import zlib
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from xloader.limits import limits

DECODE_ERRORS = (ValueError, TypeError, struct.error, zlib.error)
_MAX_HEADER_BYTES = 10_000  # NumPy's own limit.
_ZIP_HEADER = struct.Struct("<4s2xHH4xI8xHH")


def read_header(
    data: bytes | memoryview, declared: np.dtype[Any] | None = None
) -> tuple[int, tuple[int, ...], str, np.dtype[Any]]:
    """Where the values start, and their shape, order and type. That must fit `declared`, or else be one of numbers."""
    if bytes(data[:6]) != npy_format.MAGIC_PREFIX:
        raise ValueError("it does not start as a .npy file does")
    length_end = 10 if bytes(data[6:7]) == b"\1" else 12
    start = length_end + int.from_bytes(data[8:length_end], "little")
    if start > _MAX_HEADER_BYTES:
        raise ValueError(f"its header claims {start:,} bytes")
    return start, *_parse_header(bytes(data[:start]), declared)


@functools.lru_cache(maxsize=1024)
def _parse_header(header: bytes, declared: np.dtype[Any] | None) -> tuple[tuple[int, ...], str, np.dtype[Any]]:
    stream = io.BytesIO(header)
    read = (
        npy_format.read_array_header_1_0
        if npy_format.read_magic(stream) == (1, 0)
        else npy_format.read_array_header_2_0
    )
    try:
        shape, is_fortran, dtype = read(stream)
    except (SyntaxError, tokenize.TokenError, RecursionError, MemoryError, LookupError, Warning):
        raise ValueError("its header is damaged") from None
    # An array of objects is a pickle, and stops here.
    if declared is None:
        if dtype.kind not in "biufc":
            raise ValueError(f"it holds {'pickled objects' if dtype.hasobject else dtype}, not numbers")
    elif not (dtype.kind == declared.kind if declared.kind in "SUM" else np.can_cast(dtype, declared, "safe")):
        raise ValueError(f"it holds {dtype}, but the dataset declares {declared}")
    if min(shape, default=0) < 0:
        raise ValueError(f"its shape is {shape}")
    return shape, "F" if is_fortran else "C", dtype


def inflate(data: bytes | memoryview) -> bytes:
    return _inflate(data, zlib.MAX_WBITS)[0]


def _inflate(data: bytes | memoryview, window: int) -> tuple[bytes, bytes]:
    """The inflated stream, and what follows it."""
    inflater = zlib.decompressobj(window)
    inflated = inflater.decompress(data, limits.decompressed_bytes + 1)
    if len(inflated) > limits.decompressed_bytes:
        raise ValueError(f"it inflates to {len(inflated):,} bytes or more, {limits.refusal('decompressed_bytes')}")
    if not inflater.eof:
        raise ValueError("its compressed stream is cut short")
    return inflated, inflater.unused_data


def unzip(data: bytes | memoryview) -> bytes:
    """The first member of a zip file. `zipfile` takes several times longer than inflating a small array does."""
    magic, flags, method, checksum, name_length, extra_length = _ZIP_HEADER.unpack_from(data)
    if magic != b"PK\3\4" or method != zlib.DEFLATED:
        raise ValueError("it is no compressed .npz file")
    member, rest = _inflate(data[_ZIP_HEADER.size + name_length + extra_length :], -zlib.MAX_WBITS)
    if flags & 8:  # Written to a stream, so the checksum comes afterwards.
        checksum = int.from_bytes(rest.removeprefix(b"PK\7\10")[:4], "little")
    if zlib.crc32(member) != checksum:
        raise ValueError("its checksum is wrong")
    return member
