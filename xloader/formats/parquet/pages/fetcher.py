"""One read's access to its file."""

import os
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from xloader._native import pages
from xloader.formats.parquet.pages.tap import Tap
from xloader.storage import File
from xloader.storage.context import ReadContext
from xloader.storage.local import LOCAL

Span = tuple[int, int]  # A start and a stop in the file.


class PageFetcher:
    """Holds at most one descriptor. A file that has none must be told what will be read, by `announce`."""

    def __init__(self, file: File, context: ReadContext) -> None:
        self.file, self.context = file, context
        self._opened: Any = LOCAL.open_raw(file) if file.store == LOCAL and os.name == "posix" else None
        self.descriptor: int | None = self._opened.fileno() if self._opened else None
        self._tap: Tap | None = None

    def close(self) -> None:
        if self._opened is not None:
            self._opened.close()

    def announce(self, spans: Sequence[Span]) -> None:
        if self.descriptor is None:
            self.close()
            self._opened, self._tap = self.file.open(self.context, spans), None

    def watch(self, spans: Sequence[Span]) -> None:
        """Has the size of each page in a remote file's `spans` checked as it is fetched. They must be read forward."""
        self._tap = Tap(self._opened, spans) if spans else None

    def fetch_all(self) -> None:
        """Makes a `peek` anywhere in the announced spans cost no request."""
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

    def fetch(self, spans: Sequence[Span], tail: bytes = b"") -> pa.Buffer:
        """The bytes of `spans` and then `tail`, end to end."""
        if any(not 0 <= start <= stop <= self.file.size for start, stop in spans):
            raise pa.ArrowInvalid("its pages lie outside the file")
        size = sum(stop - start for start, stop in spans)
        self.context.count_bytes(size)
        if self.descriptor is not None:
            try:
                return pa.py_buffer(pages.read_spans(self.descriptor, spans, tail))
            except pages.DeclinedError:  # Python's own read gives the reason.
                parts = [self.read_at(stop - start, start) for start, stop in spans]
        else:
            parts = [self._read(*span) for span in spans]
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
        source = self._tap or self._opened
        source.seek(start)
        return source.read_buffer(stop - start)
