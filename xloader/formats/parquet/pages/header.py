"""Page headers, which pyarrow does not show. The native module parses them."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import pyarrow as pa

from xloader._native.pages import PageHeader, parse_page_header
from xloader.formats.parquet.metadata.column_chunk import ColumnChunk
from xloader.limits import limits

ReadAt: TypeAlias = Callable[[int, int], bytes]  # Takes a count and a place in the file.

PLAIN = 0  # The encoding's number in parquet.thrift.
MAX_HEADER_BYTES = 16 << 20
_HEADER_READS = (512, 32 << 10, MAX_HEADER_BYTES)  # A header is short, unless it holds statistics of long values.


def read_page_header(read_at: ReadAt, place: int, stop: int, sizes_only: bool = False) -> PageHeader | None:
    """`None` if it makes no sense, or does not end before `stop`."""
    for count in _HEADER_READS:
        stored = read_at(min(count, stop - place), place)
        try:
            if page := parse_page_header(stored, place, sizes_only):
                return page
        except ValueError:
            break
    return None


def _walk(read_at: ReadAt, place: int, stop: int, sizes_only: bool = False) -> Iterator[PageHeader]:
    while place < stop and (page := read_page_header(read_at, place, stop, sizes_only)):
        if (place := page.stop) > stop:
            return
        yield page


def checked_pages(read_at: ReadAt, start: int, stop: int, sizes_only: bool = False) -> Iterator[PageHeader]:
    """The pages of a byte range. Raises at one that is over the limit, and ends at a header that makes no sense.

    pyarrow reads past some such headers. With `sizes_only` this does too, so that they hide no page from the limit.
    """
    for page in _walk(read_at, start, stop, sizes_only):
        check_size(page)
        yield page


def chunk_pages(read_at: ReadAt, chunk: ColumnChunk) -> Iterator[PageHeader]:
    """The pages of a column chunk, for an estimate. Ends at a header that makes no sense, and raises nothing."""
    for page in _walk(read_at, *chunk.byte_range):
        if page.uncompressed_size > chunk.total_uncompressed_size:
            return
        yield page


def has_checksums(read_at: ReadAt, start: int, stop: int) -> bool:
    """A writer gives checksums to all of a file's pages, or to none. A header that cannot be read may have had one."""
    page = read_page_header(read_at, start, stop)
    return page is None or page.crc is not None


def check_crc(page: PageHeader, computed: int) -> None:
    if computed != page.crc:
        raise ValueError("its CRC checksum is wrong")


def check_size(page: PageHeader) -> None:
    if page.uncompressed_size > limits.decompressed_bytes:
        claim = f"the page at byte {page.start:,} claims {page.uncompressed_size:,} bytes"
        raise pa.ArrowInvalid(f"{claim}, {limits.refusal('decompressed_bytes')}")
