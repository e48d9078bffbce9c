"""A few threads that run tasks once the tasks before them are done, and stop when told."""

from __future__ import annotations

import atexit
import heapq
import itertools
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

from xloader.errors import UsageError
from xloader.runtime import blocking

Result = TypeVar("Result")

NETWORK_WAITERS = 32

# A thread inside the user's `map` or a stalled request cannot be interrupted; it is left to end by itself.
_JOIN_SECONDS = 5.0
_PAUSE_SECONDS = 1.0
_THREAD_NAME = "xloader-worker"


class Task(Generic[Result]):
    """A call that runs once, on a pool. When it is `done`, it has a `result` or an `error`."""

    __slots__ = ("__weakref__", "blockers", "dependents", "done", "error", "function", "number", "result", "urgent")
    result: Result

    def __init__(self, function: Callable[[], Result], number: int, urgent: bool) -> None:
        self.function: Callable[[], Result] | None = function
        self.number, self.urgent = number, urgent
        self.blockers = 0
        self.dependents: list[Task[Any]] = []
        self.done = False
        self.error: BaseException | None = None


class ThreadPool:
    """Runs a graph of tasks, `threads` at a time. `waiters` more threads take over from those that only wait."""

    def __init__(self, threads: int, waiters: int = 0) -> None:
        self.threads, self._max_threads = threads, threads + waiters
        self._turns = threading.Semaphore(threads) if waiters else None
        # Re-entrant, because the garbage collector may close a pass from any line of any thread.
        self._lock = threading.RLock()
        self._work_ready = threading.Condition(self._lock)
        self._task_done = threading.Condition(self._lock)
        # By when they were submitted, not when they came free: or a later window fills while an earlier one waits.
        self._ready: list[tuple[bool, int, Task[Any]]] = []
        self._offers: list[Callable[[], None]] = []  # Work that a thread may join when no task is ready.
        self._numbers = itertools.count()
        self._threads: list[threading.Thread] = []
        self._idle = 0
        self.helpers = 0  # Set while there is no room for a task on every thread: see `parallel_for`.
        self._is_paused = self._has_failed = False
        self._stopped = threading.Event()
        self._process = os.getpid()
        _running.add(self)

    def submit(
        self, function: Callable[[], Result], after: Iterable[Task[Any]] = (), *, urgent: bool = False
    ) -> Task[Result]:
        """A task fails with the error of any task that it comes `after`. Urgent tasks overtake the others, and
        only they can be waited for with `result`.
        """
        task = Task(function, next(self._numbers), urgent)
        with self._lock:
            for earlier in after:
                if not earlier.done:
                    earlier.dependents.append(task)
                    task.blockers += 1
                elif task.error is None:
                    task.error = earlier.error
            if not task.blockers:
                self._enqueue(task)
        return task

    def result(self, task: Task[Result]) -> Result:
        self.check_running()
        if not task.done:
            with self._lock:
                blocking.wait_for(self._task_done, lambda: task.done or self._stopped.is_set())
            self.check_running()
        if task.error is not None:
            raise task.error
        return task.result

    def in_order(self, function: Callable[[Any], Result], arguments: Iterable[Any], ahead: int) -> Iterator[Result]:
        pending: deque[Task[Result]] = deque()
        for argument in arguments:
            pending.append(self.submit(partial(function, argument), urgent=True))
            if len(pending) > ahead:
                yield self.result(pending.popleft())
        while pending:
            yield self.result(pending.popleft())

    @property
    def has_backlog(self) -> bool:
        """Whether a task waits for a thread. A hint, taken without the lock."""
        return bool(self._ready)

    def offer(self, work: Callable[[], None], threads: int) -> None:
        """Has threads call `work` whenever they would be idle, until one call returns. It wakes so many at most."""
        with self._lock:
            self._offers.append(work)
            for _ in range(0 if self._is_paused else min(threads, self.threads - len(self._threads) + self._idle)):
                self._wake()

    def withdraw(self, work: Callable[[], None]) -> None:
        with self._lock, suppress(ValueError):
            self._offers.remove(work)

    def check_running(self) -> None:
        if self._process != os.getpid():
            raise UsageError("This iterator was started before the process forked. Start a new loop in the child.")
        if self._stopped.is_set():
            raise UsageError("The loader was closed during this loop. Start a new loop to read again.")

    def stop(self) -> None:
        if self._process != os.getpid():  # The threads are the parent's, and one of them may have held the lock.
            return
        with self._lock:
            self._stopped.set()
            self._ready.clear()
            self._work_ready.notify_all()
            self._task_done.notify_all()
            threads = list(self._threads)
        _join(threads, _JOIN_SECONDS)

    def pause(self) -> bool:
        """Ends each thread after its task, and keeps the tasks that wait. Tells whether they can be resumed."""
        with self._lock:
            self._is_paused, self._idle = True, 0
            self._work_ready.notify_all()
            threads = list(self._threads)
        _join(threads, _PAUSE_SECONDS)
        # A fault may have passed by then.
        return not (self._has_failed or self._stopped.is_set() or any(thread.is_alive() for thread in threads))

    def resume(self) -> bool:
        if self._process != os.getpid():  # Open files and connections are the parent's too.
            return False
        with self._lock:
            self._is_paused, self._threads = False, []
            for _ in range(len(self._ready)):
                self._wake()
        return True

    def _enqueue(self, task: Task[Any]) -> None:
        if self._stopped.is_set():
            return
        heapq.heappush(self._ready, (not task.urgent, task.number, task))
        if not self._is_paused:
            self._wake()

    def _wake(self) -> None:
        if self._idle:
            self._idle -= 1
            self._work_ready.notify()
        elif len(self._threads) < self._max_threads:
            thread = threading.Thread(target=self._serve, name=_THREAD_NAME, daemon=True)
            thread.start()
            self._threads.append(thread)

    def _serve(self) -> None:
        blocking.register_thread(self._turns, self._stopped)
        _current.pool = self
        while self._wait_for_work():
            if self._turns is None:
                self._run_next()
            else:
                with self._turns:
                    self._run_next()

    def _wait_for_work(self) -> bool:
        with self._lock:
            while not (self._ready or self._offers or self._is_paused or self._stopped.is_set()):
                # What is freed of a thread's allocations stays with that thread until it allocates again, or ends.
                if len(self._threads) > self.threads:
                    self._threads.remove(threading.current_thread())
                    return False
                self._idle += 1
                self._work_ready.wait()
        return not (self._is_paused or self._stopped.is_set())

    def _run_next(self) -> None:
        with self._lock:
            if self._is_paused or not (self._ready or self._offers):
                return
            work = heapq.heappop(self._ready)[-1] if self._ready else self._offers[0]
        if isinstance(work, Task):
            self._run(work)
        else:
            work()
            self.withdraw(work)

    def _run(self, task: Task[Any]) -> None:
        function, task.function = task.function, None
        if task.error is None and function is not None:
            try:
                task.result = function()
            except BaseException as error:
                task.error, self._has_failed = error, True
        del function
        with self._lock:
            task.done = True
            for dependent in task.dependents:
                if dependent.error is None:
                    dependent.error = task.error
                dependent.blockers -= 1
                if not dependent.blockers:
                    self._enqueue(dependent)
            task.dependents.clear()
            if task.urgent:
                self._task_done.notify_all()


