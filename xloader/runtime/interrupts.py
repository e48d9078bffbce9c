"""Tells a waiting thread of Ctrl-C.

Python handles a signal only on its main thread, which may sit in a framework's native code until a batch comes. The
thread that waits for that batch learns of the signal from Python's wake-up descriptor.
"""

import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from xloader.runtime import blocking

_sockets: list[socket.socket] = []


def listen() -> None:
    """Takes the process's one wake-up descriptor, unless something else, such as an event loop, has it."""
    if threading.current_thread() is not threading.main_thread():
        return
    if not _sockets:
        _sockets.extend(socket.socketpair())
        for end in _sockets:
            end.setblocking(False)
    ours = _sockets[1].fileno()
    if (earlier := signal.set_wakeup_fd(ours, warn_on_full_buffer=False)) not in (-1, ours):
        signal.set_wakeup_fd(earlier)


@contextmanager
def on_interrupt(action: Callable[[], None]) -> Iterator[None]:
    """Calls `action` if Ctrl-C comes while this thread waits for a task, unless the program has its own handler."""

    def check() -> None:
        if signal.SIGINT in _signals() and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            action()

    _signals()  # The main thread has dealt with those that came before.
    with blocking.polling(check):
        yield


def _signals() -> bytes:
    with suppress(BlockingIOError, IndexError):
        return _sockets[0].recv(1 << 16)
    return b""


def _forget() -> None:
    """A child's signals are not its parent's."""
    if _sockets and (earlier := signal.set_wakeup_fd(-1)) != _sockets[1].fileno():
        signal.set_wakeup_fd(earlier)
    while _sockets:
        _sockets.pop().close()


os.register_at_fork(after_in_child=_forget)
