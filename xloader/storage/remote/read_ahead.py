"""Read-ahead: an open remote file, which fetches the byte ranges that were announced before they are read."""

import os
import threading
from bisect import bisect
from collections import deque
from concurrent.futures import Future

import pyarrow as pa

from xloader.errors import Error
from xloader.runtime.blocking import check_stopped
from xloader.storage.byte_ranges import (
    MAX_REQUEST_BYTES,
    ByteRanges,
    Bytes,
    Fetch,
    RangeRequest,
    plan_requests,
    read_fully,
)
from xloader.storage.context import ReadContext
from xloader.storage.parallel import await_result
from xloader.storage.remote.downloads import downloads_of
from xloader.storage.remote.spill import SpillFile, warn_of_no_room

_HEADER_BYTES = 1 << 10  # A read this short may be a look at a header, and be followed by a step back.


class RemoteFile(pa.PythonFile):
    """A `ReadAhead` wrapped as an Arrow file."""

    def __init__(self, file: "ReadAhead", mode: str) -> None:
        self.peek, self.fetch_all = file.peek, file.fetch_all


class ReadAhead:
    """A seekable file object over `fetch`. Any read works, but only those in `ranges` are fetched ahead."""

    def __init__(self, fetch: Fetch, size: int, ranges: ByteRanges, context: ReadContext) -> None:
        self._fetch, self._size, self._position = fetch, size, 0
        self._closed = threading.Event()
        self._header = (0, b"")
        self._spill: SpillFile | None = None
        self._started: dict[int, tuple[RangeRequest, Future[Bytes]]] = {}  # By their start.
        self._downloads = downloads_of(context)
        self._downloads.held[id(self)] = 0
        self._requests = plan_requests(ranges, size)
        self._starts = [request.start for request in self._requests]
        self._unstarted = deque(sorted(self._requests, key=lambda request: request.due))
        self._fetch_ahead()

    @property
    def closed(self) -> bool:
        return self._closed.is_set()

    def close(self) -> None:
        self._closed.set()
        self._downloads.held.pop(id(self), None)
        while self._started:
            self._started.popitem()[1][1].cancel()
        if self._spill:
            self._spill.close()

    def __del__(self) -> None:
        self.close()

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, count: int = -1) -> Bytes:
        stop = self._size if count < 0 else min(self._size, self._position + count)
        data = read_fully(self._read_part, self._position, stop)
        if 0 < len(data) <= _HEADER_BYTES:
            self._header = (self._position, bytes(data))
        self._position += len(data)
        return data

    read_buffer = read  # Under this name, pyarrow keeps the memory that it is given.

    def peek(self, count: int, place: int) -> bytes:
        """Like Arrow's `read_at`, but the bytes stay at hand for the read that was announced."""
        return bytes(read_fully(self._peek_part, place, min(self._size, place + count)))

    def fetch_all(self) -> None:
        """Makes a `peek` anywhere in the ranges cost no request. What the budget has no room for goes to disk."""
        if not self._unstarted:
            return
        requests = [request for request in sorted(self._requests, key=lambda request: request.due) if request.ends]
        try:
            self._spill = SpillFile(sum(request.stop - request.start for request in requests))
            for request in requests:
                check_stopped()
                self._spill.add(request.start, self._wait(self._future_of(request)))
                self._release(request)
                self._fetch_ahead()
        except Error:
            raise
        except OSError as error:
            warn_of_no_room(error.strerror)

    def _request_at(self, place: int) -> RangeRequest | None:
        number = bisect(self._starts, place)
        return self._requests[number - 1] if number and place < self._requests[number - 1].stop else None

    def _peek_part(self, start: int, stop: int) -> Bytes:
        request = self._request_at(start)
        if request and request.start in self._started:
            return memoryview(self._wait(self._future_of(request)))[start - request.start : stop - request.start]
        if request and self._spill and request.start in self._spill:
            return self._spill.read(request.start, start - request.start, min(stop, request.stop) - request.start)
        number = bisect(self._starts, start)
        following = self._starts[number] if number < len(self._starts) else stop
        return self._wait(self._submit(start, min(stop, following, start + 4 * MAX_REQUEST_BYTES)))

    def _read_part(self, start: int, stop: int) -> Bytes:
        first, header = self._header
        if first <= start < first + len(header):
            return header[start - first : stop - first]
        request = self._request_at(start)
        if request is None or not request.ends:  # Never announced, spilled, or read for a second time.
            return self._peek_part(start, stop)

        passed = request.previous
        while passed and passed.ends:
            self._release(passed)
            passed = passed.previous
        if request.start not in self._started:
            self._start(request)
        self._fetch_ahead()
        data = self._peek_part(start, stop)
        request.ends = [end for end in request.ends if not start < end <= stop]
        if not request.ends:
            self._release(request)
            self._fetch_ahead()
        return data

    def _future_of(self, request: RangeRequest) -> Future[Bytes]:
        if request.start not in self._started:
            return self._start(request)
        future = self._started[request.start][1]
        if future.done() and future.exception():  # The fault may be long past, if it came between two loops.
            future = self._submit(request.start, request.stop)
            self._started[request.start] = request, future
        return future

    def _wait(self, future: Future[Bytes]) -> Bytes:
        if not future.done() and not future.running():
            self._downloads.prioritize(future)
        return await_result(future)

    def _fetch_ahead(self) -> None:
        while self._unstarted:
            request = self._unstarted[0]
            if request.ends and request.start not in self._started:
                # The first request of each range is needed at once, so waiting would save no memory.
                if request.due and not self._downloads.has_room(id(self), request.stop - request.start):
                    return
                self._start(request)
            self._unstarted.popleft()

    def _submit(self, start: int, stop: int) -> Future[Bytes]:
        fetch = self._fetch  # The request must not keep this file alive.
        return self._downloads.submit(lambda: fetch(start, stop), self._closed)

    def _start(self, request: RangeRequest) -> Future[Bytes]:
        future = self._submit(request.start, request.stop)
        self._started[request.start] = request, future
        self._downloads.held[id(self)] += request.stop - request.start
        return future

    def _release(self, request: RangeRequest) -> None:
        request.ends = []
        if held := self._started.pop(request.start, None):
            held[1].cancel()
            self._downloads.held[id(self)] -= request.stop - request.start
