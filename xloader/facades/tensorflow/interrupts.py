"""Lets Ctrl-C end a wait for a batch.

Python handles a signal only on its main thread, which sits in TensorFlow's native code until the batch comes. The
thread that waits for the batch learns of the signal from Python's wake-up descriptor, and gives up.
"""

import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import core

from xloader.runtime import blocking

_sockets: list[socket.socket] = []


def listen() -> None:
    """A process has one wake-up descriptor. An event loop that has taken it keeps it."""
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
def interruptible() -> Iterator[None]:
    _signals()  # The main thread has dealt with those that came before.
    with blocking.polling(_check):
        yield


def _check() -> None:
    if signal.SIGINT not in _signals() or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        return
    # Anywhere else it raises by itself, and the program may go on with this iterator.
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    if frame and frame.f_globals.get("__name__", "").startswith("tensorflow."):
        # TensorFlow turns this into its UnimplementedError, which few programs ever make.
        for kind in (tf.errors.UnimplementedError, getattr(core, "_NotOkStatusException", None)):
            _construct_lazily(kind)
        raise NotImplementedError("Ctrl-C ended the wait for a batch. Start a new loop to read again.")


def _construct_lazily(kind: Any) -> None:
    """The main thread handles the signal in the first Python that it runs. In the constructor of the error that ends
    its wait, native code would turn the `KeyboardInterrupt` into a `RuntimeError`. So that runs at first use instead.
    """
    if kind is None or (construct := kind.__init__) is Exception.__init__:
        return

    def complete(error: Exception, name: str) -> Any:
        if not vars(error) and not name.startswith("__"):
            construct(error, *error.args)
        return object.__getattribute__(error, name)

    kind.__init__, kind.__getattr__ = Exception.__init__, complete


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
