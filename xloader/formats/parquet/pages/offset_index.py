"""Finds the rows that each page of a column chunk holds, so that a read can start at any page."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from xloader._native import footer as native_footer
from xloader._native import pages as native
from xloader.formats.parquet.cache import SizedCache
from xloader.formats.parquet.metadata.column_chunk import ColumnChunk
from xloader.formats.parquet.metadata.footer import ARROW_ERRORS, Footer, is_damage
from xloader.formats.parquet.metadata.nesting import levels_per_row
from xloader.formats.parquet.pages.fetcher import PageFetcher, Span
from xloader.formats.parquet.pages.header import DICTIONARY_ENCODINGS, has_checksums, page_at
from xloader.formats.parquet.pages.levels import count_rows
from xloader.runtime.blocking import check_stopped
from xloader.utils.ranges import Ranges


@dataclass(frozen=True, slots=True)
class PageSelection:
    """The stretches of a chunk that a read takes, each of whole pages."""

    dictionary: Span | None
    spans: list[Span]
    first_rows: list[int]  # The first that begins in each stretch.
    end_rows: list[int]  # The first that begins after it.
    begins_inside_row: list[bool]
    cuts_rows: bool = False  # Whether a stretch begins or ends inside a row.
    is_mapped: bool = True

    @staticmethod
    def whole(chunk: ColumnChunk, rows: int) -> "PageSelection":
        return PageSelection(None, [chunk.byte_range], [0], [rows], [False], is_mapped=False)

    @property
    def all_spans(self) -> list[Span]:
        return [self.dictionary, *self.spans] if self.dictionary else self.spans


@dataclass(frozen=True, slots=True)
class OffsetIndex:
    """A chunk's data pages.

    `table` has a column for each and one for the chunk's end, and three lines: where the page starts in the file, how
    many rows begin before it, and whether it begins inside a row, as a version 1 page of lists may.
    """

    table: NDArray[np.int64]
    indexed_pages: int  # No page after so many uses the dictionary.

    def runs(self, chunk: ColumnChunk, ranges: Ranges, keeps_dictionary: bool) -> PageSelection:
        starts, first_rows, continues = self.table
        firsts, lasts = (first_rows.searchsorted(ranges, "right") - 1).T
        ends = lasts + ((first_rows[lasts] < ranges[:, 1]) | continues[lasts])
        is_apart = firsts[1:] > ends[:-1]
        firsts, ends = np.append(firsts[:1], firsts[1:][is_apart]), np.append(ends[:-1][is_apart], ends[-1:])
        (begin, first, inside), (stop, end, cut) = self.table[:, firsts].tolist(), self.table[:, ends].tolist()
        is_used = chunk.byte_range[0] < starts[0] and (keeps_dictionary or firsts[0] < self.indexed_pages)
        dictionary = (chunk.byte_range[0], int(starts[0])) if is_used else None
        spans = list(zip(begin, stop, strict=True))
        return PageSelection(dictionary, spans, first, end, list(map(bool, inside)), any(inside) or any(cut))


_UNMAPPABLE = OffsetIndex(np.empty((3, 0), np.int64), 0)
_maps: SizedCache[OffsetIndex] = SizedCache(48 << 20, lambda found: found.table.nbytes)


def offset_indexes(
    fetcher: PageFetcher, footer: Footer, group: int, chunks: Mapping[int, ColumnChunk]
) -> dict[int, OffsetIndex]:
    """A map for each of `chunks` that can have one. The others can only be read from their start."""
    keys = {leaf: (footer.key, group, leaf, fetcher.context.verify) for leaf in chunks}
    maps = {leaf: found for leaf, key in keys.items() if (found := _maps.find(key))}
    if due := {leaf: chunk for leaf, chunk in chunks.items() if leaf not in maps}:
        made = _make_maps(fetcher, footer, group, due)
        fetcher.check_unchanged()
        maps |= {leaf: _maps.put(keys[leaf], made.get(leaf) or _UNMAPPABLE) for leaf in due}
    return {leaf: found for leaf, found in maps.items() if found is not _UNMAPPABLE}


def _make_maps(
    fetcher: PageFetcher, footer: Footer, group: int, chunks: Mapping[int, ColumnChunk]
) -> dict[int, OffsetIndex | None]:
    size, rows = fetcher.file.size, footer.rows(group)
    chunks = {leaf: chunk for leaf, chunk in chunks.items() if 0 < chunk.byte_range[0] < chunk.byte_range[1] <= size}
    indexes = {
        leaf: (start, start + length)
        for leaf, chunk in chunks.items()
        for start, length in [chunk.offset_index]
        if start > 0 and 0 < length <= size - start
    }
    can_walk = fetcher.descriptor is not None
    # No checksum covers an index. The headers of a file with checksums are checked, so they are the ones to go by.
    if (
        can_walk
        and indexes
        and fetcher.context.verify
        and has_checksums(fetcher.peek, *chunks[min(indexes)].byte_range)
    ):
        indexes = {}
    if indexes:
        fetcher.announce(list(indexes.values()))
    maps = {leaf: _from_index(fetcher.fetch([span]).to_pybytes(), chunks[leaf], rows) for leaf, span in indexes.items()}
    for leaf in chunks if can_walk else ():
        try:
            maps[leaf] = maps.get(leaf) or _from_headers(fetcher, footer, leaf, chunks[leaf], rows)
        except (ValueError, *ARROW_ERRORS) as error:  # A read from the chunk's start reports any damage.
            if not is_damage(error):
                raise
    return maps


def _from_index(index: bytes, chunk: ColumnChunk, rows: int) -> OffsetIndex | None:
    with suppress(ValueError):
        starts, sizes, first_rows = np.frombuffer(native_footer.page_locations(index), np.int64).reshape(-1, 3).T
        table = np.zeros((3, len(starts) + 1), np.int64)
        table[0], table[1] = np.append(starts, chunk.byte_range[1]), np.append(first_rows, rows)
        ascends = len(starts) and table.min() >= 0 and (np.diff(table[:2]) > 0).all()
        if ascends and chunk.byte_range[0] <= starts[0] and first_rows[0] == 0 and (np.diff(table[0]) == sizes).all():
            # A writer that has given up on its dictionary does not return to it.
            return OffsetIndex(table, chunk.indexed_pages if chunk.indexed_pages > 0 else len(starts))
    return None


def walk_headers(fetcher: PageFetcher, chunk: ColumnChunk) -> NDArray[np.int64]:
    """Three lines, with each data page's start, values and encoding. Raises `ValueError` at damage."""
    assert fetcher.descriptor is not None
    walked, fetched = native.walk(fetcher.descriptor, *chunk.byte_range)
    fetcher.context.count_bytes(fetched)
    return np.frombuffer(walked, np.int64).reshape(-1, 3).T


