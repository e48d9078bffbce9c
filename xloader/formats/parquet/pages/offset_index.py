"""Offset indexes: the rows that each page of a column chunk holds, so that a read can start at any page.

Most files store none. For a local file, one is then built from the page headers.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from xloader._native import footer as native_footer
from xloader._native import pages as native
from xloader.formats.parquet.cache import ENTRY_BYTES, SizedCache
from xloader.formats.parquet.errors import ARROW_ERRORS, is_damage
from xloader.formats.parquet.metadata.column_chunk import ByteRange, ColumnChunk
from xloader.formats.parquet.metadata.footer import Footer
from xloader.formats.parquet.metadata.nesting import levels_per_row
from xloader.formats.parquet.pages.fetcher import PageFetcher
from xloader.formats.parquet.pages.header import has_checksums, read_page_header
from xloader.formats.parquet.pages.levels import count_rows
from xloader.runtime.blocking import check_stopped
from xloader.utils.ranges import Ranges


@dataclass(frozen=True, slots=True)
class PageSelection:
    """The pages of a column chunk that a read takes, as byte ranges of whole pages."""

    dictionary: ByteRange | None
    byte_ranges: list[ByteRange]  # Of data pages.
    first_rows: list[int]  # The first that begins in each byte range.
    end_rows: list[int]  # The first that begins after it.
    begins_inside_row: list[bool]
    cuts_rows: bool = False  # Whether a byte range begins or ends inside a row.
    is_indexed: bool = True  # Without an offset index, the one byte range is the whole column chunk.

    @staticmethod
    def whole(chunk: ColumnChunk, rows: int) -> "PageSelection":
        return PageSelection(None, [chunk.byte_range], [0], [rows], [False], is_indexed=False)

    @property
    def all_byte_ranges(self) -> list[ByteRange]:
        return [self.dictionary, *self.byte_ranges] if self.dictionary else self.byte_ranges


@dataclass(frozen=True, slots=True)
class OffsetIndex:
    """The places and first rows of a column chunk's data pages.

    `table` has a column for each and one for the chunk's end, and three lines: where the page starts in the file, how
    many rows begin before it, and whether it begins inside a row, as a version 1 page of lists may.
    """

    table: NDArray[np.int64]
    dictionary_encoded_pages: int  # No page after so many uses the dictionary.

    def select(self, chunk: ColumnChunk, ranges: Ranges, keeps_dictionary: bool) -> PageSelection:
        """The pages that hold `ranges`, with the dictionary page if they use it or if it `keeps_dictionary`."""
        starts, first_rows, is_inside = self.table
        firsts, lasts = (first_rows.searchsorted(ranges, "right") - 1).T
        ends = lasts + ((first_rows[lasts] < ranges[:, 1]) | is_inside[lasts])
        is_apart = firsts[1:] > ends[:-1]
        firsts, ends = np.append(firsts[:1], firsts[1:][is_apart]), np.append(ends[:-1][is_apart], ends[-1:])
        (begin, first, inside), (stop, end, cut) = self.table[:, firsts].tolist(), self.table[:, ends].tolist()
        is_used = chunk.byte_range[0] < starts[0] and (keeps_dictionary or firsts[0] < self.dictionary_encoded_pages)
        dictionary = (chunk.byte_range[0], int(starts[0])) if is_used else None
        byte_ranges = list(zip(begin, stop, strict=True))
        return PageSelection(dictionary, byte_ranges, first, end, list(map(bool, inside)), any(inside) or any(cut))


def _weight(indexes: Mapping[int, OffsetIndex | None]) -> int:
    return sum(ENTRY_BYTES + (index.table.nbytes if index else 0) for index in indexes.values())


# For a row group, the leaves that have been looked at.
_cache: SizedCache[dict[int, OffsetIndex | None]] = SizedCache(48 << 20, _weight)


def offset_indexes(
    fetcher: PageFetcher, footer: Footer, group: int, chunks: Mapping[int, ColumnChunk]
) -> dict[int, OffsetIndex]:
    """An index for each of `chunks` that can have one. The others can only be read from their start."""
    key = footer.key, group, fetcher.context.verify
    known = _cache.get(key, dict)
    if due := {leaf: chunk for leaf, chunk in chunks.items() if leaf not in known}:
        made = dict.fromkeys(due) | _load(fetcher, footer, group, due)
        fetcher.check_unchanged()
        known |= made
        _cache.grow(key, made)
    return {leaf: index for leaf in chunks if (index := known[leaf])}


def _load(
    fetcher: PageFetcher, footer: Footer, group: int, chunks: Mapping[int, ColumnChunk]
) -> dict[int, OffsetIndex | None]:
    size, rows = fetcher.file.size, footer.rows(group)
    chunks = {leaf: chunk for leaf, chunk in chunks.items() if 0 < chunk.byte_range[0] < chunk.byte_range[1] <= size}
    stored = {
        leaf: (start, start + length)
        for leaf, chunk in chunks.items()
        for start, length in [chunk.offset_index]
        if start > 0 and 0 < length <= size - start
    }
    can_scan = fetcher.descriptor is not None
    # No checksum covers an index. The headers of a file with checksums are checked, so they are the ones to go by.
    if can_scan and stored and fetcher.context.verify and has_checksums(fetcher.peek, *chunks[min(stored)].byte_range):
        stored = {}
    if stored:
        fetcher.prefetch(list(stored.values()))
    indexes = {
        leaf: _from_stored(fetcher.fetch([byte_range]).to_pybytes(), chunks[leaf], rows)
        for leaf, byte_range in stored.items()
    }
    if can_scan:
        indexes |= _from_headers(
            fetcher, footer, {leaf: chunks[leaf] for leaf in chunks if not indexes.get(leaf)}, rows
        )
    return indexes


def _from_stored(index: bytes, chunk: ColumnChunk, rows: int) -> OffsetIndex | None:
    with suppress(ValueError):
        starts, sizes, first_rows = np.frombuffer(native_footer.page_locations(index), np.int64).reshape(-1, 3).T
        table = np.zeros((3, len(starts) + 1), np.int64)
        table[0], table[1] = np.append(starts, chunk.byte_range[1]), np.append(first_rows, rows)
        ascends = len(starts) and table.min() >= 0 and (np.diff(table[:2]) > 0).all()
        if ascends and chunk.byte_range[0] <= starts[0] and first_rows[0] == 0 and (np.diff(table[0]) == sizes).all():
            # A writer that has given up on its dictionary does not return to it.
            return OffsetIndex(
                table, chunk.dictionary_encoded_pages if chunk.dictionary_encoded_pages > 0 else len(starts)
            )
    return None


def scan_pages(fetcher: PageFetcher, chunk: ColumnChunk) -> NDArray[np.int64]:
    """Three lines, with each data page's start, number of values and use of the dictionary. Raises `ValueError`."""
    assert fetcher.descriptor is not None
    scanned, fetched = native.scan_pages(fetcher.descriptor, *chunk.byte_range)
    fetcher.context.count_bytes(fetched)
    return np.frombuffer(scanned, np.int64).reshape(-1, 3).T


