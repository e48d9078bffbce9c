"""Threads for work on many files at once, and waits that end when the pass does."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from itertools import groupby, islice
from typing import TypeVar

from xloader.runtime.blocking import check_stopped, register_thread, waiting
from xloader.runtime.ranks import usable_cores
from xloader.storage.base import File

Item = TypeVar("Item")
Result = TypeVar("Result")

REMOTE_THREADS = 32
_SMALL_FILE_BYTES, _MAX_FILES_PER_TASK = 256 << 10, 32
# How long a wait goes on before it looks whether its pass has ended.
_POLL_SECONDS = 0.05


def map_files(function: Callable[[File], Result], files: Sequence[File]) -> Generator[Result, None, None]:
    """Yields `function` of each file, in order, working only a little ahead. Closing it ends its threads."""
    threads = REMOTE_THREADS if any(file.remote for file in files) else usable_cores()
    if min(threads, len(files)) <= 1:
        return (function(file) for file in files)
    return _map_grouped(function, files, threads)


def _map_grouped(
    function: Callable[[File], Result], files: Sequence[File], threads: int
) -> Generator[Result, None, None]:
    """Handing a small local file to a thread costs more than reading it, so those go several at a time."""
    per_task = min(_MAX_FILES_PER_TASK, len(files) // threads)
    groups: list[list[File]] = []
    for is_quick, alike in groupby(files, lambda file: not file.remote and file.size < _SMALL_FILE_BYTES):
        while group := list(islice(alike, per_task if is_quick and per_task else 1)):
            groups.append(group)
    with closing(map_in_threads(lambda group: list(map(function, group)), groups, threads)) as results:
        for some in results:
            yield from some


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result, None, None]:
    """Yields `function` of each item, in order. Many threads may wait on the network, but only one a core computes."""
    turns, stopped = threading.Semaphore(usable_cores()), threading.Event()

    def run(item: Item) -> Result:
        with turns:
            check_stopped()
            return function(item)

    pool = ThreadPoolExecutor(threads, "xloader-files", register_thread, (turns, stopped))
    ahead: deque[Future[Result]] = deque()
    try:
        for item in items:
            ahead.append(pool.submit(run, item))
            if len(ahead) == 2 * threads:
                yield await_result(ahead.popleft())
        while ahead:
            yield await_result(ahead.popleft())
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)


def in_background(function: Callable[[], Result]) -> Future[Result]:
    """Runs a call that cannot be interrupted on a thread of its own, which neither a wait nor an exit has to join."""
    future: Future[Result] = Future()
    future.set_running_or_notify_cancel()
    threading.Thread(target=run_into, args=(future, function), name="xloader-request", daemon=True).start()
    return future


def run_into(future: Future[Result], function: Callable[[], Result]) -> None:
    """Calls `function`, and gives `future` its result or its exception."""
    try:
        future.set_result(function())
    except BaseException as error:
        future.set_exception(error)


def await_result(future: Future[Result], timeout: float = math.inf) -> Result:
    """A future's result. The thread gives up its core meanwhile, and stops waiting when the pass ends."""
    if not future.done():
        deadline = time.monotonic() + timeout
        with waiting():
            while not wait([future], _POLL_SECONDS).done:
                check_stopped()
                if time.monotonic() > deadline:
                    raise TimeoutError(f"no answer in {timeout:g} seconds")
    return future.result()
