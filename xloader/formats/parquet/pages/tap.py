"""Refuses a page that is too large as its header arrives, so that a remote chunk need not be fetched for that alone."""

from bisect import bisect
from collections.abc import Iterable

import pyarrow as pa

from xloader.formats.parquet.pages.header import HEADER_READS, check_size, claimed_pages


class _Watcher:
    """Finds the headers of a chunk that comes whole or in pieces."""

    def __init__(self, start: int, end: int) -> None:
        self.start, self.end = start, end
        self._next, self._begun = start, b""  # Where the next header lies, and what has come of it.

    def see(self, data: memoryview, start: int) -> None:
        first = self._next
        if not start <= first + len(self._begun) < start + len(data):
            return
        rest = self._begun + data[first + len(self._begun) - start :] if self._begun else data[first - start :]
        for page in claimed_pages(lambda count, place: bytes(rest[place - first :][:count]), first, self.end):
            check_size(page)
            self._next = page.start + page.stored_size
        self._begun = bytes(rest[self._next - first :][: HEADER_READS[-1]])


class Tap:
    """Reads from a file, and shows each read to the watcher of the stretch of pages in which it starts."""

    def __init__(self, opened: pa.NativeFile, spans: Iterable[tuple[int, int]]) -> None:
        self._opened, self.seek = opened, opened.seek
        self._watchers = [_Watcher(*span) for span in sorted(spans)]
        self._starts = [watcher.start for watcher in self._watchers]

    def read_buffer(self, count: int) -> pa.Buffer:
        start = self._opened.tell()
        data = self._opened.read_buffer(count)
        if (place := bisect(self._starts, start)) and start < (watcher := self._watchers[place - 1]).end:
            watcher.see(memoryview(data), start)
        return data
