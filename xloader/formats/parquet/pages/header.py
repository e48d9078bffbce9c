"""Reads pages and their headers, which Arrow does not show."""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import pyarrow as pa

from xloader.formats.parquet.metadata.column_chunk import ColumnChunk, ColumnDescriptor
from xloader.formats.parquet.pages.thrift import Thrift
from xloader.limits import limits

ReadAt: TypeAlias = Callable[[int, int], bytes]  # Takes a count and a place.

PLAIN, RLE, DICTIONARY_ENCODINGS = 0, 3, (2, 8)
SEEKABLE_CODECS = ("UNCOMPRESSED", "SNAPPY")
STREAM_CODECS = {"ZSTD": "zstd", "GZIP": "gzip", "BROTLI": "brotli"}  # A page's start decompresses without the rest.
CODECS = {"UNCOMPRESSED": None, "SNAPPY": "snappy", "LZ4": "lz4_raw", "LZ4_HADOOP": "lz4_raw", **STREAM_CODECS}
# Arrow's allocator keeps what is freed for a while. Pages over this size go straight back to the system.
HUGE_PAGE = 32 << 20
HEADER_READS = (512, 32 << 10, 16 << 20)  # A header is short, unless it holds statistics of long values.


@dataclass(slots=True)
class Page:
    start: int  # Of what follows the header.
    size: int  # Once decompressed.
    stored_size: int
    checksum: int | None
    entries: int = 0  # Of a dictionary page.
    values: int = 0  # Of a data page.
    encoding: int = PLAIN
    # A version 2 data page starts with its repetition and definition levels, which are never compressed.
    level_sizes: tuple[int, int] | None = None
    is_compressed: bool = True
    level_encodings: tuple[int, int] = (RLE, RLE)  # Of repetition and definition levels.
    header_size: int = 0

    def has_levels_in_runs(self, column: ColumnDescriptor) -> bool:
        """Only the earliest writers packed them otherwise. Levels that a column lacks may claim any encoding."""
        highest = (column.max_repetition_level, column.max_definition_level)
        return all(encoding == RLE or not level for encoding, level in zip(self.level_encodings, highest, strict=True))

    @staticmethod
    def from_header(start: int, header: dict[int, Any]) -> "Page":
        """The numbers are those of the fields in parquet.thrift."""
        page = Page(start, int(header[2]), int(header[3]), int(header[4]) if 4 in header else None)
        # Arrow goes by the type, and passes over a page of a type that it does not know.
        if header[1] == 2:
            page.entries = int(header[7][1])
        elif header[1] == 0:
            page.values, page.encoding = int(header[5][1]), int(header[5][2])
            page.level_encodings = (header[5].get(4), header[5].get(3))
        elif header[1] == 3:
            second = header[8]
            page.values, page.encoding = int(second[1]), int(second[4])
            page.level_sizes, page.is_compressed = (int(second[6]), int(second[5])), bool(second.get(7, True))
        counts = (page.entries, page.values, *(page.level_sizes or ()))
        if min(page.size, page.stored_size, *counts) < 0 or max(counts) >= 1 << 31:
            raise ValueError("a count is out of range")
        return page


def chunk_pages(read_at: ReadAt, chunk: ColumnChunk) -> Iterator[Page]:
    """Ends early at a header that makes no sense."""
    for page in claimed_pages(read_at, *chunk.byte_range):
        if not 0 <= page.size <= chunk.total_uncompressed_size:
            return
        yield page


def claimed_pages(read_at: ReadAt, place: int, end: int) -> Iterator[Page]:
    """The pages that lie between two places, whatever size they claim to inflate to."""
    while 0 <= place < end and (page := page_at(read_at, place, end)):
        place = page.start + page.stored_size
        if not page.start <= place <= end:
            return
        yield page


def page_at(read_at: ReadAt, place: int, end: int) -> Page | None:
    for count in HEADER_READS:
        reader = Thrift(read_at(min(count, end - place), place))
        try:
            header = reader.struct()
            page = Page.from_header(place + reader.place, header)
            page.header_size = reader.place
            return page
        except IndexError:
            continue
        except (AttributeError, KeyError, TypeError, ValueError):
            break
    return None


def has_checksums(read_at: ReadAt, place: int, end: int) -> bool:
    """A writer gives checksums to all of a file's pages, or to none. A header that cannot be read may have had one."""
    page = page_at(read_at, place, end)
    return page is None or page.checksum is not None


def check_checksum(page: Page, found: int) -> None:
    if page.checksum is not None and found != page.checksum & 0xFFFFFFFF:
        raise ValueError("its CRC checksum is wrong")


def check_size(page: Page) -> None:
    if page.size > limits.decompressed_bytes:
        claim = f"the page at byte {page.start:,} claims {page.size:,} bytes"
        raise pa.ArrowInvalid(f"{claim}, {limits.refusal('decompressed_bytes')}")


def unpack(
    page: Page, stored: pa.Buffer | bytes, compression: str, has_nulls: bool = False, is_list: bool = False
) -> tuple[bytes, pa.Buffer]:
    """A page's definition levels and its values. Raises `IndexError`, `ValueError` or one of `ARROW_ERRORS`."""
    check_size(page)
    stored = pa.py_buffer(stored)
    repetitions, definitions = page.level_sizes or (0, 0)
    apart = repetitions + definitions
    levels, body = stored[repetitions:apart], stored[apart:]
    if page.is_compressed:
        body = decompress(body, page.size - apart, compression)
    for _ in range(is_list + has_nulls if page.level_sizes is None else 0):
        end = 4 + int.from_bytes(body[:4].to_pybytes(), "little")
        levels, body = body[4:end], body[end:]
    return levels.to_pybytes(), body


def decompress(stored: pa.Buffer, size: int, compression: str) -> pa.Buffer:
    if compression not in CODECS:
        raise ValueError(f"its compression is {compression}")
    if not (codec := CODECS[compression]) or size <= 0:
        return stored
    if compression == "LZ4_HADOOP" and (frames := _hadoop_frames(stored, size)):
        return pa.py_buffer(b"".join(_decompress_exactly(*frame, codec) for frame in frames))
    return _decompress_exactly(stored, size, codec)


def _decompress_exactly(stored: pa.Buffer, size: int, codec: str) -> pa.Buffer:
    """Only for zstd does `pa.decompress` notice output that ends early. The rest of its buffer is then stale memory."""
    pool = pa.system_memory_pool() if size > HUGE_PAGE else None
    if codec in ("gzip", "brotli"):
        stream = pa.CompressedInputStream(stored, codec)
        body = pa.allocate_buffer(size, pool)
        is_exact = stream.readinto(body) == size and not stream.read(1)
    else:
        if codec == "lz4_raw":  # It states no length, but fails where it has no room.
            is_exact = not _fits(stored, size - 1, codec, pool)
        else:
            is_exact = codec == "zstd" or Thrift(stored[:5].to_pybytes()).unsigned() == size
        body = pa.decompress(stored, size, codec, memory_pool=pool)
    if not is_exact:
        raise pa.ArrowInvalid(f"a page does not decompress to the {size:,} bytes that it claims")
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
