"""Checks page headers before a decoder trusts them: no checksum covers a header, and pyarrow inflates any size."""

import math
from collections.abc import Collection, Iterator, Mapping

import pyarrow as pa

from xloader._native.pages import PageHeader, count_zeros
from xloader.formats.parquet.errors import ARROW_ERRORS, is_damage
from xloader.formats.parquet.metadata.column_chunk import (
    DICTIONARY_ENCODINGS,
    ENCODING_NAMES,
    ColumnChunk,
    ColumnDescriptor,
)
from xloader.formats.parquet.metadata.footer import Footer
from xloader.formats.parquet.pages.body import split_body
from xloader.formats.parquet.pages.compression import CODECS
from xloader.formats.parquet.pages.fetcher import PageFetcher
from xloader.formats.parquet.pages.header import PLAIN, ReadAt, checked_pages, has_checksums
from xloader.formats.parquet.pages.levels import count_rows, decode_definitions, has_rle_levels
from xloader.formats.parquet.pages.offset_index import OffsetIndex, PageSelection
from xloader.limits import limits
from xloader.runtime.blocking import check_stopped

# The most that one stored byte can inflate to.
_MAX_RATIOS = {"UNCOMPRESSED": 1, "SNAPPY": 32, "LZ4": 255, "GZIP": 1032, "ZSTD": 32768}
_STORED_WIDTHS = {"INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 12}


def validate_headers(
    fetcher: PageFetcher,
    footer: Footer,
    group: int,
    chunks: Mapping[int, ColumnChunk],
    selections: Mapping[int, PageSelection],
    indexes: Mapping[int, OffsetIndex],
    arrow_leaves: Collection[int],
) -> None:
    """Raises `pa.ArrowInvalid`, at once or as they are fetched, at page headers of `chunks` that are not to be trusted.

    Where pages have checksums, each header must fit its page and the footer. Otherwise only sizes are checked, and only
    for `arrow_leaves`, since the other column readers check those themselves. Of a remote file, only the pages in
    `selections` are looked at.
    """
    checked = footer.headers_checked.get(group, 0)
    due = {leaf: chunk for leaf, chunk in chunks.items() if not checked >> leaf & 1}
    if not due:
        return
    remote = fetcher.file.remote
    first = min(due, key=lambda leaf: due[leaf].byte_range)
    if fetcher.context.verify and group not in footer.has_checksums:
        start, stop = selections[first].all_byte_ranges[0] if remote else due[first].byte_range
        footer.has_checksums[group] = has_checksums(fetcher.peek, start, stop)
    verify = fetcher.context.verify and footer.has_checksums[group]
    if not verify:
        due = {leaf: chunk for leaf, chunk in due.items() if leaf in arrow_leaves and _may_exceed_limit(chunk)}
    if remote and not verify:
        fetcher.check_page_sizes([each for leaf in due for each in selections[leaf].all_byte_ranges])
        return
    fetcher.fetch_all()  # A wrong count shows only in the sum of a chunk's counts, and shifts every later row.
    for leaf, chunk in due.items():
        validator = _HeaderValidator(fetcher.peek, chunk, footer.columns[leaf], verify)
        if remote and leaf in indexes:
            validator.check_selection(selections[leaf], indexes[leaf])
        else:
            validator.check_all()
            checked |= 1 << leaf
    if fetcher.context.verify:
        footer.headers_checked[group] = checked | footer.headers_checked.get(group, 0)


def _may_exceed_limit(chunk: ColumnChunk) -> bool:
    return bool(chunk.total_compressed_size * _MAX_RATIOS.get(chunk.compression, math.inf) > limits.decompressed_bytes)


class _HeaderValidator:
    """The checks of one column chunk: for pages that are too large and, if it is to `verify`, for wrong values."""

    def __init__(self, read_at: ReadAt, chunk: ColumnChunk, column: ColumnDescriptor, verify: bool) -> None:
        self._read_at, self._chunk, self._column, self._verify = read_at, chunk, column, verify
        self._has_dictionary = self._has_fallen_back = False

    def check_all(self) -> None:
        values = sum(page.num_values for page in self._pages(*self._chunk.byte_range))
        if self._verify and values != (total := self._chunk.num_values):
            raise pa.ArrowInvalid(f"its page headers count {values:,} values, but the footer {total:,}")

    def check_selection(self, selection: PageSelection, index: OffsetIndex) -> None:
        """The counts of only some pages have no sum to meet, so each must agree with the offset index."""
        starts, first_rows, _ = index.table
        for byte_range in selection.all_byte_ranges:
            place, stop = byte_range
            for page in self._pages(place, stop):
                number = int(starts.searchsorted(place))
                listed = 0 if byte_range == selection.dictionary else first_rows[number + 1] - first_rows[number]
                if self._count_rows(page) != (listed, False):
                    break
                place = page.stop
            if place != stop:
                raise pa.ArrowInvalid(f"the page at byte {place:,} does not fit the offset index")

    def _count_rows(self, page: PageHeader) -> tuple[int, bool] | None:
        try:
            return count_rows(self._read_at, page, self._chunk.compression, self._column)
        except (ValueError, *ARROW_ERRORS) as error:
            if not is_damage(error):
                raise
            return None

    def _pages(self, start: int, stop: int) -> Iterator[PageHeader]:
        for page in checked_pages(self._read_at, start, stop, sizes_only=not self._verify):
            check_stopped()
            self._has_dictionary |= bool(page.num_entries)
            if self._verify and page.num_values and not (self._encodings_fit(page) and self._level_sizes_fit(page)):
                raise pa.ArrowInvalid(f"the header of the page at byte {page.start:,} does not fit the page")
            yield page

    def _encodings_fit(self, page: PageHeader) -> bool:
        listed, name = self._chunk.encodings, ENCODING_NAMES.get(page.encoding)
        if listed.isdisjoint(DICTIONARY_ENCODINGS if page.uses_dictionary else [name] if name else listed):
            return False
        if "RLE" in listed and not has_rle_levels(page, self._column):
            return False  # No writer that knows of checksums packs levels the old way.
        if self._has_fallen_back:
            return not page.uses_dictionary  # A writer that has given up on its dictionary does not return to it.
        self._has_fallen_back = self._has_dictionary and page.encoding == PLAIN
        return not self._has_fallen_back or self._holds_plain_values(page)

    def _holds_plain_values(self, page: PageHeader) -> bool:
        """One bit tells plain values from indices, which would pass for numbers until the page ran out."""
        column, compression = self._column, self._chunk.compression
        is_fixed = column.physical_type == "FIXED_LEN_BYTE_ARRAY"
        width = column.length if is_fixed else _STORED_WIDTHS.get(column.physical_type)
        if not width or compression not in CODECS:
            return True
        stored = self._read_at(page.compressed_size, page.start)
        try:
            body = split_body(page, stored, compression, column)
            _, count = decode_definitions(body.definition_levels, column.max_definition_level, page.num_values)
        except (IndexError, ValueError):
            return False
        return bool(body.values.size >= count * width)

    def _level_sizes_fit(self, page: PageHeader) -> bool:
        # Where the values are compressed, a wrong size of the levels before them fails the decompression.
        if not page.is_v2 or (page.is_compressed and self._chunk.compression != "UNCOMPRESSED"):
            return True
        try:
            level_bytes = page.level_bytes
        except ValueError:
            return False
        stored, column = self._read_at(level_bytes, page.start) if level_bytes else b"", self._column
        repetitions, definitions = stored[: page.repetition_bytes], stored[page.repetition_bytes :]
        both = (repetitions, column.max_repetition_level), (definitions, column.max_definition_level)
        return all(_holds_exactly(levels, max_level, page.num_values) for levels, max_level in both)


def _holds_exactly(levels: bytes, max_level: int, count: int) -> bool:
    try:
        return count_zeros(levels, max_level.bit_length(), count)[2] == len(levels) if max_level else not levels
    except ValueError:
        return False
