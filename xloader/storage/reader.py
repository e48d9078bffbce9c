"""A remote file that fetches what it will be asked for before it is asked."""

import os
import threading
from bisect import bisect
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from weakref import WeakKeyDictionary

from xloader.context import ReadContext
from xloader.storage.base import Ranges
from xloader.storage.blocks import BLOCK_BYTES, Block, Bytes, join, plan_blocks
from xloader.storage.parallel import REMOTE_THREADS, await_result, fulfil
from xloader.waiting import enrol

Fetch = Callable[[int, int], Bytes]

# Nothing is fetched ahead while one loader's open files hold this much, or this file holds the second.
LOADER_BYTES = 96 << 20
_FILE_BYTES = 32 << 20
_PEEK_BYTES = 1 << 10  # A read this short may be a look at a header, and be followed by a step back.


class Downloads:
    """The requests of one loader, and the bytes that they hold. Its threads end whenever there is nothing to fetch."""

    def __init__(self) -> None:
        self.process = os.getpid()
        self.held: dict[int, int] = {}  # For each open file.
        self._lock = threading.Lock()
        self._queue: deque[tuple[Future[Bytes], Callable[[], Bytes], threading.Event]] = deque()
        self._threads = 0

    def has_room(self, reader: int, count: int) -> bool:
        held = list(self.held.values())
        share = min(_FILE_BYTES, max(BLOCK_BYTES, LOADER_BYTES // max(1, len(held))))
        return self.held.get(reader, 0) + count <= share and sum(held) + count <= LOADER_BYTES

    def submit(self, fetch: Callable[[], Bytes], closed: threading.Event) -> Future[Bytes]:
        future: Future[Bytes] = Future()
        with self._lock:
            self._queue.append((future, fetch, closed))
            if self._threads < REMOTE_THREADS:
                threading.Thread(target=self._work, name="xloader-fetch", daemon=True).start()
                self._threads += 1
        return future

    def hurry(self, future: Future[Bytes]) -> None:
        """Puts what someone is waiting for before what is only fetched ahead."""
        with self._lock:
            for job in self._queue:
                if job[0] is future:
                    self._queue.remove(job)
                    self._queue.appendleft(job)
                    return

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._threads -= 1
                    return
                future, fetch, closed = self._queue.popleft()
            if future.set_running_or_notify_cancel():
                enrol(None, closed)
                fulfil(future, fetch)


_downloads: WeakKeyDictionary[ReadContext, Downloads] = WeakKeyDictionary()


def _downloads_of(context: ReadContext) -> Downloads:
    downloads = _downloads.setdefault(context, Downloads())
    if downloads.process != os.getpid():  # A fork has left its threads behind.
        downloads = _downloads[context] = Downloads()
    return downloads


class ReadAhead:
    """The file object behind a `pyarrow.PythonFile`. Any read works, but only those in `ranges` are fetched ahead."""

    def __init__(self, fetch: Fetch, size: int, ranges: Ranges, context: ReadContext) -> None:
        self._fetch, self._size, self._position = fetch, size, 0
        self._closed = threading.Event()
        self._peeked = (0, b"")
        self._held: dict[int, tuple[Block, Future[Bytes]]] = {}  # By their start.
        self._downloads = _downloads_of(context)
        self._downloads.held[id(self)] = 0
        self._blocks = plan_blocks(ranges, size)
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

    def __del__(self) -> None:
        self.close()

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, count: int = -1) -> Bytes:
        stop = self._size if count < 0 else min(self._size, self._position + count)
        parts: list[Bytes] = []
        position = self._position
        while position < stop:
            parts.append(self._read_part(position, stop))
            position += len(parts[-1])
        data = join(parts)
        if 0 < len(data) <= _PEEK_BYTES:
            self._peeked = (self._position, bytes(data))
        self._position = position
        return data

    read_buffer = read  # Under this name, pyarrow keeps the memory that it is given.

    def _read_part(self, start: int, stop: int) -> Bytes:
        first, peeked = self._peeked
        if first <= start < first + len(peeked):
            return peeked[start - first : stop - first]
        place = bisect(self._starts, start)
        block = self._blocks[place - 1] if place else None
        if block is None or start >= block.stop or not block.ends:  # Never announced, or read for a second time.
            following = self._starts[place] if place < len(self._starts) else stop
            return self._wait(self._submit(start, min(stop, following, start + 4 * BLOCK_BYTES)))

        passed = block.follows
        while passed and passed.ends:
            self._release(passed)
            passed = passed.follows
        future = self._request_for(block)
        self._top_up()
        data = memoryview(self._wait(future))[start - block.start : stop - block.start]
        block.ends = [end for end in block.ends if not start < end <= stop]
        if not block.ends:
            self._release(block)
            self._top_up()
        return data

    def _request_for(self, block: Block) -> Future[Bytes]:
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

    def _start(self, block: Block) -> Future[Bytes]:
        future = self._submit(block.start, block.stop)
        self._held[block.start] = block, future
        self._downloads.held[id(self)] += block.stop - block.start
        return future

    def _release(self, block: Block) -> None:
        block.ends = []
        if held := self._held.pop(block.start, None):
            held[1].cancel()
            self._downloads.held[id(self)] -= block.stop - block.start
