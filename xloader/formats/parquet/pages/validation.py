"""Checks a column chunk's page headers, since the pages' checksums do not cover them."""

from collections.abc import Iterator

import pyarrow as pa

from xloader._native.pages import count_zeros, decode_runs
from xloader.formats.parquet.metadata.column_chunk import ColumnChunk, ColumnDescriptor
from xloader.formats.parquet.metadata.footer import ARROW_ERRORS, is_damage
from xloader.formats.parquet.pages.header import (
    CODECS,
    DICTIONARY_ENCODINGS,
    PLAIN,
    Page,
    ReadAt,
    check_size,
    claimed_pages,
    unpack,
)
from xloader.formats.parquet.pages.levels import count_rows
from xloader.formats.parquet.pages.offset_index import OffsetIndex, PageSelection
from xloader.runtime.blocking import check_stopped

_WIDTHS = {"INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 12}

# By their numbers in parquet.thrift.
_ENCODINGS = {
    0: {"PLAIN"},
    2: {"PLAIN_DICTIONARY", "RLE_DICTIONARY"},
    3: {"RLE"},
    5: {"DELTA_BINARY_PACKED"},
    6: {"DELTA_LENGTH_BYTE_ARRAY"},
    7: {"DELTA_BYTE_ARRAY"},
    8: {"PLAIN_DICTIONARY", "RLE_DICTIONARY"},
    9: {"BYTE_STREAM_SPLIT"},
}


class Headers:
    """Raises `pa.ArrowInvalid` at a page that is too large, and at damage that would decode into wrong values."""

    def __init__(self, chunk: ColumnChunk, column: ColumnDescriptor, verify: bool) -> None:
        self._chunk, self._column, self._listed = chunk, column, chunk.encodings
        self._verify, self._has_dictionary, self._is_plain = verify, False, False

    def walk(self, read_at: ReadAt) -> None:
        values = sum(page.values for page in self._pages(read_at, *self._chunk.byte_range))
        if self._verify and values != (total := self._chunk.num_values):
            raise pa.ArrowInvalid(f"its page headers count {values:,} values, but the footer {total:,}")

    def walk_runs(self, read_at: ReadAt, runs: PageSelection, found: OffsetIndex) -> None:
        """Checks only some pages. Their counts have no sum to meet, so each must agree with the offset index."""
        starts, first_rows, _ = found.table
        for span in runs.all_spans:
            place = span[0]
            for page in self._pages(read_at, *span):
                number = int(starts.searchsorted(place))
                listed = 0 if span == runs.dictionary else first_rows[number + 1] - first_rows[number]
                if self._rows(read_at, page) != (listed, False):
                    break
                place = page.start + page.stored_size
            if place != span[1]:
                raise pa.ArrowInvalid(f"the page at byte {place:,} does not fit the offset index")

    def _rows(self, read_at: ReadAt, page: Page) -> tuple[int, bool] | None:
        try:
            return count_rows(read_at, page, self._chunk, self._column)
        except (ValueError, *ARROW_ERRORS) as error:
            if not is_damage(error):
                raise
            return None

    def _pages(self, read_at: ReadAt, start: int, stop: int) -> Iterator[Page]:
        for page in claimed_pages(read_at, start, stop):
            check_stopped()
            check_size(page)
            self._has_dictionary |= bool(page.entries)
            if self._verify and page.values and not self._fits(page, read_at):
                raise pa.ArrowInvalid(f"the header of the page at byte {page.start:,} does not fit the page")
            yield page

    def _fits(self, page: Page, read_at: ReadAt) -> bool:
        if self._listed.isdisjoint(_ENCODINGS.get(page.encoding, self._listed)):
            return False
        if "RLE" in self._listed and not page.has_levels_in_runs(self._column):
            return False  # No writer that knows of checksums packs levels the old way.
        if self._is_plain and page.encoding in DICTIONARY_ENCODINGS:
            return False  # A writer that has given up on its dictionary does not return to it.
        if self._has_dictionary and page.encoding == PLAIN and not self._is_plain:
            self._is_plain = True
            if not _holds_plain_values(read_at, page, self._chunk, self._column):
                return False
        return _levels_fit(read_at, page, self._chunk, self._column)


def _levels_fit(read_at: ReadAt, page: Page, chunk: ColumnChunk, column: ColumnDescriptor) -> bool:
    # Where the values are compressed, a wrong size of the levels before them fails the decompression.
    if not page.level_sizes or (page.is_compressed and chunk.compression != "UNCOMPRESSED"):
        return True
    start, highest = page.start, (column.max_repetition_level, column.max_definition_level)
    for size, bits in zip(page.level_sizes, map(int.bit_length, highest), strict=True):
        is_inside = 0 <= size <= page.start + page.stored_size - start
        if not (is_inside and _holds_exactly(read_at(size, start), bits, page.values) if bits else size == 0):
            return False
        start += size
    return True


def _holds_exactly(levels: bytes, bits: int, count: int) -> bool:
    try:
        return count_zeros(levels, bits, count)[2] == len(levels)
    except ValueError:
        return False


def _holds_plain_values(read_at: ReadAt, page: Page, chunk: ColumnChunk, column: ColumnDescriptor) -> bool:
    """One bit tells plain values from indices, which would pass for numbers until the page ran out."""
    width = column.length if column.physical_type == "FIXED_LEN_BYTE_ARRAY" else _WIDTHS.get(column.physical_type)
    if not width or chunk.compression not in CODECS:
        return True
    highest, stored = column.max_definition_level, pa.py_buffer(read_at(page.stored_size, page.start))
    try:
        levels, body = unpack(page, stored, chunk.compression, bool(highest), bool(column.max_repetition_level))
        count = (decode_runs(levels, highest.bit_length(), page.values) == highest).sum() if highest else page.values
    except (IndexError, ValueError):
        return False
    return bool(body.size >= count * width)
