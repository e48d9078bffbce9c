"""Has page headers checked before a decoder trusts them."""

import math
from collections.abc import Collection, Mapping

from xloader.formats.parquet.metadata.column_chunk import ColumnChunk
from xloader.formats.parquet.metadata.footer import Footer
from xloader.formats.parquet.pages.fetcher import PageFetcher
from xloader.formats.parquet.pages.header import has_checksums
from xloader.formats.parquet.pages.offset_index import OffsetIndex, PageSelection
from xloader.formats.parquet.pages.validation import Headers
from xloader.limits import limits

# The most that one stored byte can inflate to.
_BEST_RATIOS = {"UNCOMPRESSED": 1, "SNAPPY": 32, "LZ4": 255, "GZIP": 1032, "ZSTD": 32768}


def guard(
    fetcher: PageFetcher,
    footer: Footer,
    group: int,
    chunks: Mapping[int, ColumnChunk],
    runs: Mapping[int, PageSelection],
    maps: Mapping[int, OffsetIndex],
    unbounded: Collection[int],
) -> None:
    """Raises `pa.ArrowInvalid`, now or as they are fetched, at headers of `chunks` that are not to be trusted.

    A remote file has only its `runs` checked. The decoder of the `unbounded` leaves inflates a page of any size.
    """
    checked = footer.headers_checked.get(group, 0)
    due = {leaf: chunk for leaf, chunk in chunks.items() if not checked >> leaf & 1}
    if not due:
        return
    remote = fetcher.file.remote
    first = min(due, key=lambda leaf: due[leaf].byte_range)
    if fetcher.context.verify and group not in footer.has_checksums:
        start, stop = runs[first].all_spans[0] if remote else due[first].byte_range
        footer.has_checksums[group] = has_checksums(fetcher.peek, start, stop)
    verify = fetcher.context.verify and footer.has_checksums[group]
    if not verify:
        due = {leaf: chunk for leaf, chunk in due.items() if leaf in unbounded and _may_pass_limit(chunk)}
    if remote and not verify:
        fetcher.watch([span for leaf in due for span in runs[leaf].all_spans])
        return
    fetcher.fetch_all()  # A wrong count shows only in the sum of a chunk's counts, and shifts every later row.
    for leaf, chunk in due.items():
        headers = Headers(chunk, footer.columns[leaf], verify)
        if remote and leaf in maps:
            headers.walk_runs(fetcher.peek, runs[leaf], maps[leaf])
        else:
            headers.walk(fetcher.peek)
            checked |= 1 << leaf
    if fetcher.context.verify:
        footer.headers_checked[group] = checked | footer.headers_checked.get(group, 0)


def _may_pass_limit(chunk: ColumnChunk) -> bool:
    return bool(chunk.total_compressed_size * _BEST_RATIOS.get(chunk.compression, math.inf) > limits.decompressed_bytes)
