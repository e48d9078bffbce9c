"""The threads that fetch for one loader, and the budget for what they fetch ahead."""

import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from weakref import WeakKeyDictionary

from xloader.runtime.blocking import register_thread
from xloader.storage.byte_ranges import MAX_REQUEST_BYTES, Bytes
from xloader.storage.context import ReadContext
from xloader.storage.parallel import REMOTE_THREADS, run_into

# Nothing is fetched ahead while one loader's open files hold this much, or one file holds the second.
LOADER_BYTES = 96 << 20
_FILE_BYTES = 32 << 20


class Downloads:
    """One loader's queue of requests, and a count of the bytes that they hold. Its threads end when it is empty."""

    def __init__(self) -> None:
        self.process = os.getpid()
        self.held: dict[int, int] = {}  # For each open file.
        self._lock = threading.Lock()
        self._queue: deque[tuple[Future[Bytes], Callable[[], Bytes], threading.Event]] = deque()
        self._threads = 0

    def has_room(self, file_id: int, count: int) -> bool:
        held = list(self.held.values())
        share = min(_FILE_BYTES, max(MAX_REQUEST_BYTES, LOADER_BYTES // max(1, len(held))))
        return self.held.get(file_id, 0) + count <= share and sum(held) + count <= LOADER_BYTES

    def submit(self, fetch: Callable[[], Bytes], closed: threading.Event) -> Future[Bytes]:
        future: Future[Bytes] = Future()
        with self._lock:
            self._queue.append((future, fetch, closed))
            if self._threads < REMOTE_THREADS:
                threading.Thread(target=self._work, name="xloader-fetch", daemon=True).start()
                self._threads += 1
        return future

    def prioritize(self, future: Future[Bytes]) -> None:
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
                register_thread(None, closed)
                run_into(future, fetch)


_downloads: WeakKeyDictionary[ReadContext, Downloads] = WeakKeyDictionary()


def downloads_of(context: ReadContext) -> Downloads:
    downloads = _downloads.setdefault(context, Downloads())
    if downloads.process != os.getpid():  # A fork has left its threads behind.
        downloads = _downloads[context] = Downloads()
    return downloads