class _Current(threading.local):
    pool: ThreadPool | None = None


_current = _Current()


def parallel_for(work: Callable[[int, int], None], count: int, least: int) -> None:
    """Calls `work(start, stop)` for parts of `range(count)`, of `least` or more, with the help of the pool's threads.

    So all threads work even where only a few batches fit in memory. The error raised is that of the earliest part.
    """
    pool = _current.pool
    if pool is None or pool.threads == 1 or count < 2 * least or (pool.has_backlog and not pool.helpers):
        return work(0, count)
    # Parts shrink, so that a thread which stays alone seldom needs the GIL, and several still end together.
    bounds = [0]
    while left := count - bounds[-1]:
        bounds.append(bounds[-1] + min(left, max(least, left // pool.threads)))
    parts = deque(itertools.pairwise(bounds))
    errors: dict[int, BaseException] = {}
    done, total = threading.Semaphore(0), len(parts)
    held = [work]  # Emptied at the end: a helper that comes late must not keep the batch alive.

    def work_on_parts() -> None:
        with suppress(IndexError):
            while True:
                start, stop = parts.popleft()
                try:
                    held[0](start, stop)
                except BaseException as error:
                    errors[start] = error
                done.release()

    for _ in range(min(pool.helpers, total - 1)):
        pool.submit(work_on_parts, urgent=True)
    pool.offer(work_on_parts, total - 1)
    work_on_parts()
    pool.withdraw(work_on_parts)
    with blocking.waiting():  # A helper that has waited for the network needs a turn to finish.
        for _ in range(total):
            done.acquire()
    held.clear()
    if errors:
        raise errors[min(errors)]


def _join(threads: list[threading.Thread], seconds: float) -> None:
    if threading.current_thread().name != _THREAD_NAME:
        deadline = time.monotonic() + seconds
        for thread in threads:
            thread.join(max(0.0, deadline - time.monotonic()))


_running: weakref.WeakSet[ThreadPool] = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """A thread that comes back from native code while the interpreter shuts down would abort the process."""
    for pool in list(_running):
        pool.stop()
