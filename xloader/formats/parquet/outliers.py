"""Finds a dictionary's longest entry. A few bytes of indices can repeat it so often that a chunk takes gigabytes."""

import numpy as np

from xloader._native import pages as native
from xloader.formats.parquet.cache import SizedCache
from xloader.formats.parquet.chunks import Chunk
from xloader.formats.parquet.fetcher import Fetcher
from xloader.formats.parquet.footers import ARROW_FAULTS, Footer, is_damage
from xloader.formats.parquet.pages import page_at, unpack

_longest: SizedCache[int] = SizedCache(8 << 20, lambda _: 0)


def most_value_bytes(chunk: Chunk) -> int:
    """What the footer alone gives as a bound on the bytes of text or binary that a chunk's dictionary can yield."""
    if chunk.physical_type != "BYTE_ARRAY" or not chunk.uses_dictionary:
        return 0
    return chunk.value_bytes if chunk.value_bytes >= 0 else chunk.num_values * chunk.total_uncompressed_size


def longest_entry(fetcher: Fetcher, footer: Footer, chunk: Chunk) -> int:
    """0 if the chunk has no dictionary, or a damaged one, which its read reports."""

    def measure() -> int:
        page = page_at(fetcher.peek, *chunk.span)
        if page is None or page.entries <= 0 or not 0 <= page.stored_size <= chunk.span[1] - page.start:
            return 0
        try:
            _, body = unpack(page, fetcher.peek(page.stored_size, page.start), chunk.compression)
            return int(np.diff(native.split_values(np.frombuffer(body, np.uint8), page.entries)).max()) - 4
        except (ValueError, *ARROW_FAULTS) as error:
            if not is_damage(error):
                raise
            return 0

    return _longest.get((footer.key, chunk.span), measure)
