"""A remote file that fetches what it will be asked for before it is asked."""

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
    """A `ReadAhead` as Arrow takes it."""

    def __init__(self, reader: "ReadAhead", mode: str) -> None:
        self.peek, self.fetch_all = reader.peek, reader.fetch_all


class ReadAhead:
    """A file object. Any read works, but only those in `ranges` are fetched ahead."""

    def __init__(self, fetch: Fetch, size: int, ranges: ByteRanges, context: ReadContext) -> None:
        self._fetch, self._size, self._position = fetch, size, 0
        self._closed = threading.Event()
        self._header = (0, b"")
        self._spool: SpillFile | None = None
        self._held: dict[int, tuple[RangeRequest, Future[Bytes]]] = {}  # By their start.
        self._downloads = downloads_of(context)
        self._downloads.held[id(self)] = 0
        self._blocks = plan_requests(ranges, size)
        self._starts = [block.start for block in self._blocks]
        self._ahead = deque(sorted(self._blocks, key=lambda block: block.due))
        self._top_up()

    @property
    def closed(self) -> bool:
        return self._closed.is_set()

    def close(self) -> None:
        self._closed.set()
        self._downloads.held.pop(id(self), None)
        while self._held:
            self._held.popitem()[1][1].cancel()
        if self._spool:
            self._spool.close()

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
        if not self._ahead:
            return
        blocks = [block for block in sorted(self._blocks, key=lambda block: block.due) if block.ends]
        try:
            self._spool = SpillFile(sum(block.stop - block.start for block in blocks))
            for block in blocks:
                check_stopped()
                self._spool.add(block.start, self._wait(self._request_for(block)))
                self._release(block)
                self._top_up()
        except Error:
            raise
        except OSError as error:
            warn_of_no_room(error.strerror)

    def _block_at(self, place: int) -> RangeRequest | None:
        number = bisect(self._starts, place)
        return self._blocks[number - 1] if number and place < self._blocks[number - 1].stop else None

    def _peek_part(self, start: int, stop: int) -> Bytes:
        block = self._block_at(start)
        if block and block.start in self._held:
            return memoryview(self._wait(self._request_for(block)))[start - block.start : stop - block.start]
        if block and self._spool and block.start in self._spool:
            return self._spool.read(block.start, start - block.start, min(stop, block.stop) - block.start)
        number = bisect(self._starts, start)
        following = self._starts[number] if number < len(self._starts) else stop
        return self._wait(self._submit(start, min(stop, following, start + 4 * MAX_REQUEST_BYTES)))

    def _read_part(self, start: int, stop: int) -> Bytes:
        first, header = self._header
        if first <= start < first + len(header):
            return header[start - first : stop - first]
        block = self._block_at(start)
        if block is None or not block.ends:  # Never announced, spooled, or read for a second time.
            return self._peek_part(start, stop)

        passed = block.follows
        while passed and passed.ends:
            self._release(passed)
            passed = passed.follows
        if block.start not in self._held:
            self._start(block)
        self._top_up()
        data = self._peek_part(start, stop)
        block.ends = [end for end in block.ends if not start < end <= stop]
        if not block.ends:
            self._release(block)
            self._top_up()
        return data

    def _request_for(self, block: RangeRequest) -> Future[Bytes]:
        if block.start not in self._held:
            return self._start(block)
        future = self._held[block.start][1]
        if future.done() and future.exception():  # The fault may be long past, if it came between two loops.
            future = self._submit(block.start, block.stop)
            self._held[block.start] = block, future
        return future

    def _wait(self, future: Future[Bytes]) -> Bytes:
        if not future.done() and not future.running():
            self._downloads.hurry(future)
        return await_result(future)

    def _top_up(self) -> None:
        while self._ahead:
            block = self._ahead[0]
            if block.ends and block.start not in self._held:
                # The first block of each range is needed at once, so waiting would save no memory.
                if block.due and not self._downloads.has_room(id(self), block.stop - block.start):
                    return
                self._start(block)
            self._ahead.popleft()

    def _submit(self, start: int, stop: int) -> Future[Bytes]:
        fetch = self._fetch  # The request must not keep this file alive.
        return self._downloads.submit(lambda: fetch(start, stop), self._closed)

    def _start(self, block: RangeRequest) -> Future[Bytes]:
        future = self._submit(block.start, block.stop)
        self._held[block.start] = block, future
        self._downloads.held[id(self)] += block.stop - block.start
        return future

    def _release(self, block: RangeRequest) -> None:
        block.ends = []
        if held := self._held.pop(block.start, None):
            held[1].cancel()
            self._downloads.held[id(self)] -= block.stop - block.start
