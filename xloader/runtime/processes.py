"""Runs a map's function in other processes, for functions that hold the GIL.

The processes are new interpreters, not forks: a fork of a process with a framework's threads may hang, and
multiprocessing's spawn would run the user's script again.
"""

import io
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
import weakref
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle
import numpy as np

from xloader.columns.bfloat16 import is_bfloat16
from xloader.columns.buffers import empty
from xloader.errors import Error, UsageError
from xloader.runtime.blocking import check_stopped, waiting
from xloader.utils.vectored_io import transfer

_STOP_CHECK_SECONDS = 0.05
_EXIT_SECONDS = 5.0
_ENTRY = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import serve; serve(*map(int, sys.argv[1:3]))"


class _Pickler(cloudpickle.Pickler):
    """NumPy would copy a bfloat16 array into the pickle, since no buffer can have that type."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray and is_bfloat16(value.dtype):
            return np.ndarray.view, (value.view(np.uint16), value.dtype)
        return super().reducer_override(value)


class _Channel:
    """Arrays go through shared memory, and the little that is left of a message through a socket."""

    def __init__(self, connection: Connection, memory: int) -> None:
        self.connection = connection
        self.memory = os.fdopen(memory, "r+b", buffering=0)

    def send(self, message: Any) -> None:
        buffers: list[pickle.PickleBuffer] = []
        _Pickler(outline := io.BytesIO(), protocol=5, buffer_callback=buffers.append).dump(message)
        views = [buffer.raw() for buffer in buffers]
        transfer(os.pwritev, self.memory.fileno(), views, 0)
        self.connection.send((outline.getvalue(), list(map(len, views))))

    def receive(self) -> Any:
        outline, sizes = self.connection.recv()
        buffers = [empty((size,), np.uint8) for size in sizes]
        transfer(os.preadv, self.memory.fileno(), [buffer.data for buffer in buffers], 0)
        return pickle.loads(outline, buffers=buffers)

    def close(self) -> None:
        self.connection.close()
        self.memory.close()


class _Process:
    def __init__(self) -> None:
        ours, theirs = Pipe()
        self.channel = _Channel(ours, _shared_memory())
        descriptors = (theirs.fileno(), self.channel.memory.fileno())
        with theirs:
            command = [sys.executable, "-c", _ENTRY, *map(str, descriptors), *map(str, sys.path)]
            self.child = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=descriptors)
        self.end = weakref.finalize(self, _end, self.child, self.channel, os.getpid())

    def ask(self, request: Any) -> tuple[Any, str | None]:
        self.channel.send(request)
        while not self.channel.connection.poll(_STOP_CHECK_SECONDS):
            check_stopped()
            if self.child.poll() is not None:  # A process that the function started may hold the socket open.
                raise EOFError
        return self.channel.receive()


class ProcessPool:
    """Up to `size` processes, started when first needed and kept from one epoch to the next."""

    def __init__(self, function: Callable[..., Any], size: int, name: str) -> None:
        try:
            self._function = cloudpickle.dumps(function)
        except Exception as error:
            raise UsageError(
                f"{name} cannot be sent to other processes ({error}). "
                "Have the function make that object when first called, or leave out processes=."
            ) from error
        self._size, self._name = size, name
        self._idle: list[_Process] = []
        self.close()

    def __call__(self, *arguments: Any) -> Any:
        if self._owner != os.getpid():
            self.close()
        free, idle = self._free, self._idle
        with waiting():
            while not free.acquire(timeout=_STOP_CHECK_SECONDS):
                check_stopped()
            try:
                result, trace = self._ask(idle, arguments)
            finally:
                free.release()
        if trace is not None:
            raise result from Error(f"In a process of {self._name}:\n{trace}")
        return result

    def close(self) -> None:
        """Ends the idle processes. A busy one ends with its pass, or when the last reference to it goes."""
        for process in self._idle:
            process.end()
        self._owner = os.getpid()
        self._free = threading.Semaphore(self._size)
        self._idle = []

    def _ask(self, idle: list[_Process], arguments: tuple[Any, ...]) -> tuple[Any, str | None]:
        try:
            process, function = idle.pop(), None
        except IndexError:
            process, function = _Process(), self._function
        try:
            answer = process.ask((function, arguments))
        except (EOFError, ConnectionError):
            with suppress(subprocess.TimeoutExpired):
                process.child.wait(_EXIT_SECONDS)
            code = process.child.returncode
            process.end()
            raise Error(f"A process of {self._name} {_how_it_ended(code)}") from None
        except BaseException:
            process.end()
            raise
        idle.append(process)
        return answer


def _how_it_ended(code: int | None) -> str:
    if code == -signal.SIGKILL:
        return "was killed (signal 9). That usually means that memory ran out: use fewer processes or a smaller batch."
    if code is None:
        how = "has closed its connection"
    else:
        how = f"was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
    return f"{how}. To debug the function, leave out processes=."


def serve(connection: int, memory: int) -> None:
    """The life of a process. It ends when the parent does, and leaves Ctrl-C to it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    channel = _Channel(Connection(connection), memory)
    pickled = function = None
    with suppress(EOFError, ConnectionError):
        while True:
            sent, arguments = channel.receive()
            pickled = pickled or sent
            try:
                function = function or _load(pickled)
                result = function(*arguments)
                sys.stdout.flush()
                channel.send((result, None))
            except BaseException as error:  # Even an exit is the parent's to make, as with threads.
                sys.stdout.flush()
                channel.send((_sendable(error), traceback.format_exc()))


def _load(pickled: bytes) -> Callable[..., Any]:
    try:
        return pickle.loads(pickled)
    except Exception as error:
        raise UsageError(
            f"The map's function cannot be loaded in another process ({error}). "
            "Put its module on sys.path, or leave out processes=."
        ) from error


def _sendable(error: BaseException) -> BaseException:
    try:
        return pickle.loads(cloudpickle.dumps(error))
    except Exception:
        return Error(f"{type(error).__name__}: {error}")


def _shared_memory() -> int:
    # Unlike /dev/shm, this has no name to leak and no limit of a container's.
    if hasattr(os, "memfd_create"):
        return os.memfd_create("xloader")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _end(child: "subprocess.Popen[bytes]", channel: _Channel, parent: int) -> None:
    channel.close()
    if parent == os.getpid():
        child.kill()
        child.wait()
