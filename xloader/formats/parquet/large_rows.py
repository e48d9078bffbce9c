"""Finds what can make some rows far larger than the average: a dictionary's longest entry, and a run of long lists."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from xloader._native import pages as native
from xloader.formats.parquet.cache import SizedCache
from xloader.formats.parquet.metadata.column_chunk import ColumnChunk
from xloader.formats.parquet.metadata.footer import ARROW_ERRORS, Footer, is_damage
from xloader.formats.parquet.pages.fetcher import PageFetcher
from xloader.formats.parquet.pages.header import page_at, unpack
from xloader.formats.parquet.pages.offset_index import offset_indexes, walk_headers

_longest: SizedCache[int] = SizedCache(8 << 20, lambda _: 0)
_item_bytes: SizedCache[NDArray[np.float64]] = SizedCache(8 << 20, lambda found: found.nbytes)
_ITEM_BYTES = 8


def most_value_bytes(chunk: ColumnChunk) -> int:
    """What the footer alone gives as a bound on the bytes of text or binary that a chunk's dictionary can yield."""
    if chunk.physical_type != "BYTE_ARRAY" or not chunk.uses_dictionary:
        return 0
    return chunk.value_bytes if chunk.value_bytes >= 0 else chunk.num_values * chunk.total_uncompressed_size


def longest_entry(fetcher: PageFetcher, footer: Footer, chunk: ColumnChunk) -> int:
    """0 if the chunk has no dictionary, or a damaged one, which its read reports.

    A few bytes of indices can repeat it so often that a chunk takes gigabytes.
    """

    def measure() -> int:
        page = page_at(fetcher.peek, *chunk.byte_range)
        if page is None or page.entries <= 0 or not 0 <= page.stored_size <= chunk.byte_range[1] - page.start:
            return 0
        try:
            _, body = unpack(page, fetcher.peek(page.stored_size, page.start), chunk.compression)
            return int(np.diff(native.split_values(np.frombuffer(body, np.uint8), page.entries)).max()) - 4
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


def uneven_lists(
    fetcher: PageFetcher, footer: Footer, group: int, leaf: int, chunk: ColumnChunk, step: int, room: int
) -> ListSizes | None:
    """`None` unless some `step` rows are known to take more than `room` bytes."""
    most = max(chunk.total_uncompressed_size, chunk.num_values * _ITEM_BYTES)
    if not footer.columns[leaf].max_repetition_level or most <= room:
        return None
    if (mapped := offset_indexes(fetcher, footer, group, {leaf: chunk}).get(leaf)) is None:
        return None
    starts, rows, _ = mapped.table

    def measure() -> NDArray[np.float64]:
        sizes = np.diff(starts) * (chunk.total_uncompressed_size / max(1, chunk.total_compressed_size))
        with suppress(ValueError):  # The read reports damage.
            if fetcher.descriptor is not None:
                sizes = np.maximum(sizes, walk_headers(fetcher, chunk)[1] * _ITEM_BYTES)
        return np.append(0.0, sizes.cumsum())

    sizes = _item_bytes.get((footer.key, chunk.byte_range, fetcher.context.verify), measure)
    return ListSizes(rows, sizes) if (np.interp(rows + step, rows, sizes) - sizes).max() > room else None