def _from_headers(fetcher: PageFetcher, footer: Footer, leaf: int, chunk: ColumnChunk, rows: int) -> OffsetIndex | None:
    starts, values, encodings = walk_headers(fetcher, chunk)
    if not len(starts) or values.sum() != chunk.num_values:
        return None
    table, column = np.zeros((3, len(starts) + 1), np.int64), footer.columns[leaf]
    table[0, :-1], table[0, -1] = starts, chunk.byte_range[1]
    width = levels_per_row(footer, leaf) if column.max_repetition_level else 1
    if width and chunk.num_values == rows * width:  # No row can be wider, so none is narrower.
        before, past = np.divmod(np.cumsum(values), width)
        table[1, 1:], table[2, 1:] = before + (past > 0), past > 0
    elif len(starts) == 1:
        table[1, 1] = rows
    else:  # A version 2 page states its rows, but some writers have begun one inside a row all the same.
        counts, table[2, :-1] = zip(*(_count(fetcher, footer, leaf, chunk, at) for at in starts.tolist()), strict=True)
        np.cumsum(counts, out=table[1, 1:])
    if table[1, -1] != rows or table[2, 0]:
        return None
    indexed = np.flatnonzero((encodings == DICTIONARY_ENCODINGS[0]) | (encodings == DICTIONARY_ENCODINGS[1]))
    return OffsetIndex(table, int(indexed[-1]) + 1 if len(indexed) else 0)


def _count(fetcher: PageFetcher, footer: Footer, leaf: int, chunk: ColumnChunk, start: int) -> tuple[int, bool]:
    def read_at(count: int, place: int) -> bytes:
        fetcher.context.count_bytes(count)
        return fetcher.read_at(count, place)

    check_stopped()
    if (page := page_at(read_at, start, chunk.byte_range[1])) is None:
        raise ValueError("a page header makes no sense")
    return count_rows(read_at, page, chunk, footer.columns[leaf])
