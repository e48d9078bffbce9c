"""One read's access to the bytes of its file, local or remote."""

import os
from bisect import bisect
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import pyarrow as pa

from xloader._native import pages
from xloader.formats.parquet.metadata.column_chunk import ByteRange
from xloader.formats.parquet.pages.header import MAX_HEADER_BYTES, checked_pages
from xloader.storage import File
from xloader.storage.context import ReadContext
from xloader.storage.local import LOCAL


class PageFetcher:
    """An open file that counts the bytes it gives.

    It holds at most one descriptor. A file that has none must be told what will be read, by `prefetch`.
    """

    def __init__(self, file: File, context: ReadContext) -> None:
        self.file, self.context = file, context
        self._opened: Any = LOCAL.open_raw(file) if file.store == LOCAL and os.name == "posix" else None
        self.descriptor: int | None = self._opened.fileno() if self._opened else None
        self._size_checks: list[_PageSizeCheck] = []

    def close(self) -> None:
        if self._opened is not None:
            self._opened.close()

    def prefetch(self, byte_ranges: Sequence[ByteRange]) -> None:
        if self.descriptor is None:
            self.close()
            self._opened, self._size_checks = self.file.open(self.context, byte_ranges), []

    def check_page_sizes(self, byte_ranges: Sequence[ByteRange]) -> None:
        """Has the size of each page in a remote file's `byte_ranges` checked as it arrives. They must be read forward.

        So a column chunk need not be fetched for that alone.
        """
        self._size_checks = [_PageSizeCheck(*byte_range) for byte_range in sorted(byte_ranges)]

    def fetch_all(self) -> None:
        """Makes a `peek` anywhere in the prefetched byte_ranges cost no request."""
        if self.file.remote:
            self._opened.fetch_all()

    def peek(self, count: int, place: int) -> bytes:
        """A look at bytes that a later read may need. They are not counted."""
        return self._opened.peek(count, place) if self.file.remote else self.read_at(count, place)

    def read_at(self, count: int, place: int) -> bytes:
        """A look at bytes after which a remote file may drop those before them. They are not counted."""
        count = min(count, self.file.size - place)
        if count <= 0:
            return b""
        return (
            self._opened.read_at(count, place) if self.descriptor is None else os.pread(self.descriptor, count, place)
        )

    def fetch(self, byte_ranges: Sequence[ByteRange], tail: bytes = b"") -> pa.Buffer:
        """The bytes of `byte_ranges` and then `tail`, end to end."""
        if any(not 0 <= start <= stop <= self.file.size for start, stop in byte_ranges):
            raise pa.ArrowInvalid("its pages lie outside the file")
        size = sum(stop - start for start, stop in byte_ranges)
        self.context.count_bytes(size)
        if self.descriptor is not None:
            try:
                return pa.py_buffer(pages.read_byte_ranges(self.descriptor, byte_ranges, tail))
            except pages.DeclinedError:  # Python's own read gives the reason.
                parts = [self.read_at(stop - start, start) for start, stop in byte_ranges]
        else:
            parts = [self._read(*byte_range) for byte_range in byte_ranges]
        if sum(map(len, parts)) != size:
            raise pa.ArrowInvalid("the file ends inside its pages")
        return pa.py_buffer(parts[0] if len(parts) == 1 and not tail else b"".join([*parts, tail]))

    def check_unchanged(self) -> None:
        """A local file can be written again while it is open. A store checks each request itself."""
        if self.descriptor is not None:
            status = os.fstat(self.descriptor)
            self.file.check_unchanged(status.st_size, str(status.st_mtime_ns))
        elif self.file.store == LOCAL and (entry := LOCAL.stat(self.file.path)):
            self.file.check_unchanged(entry.size, entry.version)

    def _read(self, start: int, stop: int) -> pa.Buffer:
        self._opened.seek(start)
        data = self._opened.read_buffer(stop - start)
        if after := bisect(self._size_checks, start, key=attrgetter("start")):
            self._size_checks[after - 1].feed(data, start)
        return data


class _PageSizeCheck:
    """A check of the page headers in a byte range that arrives whole or in pieces."""

    def __init__(self, start: int, stop: int) -> None:
        self.start, self._stop = start, stop
        self._next, self._partial = start, b""  # Where the next header lies, and what has come of it.

    def feed(self, piece: pa.Buffer, start: int) -> None:
        first, expected = self._next, self._next + len(self._partial)
        if start >= self._stop or not start <= expected < start + len(piece):
            return
        new = memoryview(piece)[expected - start :]
        rest = self._partial + new if self._partial else new

        def read_at(count: int, place: int) -> bytes:
            return bytes(rest[place - first :][:count])

        for page in checked_pages(read_at, first, self._stop, sizes_only=True):
            self._next = page.stop
        self._partial = bytes(rest[self._next - first :][:MAX_HEADER_BYTES])
