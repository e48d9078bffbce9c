"""Lets a process fork and exit, and its child read and exit, after pyarrow's clients have been used."""

import atexit
import ctypes
import os
import threading
from collections.abc import Callable
from typing import TypeVar

import pyarrow.fs as pafs

from xloader.errors import StorageError
from xloader.storage.remote import retry

Result = TypeVar("Result")


class _Requests:
    """The requests under way. A fork waits for them, or the child would get a lock that nobody will release."""

    def __init__(self) -> None:
        self._is_used = self._forked_amid_request = False
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._changed = threading.Condition()
        self._running = self._forks = 0

    def run(self, function: Callable[[], Result]) -> Result:
        if self._forked_amid_request:
            raise StorageError(
                "This process was forked during a stalled request, so pyarrow's remote filesystems would hang in it. "
                'Start it again, or with the "spawn" method.'
            )
        with self._changed:
            self._changed.wait_for(lambda: not self._forks)
            self._running += 1
            self._is_used = True
        try:
            return function()
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def hold(self) -> None:
        with self._changed:
            self._forks += 1
            if self._running:
                self._changed.wait_for(lambda: not self._running, 2 * retry.silence_seconds())

    def release(self) -> None:
        with self._changed:
            self._forks -= 1
            self._changed.notify_all()

    def enter_child(self) -> None:
        self._forked_amid_request |= self._running > 0
        self._start_afresh()
        if self._is_used:
            _skip_aws_teardown()
            atexit.unregister(self.before_exit)
            atexit.register(self.hold)  # In its place: a request that returns during the shutdown would abort it.

    def before_exit(self) -> None:
        self.hold()
        if self._running:
            _skip_aws_teardown()
        self.release()


def _skip_aws_teardown() -> None:
    """Leaves out the C exit handlers that have been set so far. Python still ends as usual, with its own status.

    The AWS SDK's handler waits for a request however long it trickles, and crashes on a parent's threads, and pyarrow
    has no switch for it. Without glibc's `on_exit` or pyarrow's hook, nothing is changed.
    """
    if hasattr(libc := ctypes.CDLL(None), "on_exit") and hasattr(pafs, "ensure_s3_finalized"):
        atexit.unregister(pafs.ensure_s3_finalized)
        libc.on_exit(libc._exit, None)


requests = _Requests()
atexit.register(requests.before_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=requests.hold, after_in_parent=requests.release, after_in_child=requests.enter_child)
