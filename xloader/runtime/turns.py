"""Lets one thread at a time call a user's function or write to its state, whichever sources and loaders share them."""

import os
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass
from types import MethodType
from typing import Any

from xloader.errors import UsageError
from xloader.runtime import blocking

_POLL_SECONDS = 0.1
_STUCK_SECONDS = 60.0


@dataclass(eq=False)
class _Call:
    """A call that has a turn. `stop` is set once its pass has ended."""

    stop: threading.Event | None
    overtakes: bool
    state: Set[Hashable] | None = frozenset()
    started: float = 0


class Turn:
    """The right to call one function. Calls that need none are listed in `overlapping`, with their passes' stops.

    Such a call lists itself before it looks at `is_exclusive`, so either it sees that, or it is waited for.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.overlapping: dict[object, threading.Event | None] = {}
        self.is_exclusive = False
        self._holder: _Call | None = None
        self._freed = threading.Condition()

    def leave(self, call: object) -> None:
        self.overlapping.pop(call, None)
        if self.is_exclusive:
            with self._freed:
                self._freed.notify_all()

    @contextmanager
    def taken(self, name: str, overtakes: bool) -> Iterator[None]:
        """If both say `overtakes`, a call whose pass has ended is not waited for: after Ctrl-C, it may be stuck."""
        call = _Call(blocking.own_stop(), overtakes)
        with blocking.waiting(), self._freed:
            self._wait(name, lambda: [each.stop for each in [self._holder] if each and not _may_overtake(call, each)])
            self._holder, self.is_exclusive = call, False
        try:
            yield
        finally:
            with self._freed:
                if self._holder is call:
                    self._holder, self.is_exclusive = None, False
                    self._freed.notify_all()

    def exclude_overlapping(self, name: str, overtakes: bool) -> None:
        """Has the holder wait for the calls that took no turn, and makes later ones take it."""
        self.is_exclusive = True
        if self.overlapping:
            with blocking.waiting(), self._freed:
                stops = self.overlapping
                self._wait(name, lambda: [stop for stop in stops.copy().values() if not (overtakes and _is_set(stop))])

    def _wait(self, name: str, stops_ahead: Callable[[], list[threading.Event | None]]) -> None:
        deadline = time.monotonic() + _STUCK_SECONDS
        while stops := stops_ahead():
            blocking.check_stopped()
            if not any(map(_is_set, stops)):
                deadline = time.monotonic() + _STUCK_SECONDS
            elif time.monotonic() > deadline:
                raise UsageError(
                    f"{name} keeps state, and its call for an earlier loop has not returned, so another could spoil "
                    "a batch. Start the loop again once it has, or use map(fn, processes=n)."
                )
            self._freed.wait(_POLL_SECONDS)


class _Registry:
    def __init__(self) -> None:
        self.turns: weakref.WeakValueDictionary[tuple[int, ...], Turn] = weakref.WeakValueDictionary()
        self.reset()

    def reset(self) -> None:
        """A fork copies the locks that are held, but not their threads."""
        self.freed = threading.Condition()
        self.claims: dict[int, _Call] = {}  # By thread.
        for turn in self.turns.values():
            turn.reset()


_registry = _Registry()
os.register_at_fork(after_in_child=_registry.reset)


def turn_of(function: Callable[..., Any]) -> Turn:
    """The caller must keep `function` for as long as its turn."""
    # Each bound method is a new object.
    parts = (function.__self__, function.__func__) if type(function) is MethodType else (function,)
    with _registry.freed:
        return _registry.turns.setdefault(tuple(map(id, parts)), Turn())


@contextmanager
def claiming(state: Set[Hashable] | None, overtakes: bool) -> Iterator[None]:
    """Waits for the calls of other functions that have claimed any of `state`. `None` stands for all there is.

    One that seems stuck is overtaken, since it may be waiting for this one.
    """
    call, claims = _Call(blocking.own_stop(), overtakes, state), _registry.claims

    def is_ahead(other: _Call) -> bool:
        is_stuck = time.monotonic() - other.started > _STUCK_SECONDS
        return _intersect(state, other.state) and not (is_stuck or _may_overtake(call, other))

    release_claim()
    with blocking.waiting(), _registry.freed:
        while any(map(is_ahead, claims.copy().values())):
            blocking.check_stopped()
            _registry.freed.wait(_POLL_SECONDS)
        call.started, claims[threading.get_ident()] = time.monotonic(), call
    try:
        yield
    finally:
        release_claim()


def has_claims() -> bool:
    return bool(_registry.claims)


def release_claim() -> None:
    """For a thread that is about to wait for other maps, as in a map that reads a dataset."""
    if threading.get_ident() in _registry.claims:
        with _registry.freed:
            _registry.claims.pop(threading.get_ident(), None)
            _registry.freed.notify_all()


def _intersect(one: Set[Hashable] | None, other: Set[Hashable] | None) -> bool:
    if one is None or other is None:
        return bool(one or other or one is other)
    return not one.isdisjoint(other)


def _may_overtake(call: _Call, other: _Call) -> bool:
    return call.overtakes and other.overtakes and _is_set(other.stop)


def _is_set(stop: threading.Event | None) -> bool:
    return stop is not None and stop.is_set()
