"""Finds what can make some rows far larger than the average: a dictionary's longest entry, and a run of long lists."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from xloader._native import pages as native
from xloader.formats.parquet.cache import SizedCache
from xloader.formats.parquet.errors import ARROW_ERRORS, is_damage
from xloader.formats.parquet.metadata.column_chunk import ColumnChunk
from xloader.formats.parquet.metadata.footer import Footer
from xloader.formats.parquet.pages.body import split_body
from xloader.formats.parquet.pages.fetcher import PageFetcher
from xloader.formats.parquet.pages.header import read_page_header
from xloader.formats.parquet.pages.offset_index import offset_indexes, scan_pages

_longest: SizedCache[int] = SizedCache(8 << 20, lambda _: 0)
_ITEM_BYTES = 8


def max_value_bytes(chunk: ColumnChunk) -> int:
    """What the footer alone gives as a bound on the bytes of text or binary that a chunk's dictionary can yield."""
    if chunk.physical_type != "BYTE_ARRAY" or not chunk.uses_dictionary:
        return 0
    return chunk.value_bytes if chunk.value_bytes >= 0 else chunk.num_values * chunk.total_uncompressed_size


def longest_entry(fetcher: PageFetcher, footer: Footer, leaf: int, chunk: ColumnChunk) -> int:
    """The size of a dictionary's longest entry. 0 without a dictionary, or for a damaged one, which its read reports.

    A few bytes of indices can repeat it so often that a record batch takes gigabytes.
    """

    def measure() -> int:
        page = read_page_header(fetcher.peek, *chunk.byte_range)
        if page is None or not page.num_entries or page.stop > chunk.byte_range[1]:
            return 0
        try:
            stored = fetcher.peek(page.compressed_size, page.start)
            body = split_body(page, stored, chunk.compression, footer.columns[leaf]).values
            return int(np.diff(native.split_values(np.frombuffer(body, np.uint8), page.num_entries)).max()) - 4
        except (ValueError, *ARROW_ERRORS) as error:
            if not is_damage(error):
                raise
            return 0

    return _longest.get((footer.key, chunk.byte_range), measure)


@dataclass(frozen=True)
class ListSizes:
    """For each page of a chunk of lists, and for its end: the rows before it, and about how many bytes they take."""

    rows: NDArray[np.int64]
    sizes: NDArray[np.float64]

    def stop_within(self, row: int, size: int) -> int:
        """Where a read from `row` must stop to take about `size` bytes at most. It gets one row at least."""
        return max(row + 1, int(np.interp(np.interp(row, self.rows, self.sizes) + size, self.sizes, self.rows)))


_EVEN = ListSizes(np.empty(0, np.int64), np.empty(0))
_list_sizes: SizedCache[ListSizes] = SizedCache(8 << 20, lambda found: found.rows.nbytes + found.sizes.nbytes)


def uneven_lists(
    fetcher: PageFetcher, footer: Footer, group: int, leaf: int, chunk: ColumnChunk, step: int, room: int
) -> ListSizes | None:
    """The sizes of a leaf's pages of lists. `None` unless some `step` rows are known to take more than `room` bytes."""
    most = max(chunk.total_uncompressed_size, chunk.num_values * _ITEM_BYTES)
    if not footer.columns[leaf].max_repetition_level or most <= room:
        return None

    def measure() -> ListSizes:
        if (index := offset_indexes(fetcher, footer, group, {leaf: chunk}).get(leaf)) is None:
            return _EVEN
        starts, rows, _ = index.table
        sizes = np.diff(starts) * (chunk.total_uncompressed_size / max(1, chunk.total_compressed_size))
        with suppress(ValueError):  # The read reports damage.
            if fetcher.descriptor is not None:
                sizes = np.maximum(sizes, scan_pages(fetcher, chunk)[1] * _ITEM_BYTES)
        sizes = np.append(0.0, sizes.cumsum())
        return ListSizes(rows.copy(), sizes) if (np.interp(rows + step, rows, sizes) - sizes).max() > room else _EVEN

    found = _list_sizes.get((footer.key, chunk.byte_range, fetcher.context.verify, step, room), measure)
    return None if found is _EVEN else found
