"""Lets one thread at a time call a user's function or write to its state, whichever sources and loaders share them."""

import os
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass
from types import MethodType
from typing import Any, TypeVar

from xloader.errors import UsageError
from xloader.runtime import blocking

Result = TypeVar("Result")

_POLL_SECONDS = 0.1
_STUCK_SECONDS = 60.0
_IDLE_SHARE = 0.05  # Of one core.


@dataclass(eq=False)
class _Call:
    """A call that has a turn. `stop` is set once its pass has ended."""

    stop: threading.Event | None
    overtakes: bool
    state: Set[Hashable] | None = frozenset()
    started: float = 0
    seeds: bool = False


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
        self.thread: int | None = None  # The holder's.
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
            self._holder, self.thread, self.is_exclusive = call, threading.get_ident(), False
        try:
            yield
        finally:
            with self._freed:
                if self._holder is call:
                    self._holder, self.thread, self.is_exclusive = None, None, False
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
        self.seeders: set[_Call] = set()  # The calls that seed, and have a claim or wait for one.
        self.released: list[int] = []  # The threads that have let go of a claim in the middle of a call.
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
def claiming(state: Set[Hashable] | None, overtakes: bool, seeds: bool = False) -> Iterator[None]:
    """Waits for the calls of other functions that have claimed any of `state`. `None` stands for all there is.

    One that seems stuck is overtaken, since it may be waiting for this one. A call that `seeds` a generator overlaps
    with none, since any may draw from it.
    """
    call = _Call(blocking.own_stop(), overtakes, state, seeds=seeds)
    try:
        _claim(call)
        yield
    finally:
        _registry.seeders.discard(call)
        _release()


def between_seeds(function: Callable[..., Result], *arguments: Any) -> Result:
    """As a call under a claim to no state, but quicker. It lists itself first, so it sees a seeder or is seen."""
    call, thread = _Call(blocking.own_stop(), True, started=time.monotonic()), threading.get_ident()
    _registry.claims[thread] = call
    try:
        if _registry.seeders:
            _claim(call)
        return function(*arguments)
    finally:
        _registry.claims.pop(thread, None)
        if _registry.seeders:
            with _registry.freed:
                _registry.freed.notify_all()


def _claim(call: _Call) -> None:
    def is_ahead(other: _Call) -> bool:
        if _may_overtake(call, other):
            return False
        if call.seeds or other.seeds:
            return not (_is_overdue(other) and _is_set(other.stop))
        return _intersect(call.state, other.state) and not _is_overdue(other)

    def gives_way() -> bool:
        """Or a seeder would wait for as long as other calls overlap."""
        return not call.seeds and any(not each.started for each in _registry.seeders.copy())

    _release()
    with blocking.waiting(), _registry.freed:
        call.started = 0
        _registry.seeders |= {call} if call.seeds else set()
        since, worked = time.monotonic(), time.process_time()
        while (ahead := list(filter(is_ahead, _registry.claims.copy().values()))) or gives_way():
            blocking.check_stopped()
            if (waited := time.monotonic() - since) > _STUCK_SECONDS:
                # A call that is only slow keeps the process busy.
                if any(map(_is_overdue, ahead)) and time.process_time() - worked < _IDLE_SHARE * waited:
                    raise UsageError(
                        "A map that seeds a shared generator must take turns with all other maps, and a call has "
                        "been idle for a minute, perhaps waiting for one of them. In the map that seeds, draw from "
                        "an argument named rng instead, or use map(fn, processes=n)."
                    )
                since, worked = time.monotonic(), time.process_time()
            _registry.freed.wait(_POLL_SECONDS)
        call.started, _registry.claims[threading.get_ident()] = time.monotonic(), call


def has_claims() -> bool:
    return any(call.state != frozenset() for call in _registry.claims.copy().values())


def holds_claim() -> bool:
    return threading.get_ident() in _registry.claims


def runs_alone(turn: Turn) -> bool:
    """Whether this thread's claim keeps all other calls out, and none is in the middle of `turn`'s function."""
    return _registry.claims[threading.get_ident()].seeds and turn.thread not in _registry.released


@contextmanager
def claim_released() -> Iterator[None]:
    """For a thread that holds a claim and is about to wait for other maps, as in a map that reads a dataset."""
    call, released = _registry.claims[thread := threading.get_ident()], _registry.released
    released.append(thread)
    _release()
    try:
        yield
    finally:
        try:
            _claim(call)
        finally:
            released.remove(thread)


def _release() -> None:
    if holds_claim():
        with _registry.freed:
            _registry.freed.notify_all()
            del _registry.claims[threading.get_ident()]


def _intersect(one: Set[Hashable] | None, other: Set[Hashable] | None) -> bool:
    if one is None or other is None:
        return bool(one or other or one is other)
    return not one.isdisjoint(other)


def _may_overtake(call: _Call, other: _Call) -> bool:
    return call.overtakes and other.overtakes and _is_set(other.stop)


def _is_overdue(call: _Call) -> bool:
    return time.monotonic() - call.started > _STUCK_SECONDS


def _is_set(stop: threading.Event | None) -> bool:
    return stop is not None and stop.is_set()
