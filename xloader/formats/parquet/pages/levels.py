"""A page's repetition levels, which say where the rows of a column of lists begin."""

import numpy as np
import pyarrow as pa
from zlib_ng import zlib_ng

from xloader._native import pages as native
from xloader.formats.parquet.metadata.column_chunk import ColumnChunk, ColumnDescriptor
from xloader.formats.parquet.pages import thrift
from xloader.formats.parquet.pages.header import STREAM_CODECS, Page, ReadAt, check_checksum, check_size, decompress

_FIRST_READ = 1 << 10


def count_rows(read_at: ReadAt, page: Page, chunk: ColumnChunk, column: ColumnDescriptor) -> tuple[int, bool]:
    """How many rows begin in a page, and whether it begins inside one. Raises `ValueError` or one of `ARROW_ERRORS`."""
    if not column.max_repetition_level or not page.values:
        return page.values, False
    if not page.has_levels_in_runs(column):
        raise ValueError("its levels are not in runs")
    check_size(page)
    if page.level_sizes:
        levels = read_at(max(0, min(page.level_sizes[0], page.stored_size)), page.start)
    else:
        start = _PageStart(read_at, page, chunk.compression)
        levels = start.read(4 + int.from_bytes(start.read(4), "little"))[4:]
    rows, begins_with_row, size = native.count_zeros(levels, column.max_repetition_level.bit_length(), page.values)
    if any(levels[size:]):
        raise ValueError("it has more levels than values")
    return rows, not begins_with_row


class _PageStart:
    """Decompresses the start of a version 1 page, from as few of its stored bytes as that takes."""

    def __init__(self, read_at: ReadAt, page: Page, compression: str) -> None:
        self._read_at, self._page, self._compression = read_at, page, compression
        self._stored = self._known = b""

    def read(self, size: int) -> bytes:
        if size > self._page.size:
            raise ValueError("its levels are longer than the page")
        while len(self._known) < size:
            held = len(self._stored)
            try:
                self._known = self._expand(size) if held else b""
            except (ValueError, OSError):  # The stored bytes end too soon, or are damaged.
                self._known = b""
            if len(self._known) < size:
                more = min(max(_FIRST_READ, 2 * held), self._page.stored_size - held)
                self._stored += self._read_at(more, self._page.start + held)
                if len(self._stored) == held:
                    raise ValueError("its levels do not decompress")
        return self._known[:size]

    def _expand(self, size: int) -> bytes:
        if self._compression == "UNCOMPRESSED":
            return self._stored
        if self._compression == "SNAPPY":
            return native.snappy_prefix(self._stored, size)
        if codec := STREAM_CODECS.get(self._compression):
            return bytes(pa.CompressedInputStream(pa.BufferReader(self._stored), codec).read(size))
        if len(self._stored) < self._page.stored_size:
            return b""
        return bytes(decompress(pa.py_buffer(self._stored), self._page.size, self._compression).to_pybytes())


def begun_with_row(page: Page, stored: pa.Buffer, chunk: ColumnChunk, column: ColumnDescriptor, verify: bool) -> bytes:
    """A page that begins inside a row, rewritten with a header so that what it has of that row is a row of its own.

    It becomes a version 2 page, which may be uncompressed whatever the chunk's codec.
    """
    check_size(page)
    if verify and page.checksum is not None:
        check_checksum(page, zlib_ng.crc32(stored))
    if page.level_sizes:
        size, apart = page.level_sizes[0], sum(page.level_sizes)
        repetitions, definitions, body = stored[:size].to_pybytes(), stored[size:apart].to_pybytes(), stored[apart:]
        body = decompress(body, page.size - apart, chunk.compression) if page.is_compressed else body
    else:
        repetitions, body = _after_length(decompress(stored, page.size, chunk.compression))
        definitions, body = _after_length(body)
    bits, highest = column.max_repetition_level.bit_length(), column.max_definition_level
    levels = native.decode_runs(repetitions, bits, page.values)
    levels[0] = 0
    digits = np.pad(levels, (0, -len(levels) % 8))[:, None] >> np.arange(bits, dtype=np.uint32) & 1
    packed = np.packbits(digits.astype(np.uint8), bitorder="little").tobytes()
    repetitions = thrift.varint(len(digits) // 8 << 1 | 1) + packed
    nulls = int((native.decode_runs(definitions, highest.bit_length(), page.values) != highest).sum())
    counts = (page.values, nulls, int((levels == 0).sum()), page.encoding, len(definitions), len(repetitions))
    details = {number: thrift.int32(count) for number, count in enumerate(counts, 1)} | {7: thrift.FALSE}
    total = thrift.int32(len(repetitions) + len(definitions) + body.size)
    _, header = thrift.struct({1: thrift.int32(3), 2: total, 3: total, 8: thrift.struct(details)})
    return b"".join([header, repetitions, definitions, body])


def _after_length(body: pa.Buffer) -> tuple[bytes, pa.Buffer]:
    end = 4 + int.from_bytes(body[:4].to_pybytes(), "little")
    return body[4:end].to_pybytes(), body[end:]
