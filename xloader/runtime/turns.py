"""Lets one thread at a time call a user's function, whichever sources and loaders share it."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from xloader.runtime import blocking

_POLL_SECONDS = 0.1


class _Turn:
    def __init__(self) -> None:
        self.freed = threading.Condition()
        self.holder: object | None = None
        self.holders_stop = threading.Event()


# Both by process, since a fork may copy a lock that is held.
_turns: "weakref.WeakValueDictionary[tuple[int, ...], _Turn]" = weakref.WeakValueDictionary()
_turns_locks: dict[int, threading.Lock] = {}


@contextmanager
def turn_of(function: Callable[..., Any], overtakes: bool) -> Iterator[None]:
    """If both say `overtakes`, a call whose pass has ended is not waited for: after Ctrl-C, it may be stuck."""
    parts = (getattr(function, name, function) for name in ("__self__", "__func__"))  # Each bound method is new.
    with _turns_locks.setdefault(os.getpid(), threading.Lock()):
        turn = _turns.setdefault((os.getpid(), *map(id, parts)), _Turn())
    ticket = object()
    with blocking.waiting(), turn.freed:
        while turn.holder and not (overtakes and turn.holders_stop.is_set()):
            blocking.check_stopped()
            turn.freed.wait(_POLL_SECONDS)
        turn.holder, turn.holders_stop = ticket, (overtakes and blocking.own_stop()) or threading.Event()
    try:
        yield
    finally:
        with turn.freed:
            if turn.holder is ticket:
                turn.holder = None
                turn.freed.notify_all()
