"""Reads or writes many buffers in few system calls."""

import errno
import os
from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

_MAX_VIEWS = 1024  # IOV_MAX.


def transfer(call: Callable[[int, Any, int], int], descriptor: int, views: Iterable[memoryview], offset: int) -> None:
    """`call` is `os.preadv` or `os.pwritev`. After each call, a busy training thread keeps the GIL for milliseconds."""
    left = deque(view.cast("B") for view in views if view.nbytes)
    while left:
        if not (count := call(descriptor, list(islice(left, _MAX_VIEWS)), offset)):
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        offset += count
        while left and count >= len(left[0]):
            count -= len(left.popleft())
        if count:
            left[0] = left[0][count:]
