"""Decompresses a page, or its start, with pyarrow's codecs."""

import struct

import numpy as np
import pyarrow as pa

from xloader._native.pages import PageHeader, snappy_prefix, snappy_size
from xloader.formats.parquet.pages.header import ReadAt

SEEKABLE_CODECS = ("UNCOMPRESSED", "SNAPPY")  # A page can be entered anywhere, by a native `SeekTable`.
STREAM_CODECS = {"ZSTD": "zstd", "GZIP": "gzip", "BROTLI": "brotli"}  # A page's start decompresses without the rest.
CODECS = {"UNCOMPRESSED": None, "SNAPPY": "snappy", "LZ4": "lz4_raw", "LZ4_HADOOP": "lz4_raw", **STREAM_CODECS}
# Arrow's allocator keeps what is freed for a while. Pages over this size go straight back to the system.
HUGE_PAGE = 32 << 20
_FIRST_READ = 1 << 10


def decompress(stored: pa.Buffer, size: int, compression: str) -> pa.Buffer:
    """Raises `ValueError` or one of `ARROW_ERRORS` unless `stored` decompresses to exactly `size` bytes."""
    if compression not in CODECS:
        raise ValueError(f"its compression is {compression}")
    if not (codec := CODECS[compression]) or size <= 0:
        return stored
    if compression == "LZ4_HADOOP" and (frames := _hadoop_frames(stored, size)):
        return pa.py_buffer(b"".join(_decompress_exactly(*frame, codec) for frame in frames))
    return _decompress_exactly(stored, size, codec)


def decompress_into(stored: pa.Buffer, out: memoryview, compression: str) -> None:
    """As `decompress`, for one of `STREAM_CODECS`. A huge page is streamed, so that it is not held twice."""
    if len(out) <= HUGE_PAGE:
        np.asarray(out)[:] = np.frombuffer(decompress(stored, len(out), compression), np.uint8, len(out))
    elif not _stream_fills(stored, out, STREAM_CODECS[compression]):
        raise _wrong_size(len(out))


def _stream_fills(stored: pa.Buffer, out: pa.Buffer | memoryview, codec: str) -> bool:
    stream = pa.CompressedInputStream(stored, codec)
    return stream.readinto(out) == len(out) and not stream.read(1)


def _wrong_size(size: int) -> pa.ArrowInvalid:
    return pa.ArrowInvalid(f"a page does not decompress to the {size:,} bytes that it claims")


def _decompress_exactly(stored: pa.Buffer, size: int, codec: str) -> pa.Buffer:
    """Only for zstd does `pa.decompress` notice output that ends early. The rest of its buffer is then stale memory."""
    pool = pa.system_memory_pool() if size > HUGE_PAGE else None
    if codec in ("gzip", "brotli"):
        body = pa.allocate_buffer(size, pool)
        is_exact = _stream_fills(stored, body, codec)
    else:
        if codec == "lz4_raw":  # It states no length, but fails where it has no room.
            is_exact = not _fits(stored, size - 1, codec, pool)
        else:
            is_exact = codec == "zstd" or snappy_size(stored[:5].to_pybytes()) == size
        body = pa.decompress(stored, size, codec, memory_pool=pool)
    if not is_exact:
        raise _wrong_size(size)
    return body


def _fits(stored: pa.Buffer, size: int, codec: str, pool: pa.MemoryPool | None) -> bool:
    try:
        pa.decompress(stored, size, codec, memory_pool=pool)
    except OSError:
        return False
    return True


def _hadoop_frames(stored: pa.Buffer, size: int) -> list[tuple[pa.Buffer, int]]:
    """Each block and its size once decompressed. Empty for the bare block that some writers stored under this codec."""
    frames = []
    while stored.size >= 8:
        expanded, length = struct.unpack_from(">II", stored)
        if length > stored.size - 8:
            return []
        frames.append((stored[8 : 8 + length], expanded))
        stored, size = stored[8 + length :], size - expanded
    return [] if size or stored.size else frames


class PrefixDecompressor:
    """A decompressor for the start of a version 1 page, which reads as few of its stored bytes as that takes."""

    def __init__(self, read_at: ReadAt, page: PageHeader, compression: str) -> None:
        self._read_at, self._page, self._compression = read_at, page, compression
        self._stored = self._known = b""

    def read(self, size: int) -> bytes:
        if size > self._page.uncompressed_size:
            raise ValueError("its levels are longer than the page")
        while len(self._known) < size:
            held = len(self._stored)
            try:
                self._known = self._decompress(size) if held else b""
            except (ValueError, OSError):  # The stored bytes end too soon, or are damaged.
                self._known = b""
            if len(self._known) < size:
                more = min(max(_FIRST_READ, 2 * held), self._page.compressed_size - held)
                self._stored += self._read_at(more, self._page.start + held)
                if len(self._stored) == held:
                    raise ValueError("its levels do not decompress")
        return self._known[:size]

    def _decompress(self, size: int) -> bytes:
        if self._compression == "UNCOMPRESSED":
            return self._stored
        if self._compression == "SNAPPY":
            return snappy_prefix(self._stored, size)
        if codec := STREAM_CODECS.get(self._compression):
            return bytes(pa.CompressedInputStream(pa.BufferReader(self._stored), codec).read(size))
        if len(self._stored) < self._page.compressed_size:
            return b""
        return bytes(
            decompress(pa.py_buffer(self._stored), self._page.uncompressed_size, self._compression).to_pybytes()
        )
