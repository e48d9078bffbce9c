"""Has page headers checked before a decoder trusts them. A remote file's are checked as they come, or they would be
fetched twice.
"""

import math
import os
from bisect import bisect
from collections.abc import Collection, Iterable, Mapping

import pyarrow as pa
import pyarrow.parquet as pq

from xloader.context import ReadContext
from xloader.formats.parquet.blobs import holds_blobs
from xloader.formats.parquet.footers import Footer, byte_range
from xloader.formats.parquet.headers import Headers
from xloader.formats.parquet.pages import HEADER_READS, ReadAt, claimed_pages
from xloader.limits import limits
from xloader.storage import File

# The most that one stored byte can inflate to.
_BEST_RATIOS = {"UNCOMPRESSED": 1, "SNAPPY": 32, "LZ4": 255, "GZIP": 1032, "ZSTD": 32768}


def guard(
    file: File,
    opened: pa.NativeFile,
    footer: Footer,
    group: int,
    chunks: Mapping[int, pq.ColumnChunkMetaData],
    unbounded: Collection[int],
    context: ReadContext,
) -> pa.NativeFile:
    """The file to decode `chunks` from. The decoder of the `unbounded` leaves inflates a page of any size."""
    checked = footer.headers_checked.setdefault(group, set())
    due = {leaf: chunk for leaf, chunk in chunks.items() if leaf not in checked}
    if not due:
        return opened
    verify = context.verify and _has_checksums(opened, footer, group, min(due.values(), key=byte_range))
    if not verify:
        due = {leaf: chunk for leaf, chunk in due.items() if leaf in unbounded and _may_pass_limit(chunk)}
    if file.remote or not verify:  # The reader of blobs checks their sizes and counts itself.
        due = {leaf: chunk for leaf, chunk in due.items() if not holds_blobs(footer, leaf, chunk)}
    headers = {leaf: Headers(chunk, footer.metadata.schema.column(leaf), verify) for leaf, chunk in due.items()}
    if file.remote:
        return watched(opened, headers.values())
    for leaf in headers:
        headers[leaf].walk(opened.read_at)
    if context.verify:
        checked.update(chunks if verify else unbounded)
    return opened


def watched(opened: pa.NativeFile, headers: Collection[Headers]) -> pa.NativeFile:
    """A file that checks some chunks' headers as they are read. They must be read forward."""
    return pa.PythonFile(_Tap(opened, map(_Watcher, headers)), "r") if headers else opened


def _may_pass_limit(chunk: pq.ColumnChunkMetaData) -> bool:
    return bool(chunk.total_compressed_size * _BEST_RATIOS.get(chunk.compression, math.inf) > limits.decompressed_bytes)


def _has_checksums(opened: pa.NativeFile, footer: Footer, group: int, first: pq.ColumnChunkMetaData) -> bool:
    """A writer gives checksums to all of a file's pages, or to none."""
    if group not in footer.has_checksums:
        page = next(claimed_pages(opened.read_at, *byte_range(first)), None)
        footer.has_checksums[group] = page is None or page.checksum is not None
    return footer.has_checksums[group]


def _reader_of(data: bytes | memoryview, start: int) -> ReadAt:
    return lambda count, place: bytes(data[place - start : place - start + count])


class _Watcher:
    """Finds the headers of a chunk that comes whole or in pieces."""

    def __init__(self, headers: Headers) -> None:
        self._headers, self.start, self.end = headers, headers.start, headers.end
        self._next, self._begun = self.start, b""  # Where the next header lies, and what has come of it.

    def see(self, data: memoryview, start: int) -> None:
        first, stop = self._next, start + len(data)
        if not start <= first + len(self._begun) < stop:
            return
        rest = self._begun + data[first + len(self._begun) - start :] if self._begun else data[first - start :]
        read_at = _reader_of(rest, first)
        for page in claimed_pages(read_at, first, self.end):
            self._next = page.start + page.stored_size
            self._headers.see(page, read_at if self._next <= stop else None)
        self._begun = bytes(rest[self._next - first :][: HEADER_READS[-1]])
        if max(stop, self._next) >= self.end:
            self._headers.finish()


class _Tap:
    """A file object that shows each read to the watcher of the chunk in which it starts."""

    def __init__(self, opened: pa.NativeFile, watchers: Iterable[_Watcher]) -> None:
        self._opened = opened
        self._watchers = sorted(watchers, key=lambda watcher: watcher.start)
        self._starts = [watcher.start for watcher in self._watchers]
        self.tell, self.close = opened.tell, opened.close

    @property
    def closed(self) -> bool:
        return bool(self._opened.closed)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return int(self._opened.seek(offset, whence))

    def read(self, count: int) -> pa.Buffer:
        start = self._opened.tell()
        data = self._opened.read_buffer(count)
        if (place := bisect(self._starts, start)) and start < (watcher := self._watchers[place - 1]).end:
            watcher.see(memoryview(data), start)
        return data

    read_buffer = read  # Under this name, pyarrow keeps the memory that it is given.