def _from_headers(
    fetcher: PageFetcher, footer: Footer, chunks: Mapping[int, ColumnChunk], rows: int
) -> dict[int, OffsetIndex | None]:
    assert fetcher.descriptor is not None
    indexes: dict[int, OffsetIndex | None] = {}
    even = {}
    for leaf, chunk in chunks.items():
        width = levels_per_row(footer, leaf) if footer.columns[leaf].max_repetition_level else 1
        if width and chunk.num_values == rows * width:  # No row can be wider, so none is narrower.
            even[leaf] = *chunk.byte_range, width
            continue
        try:
            indexes[leaf] = _from_levels(fetcher, footer, leaf, chunk, rows)
        except (ValueError, *ARROW_ERRORS) as error:  # A read from the chunk's start reports any damage.
            if not is_damage(error):
                raise
    found, fetched = native.index_chunks(fetcher.descriptor, rows, list(even.values()))
    fetcher.context.count_bytes(fetched)
    for leaf, (table, encoded) in zip(even, found, strict=True):
        indexes[leaf] = OffsetIndex(np.frombuffer(table, np.int64).reshape(3, -1), encoded) if table else None
    return indexes


def _from_levels(fetcher: PageFetcher, footer: Footer, leaf: int, chunk: ColumnChunk, rows: int) -> OffsetIndex | None:
    """For rows of different widths, which must be counted."""
    starts, values, uses_dictionary = scan_pages(fetcher, chunk)
    if not len(starts) or values.sum() != chunk.num_values:
        return None
    table = np.zeros((3, len(starts) + 1), np.int64)
    table[0, :-1], table[0, -1] = starts, chunk.byte_range[1]
    if len(starts) == 1:
        table[1, 1] = rows
    else:  # A version 2 page states its rows, but some writers have begun one inside a row all the same.
        counts, table[2, :-1] = zip(
            *(_count_rows(fetcher, footer, leaf, chunk, at) for at in starts.tolist()), strict=True
        )
        np.cumsum(counts, out=table[1, 1:])
    if table[1, -1] != rows or table[2, 0]:
        return None
    encoded = np.flatnonzero(uses_dictionary)
    return OffsetIndex(table, int(encoded[-1]) + 1 if len(encoded) else 0)


def _count_rows(fetcher: PageFetcher, footer: Footer, leaf: int, chunk: ColumnChunk, start: int) -> tuple[int, bool]:
    def read_at(count: int, place: int) -> bytes:
        fetcher.context.count_bytes(count)
        return fetcher.read_at(count, place)

    check_stopped()
    if (page := read_page_header(read_at, start, chunk.byte_range[1])) is None:
        raise ValueError("a page header makes no sense")
    return count_rows(read_at, page, chunk.compression, footer.columns[leaf])
