"""Guards batches against a map that returns memory of its own, and fills it again for the next batch."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xloader.columns.values import Batch, Ragged
from xloader.runtime.turns import turn_of

Detach = Callable[[Batch], Batch]
# Maps a batch. It passes each result of the user's function through its second argument, if there is one.
Application = Callable[[Batch, Detach | None], Batch]

# Results whose owner is unknown are held for so many calls, or two if they are large.
_MAX_TRIAL_CALLS, _MAX_HELD_BYTES = 8, 64 << 20


class KeptArrayGuard:
    """Has the calls of `function` take turns, and copies their results, until it is seen to keep none of them.

    NumPy's own memory is not kept if its array dies once we drop it. Other memory, such as a tensor's, is not kept if
    later results lie elsewhere while we hold it. A call that only returns what it was given shows neither.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._calls, self._reuses_memory, self._is_cleared = 0, False, False
        self._has_made_arrays = False
        self._dropped: list[weakref.ref[NDArray[Any]]] = []
        self._held: list[NDArray[Any]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return KeptArrayGuard, (self._function,)

    def call(self, apply: Application, batch: Batch) -> Batch:
        if not self._is_cleared:
            with turn_of(self._function, overtakes=not self._is_seen_to_keep):
                if not (self._is_cleared or self._keeps_nothing()):
                    return self._copied(apply, batch)
                self._is_cleared, self._held = True, []
        return apply(batch, None)

    def _keeps_nothing(self) -> bool:
        is_plain = self._has_made_arrays and not self._held
        return not self._is_seen_to_keep and (is_plain or self._is_trial_over())

    @property
    def _is_seen_to_keep(self) -> bool:
        return self._reuses_memory or any(owner() is not None for owner in self._dropped)

    def _is_trial_over(self) -> bool:
        is_large = sum(array.nbytes for array in self._held) > _MAX_HELD_BYTES
        return self._calls >= (2 if is_large else _MAX_TRIAL_CALLS)

    def _copied(self, apply: Application, batch: Batch) -> Batch:
        given: set[int] = set()
        dropped, foreign = [], []

        def note(array: NDArray[Any]) -> NDArray[Any]:
            given.add(id(_root(array)))
            return array

        def copy(array: NDArray[Any]) -> NDArray[Any]:
            if id(root := _root(array)) in given:
                return array
            if root.flags.owndata:
                dropped.append(weakref.ref(root))
            else:
                foreign.append(root)
            return array.copy()

        # The function gets dicts of its own, or what it stores in them would seem kept.
        result = apply(_map_arrays(note, batch), partial(_map_arrays, copy))
        self._reuses_memory |= any(np.may_share_memory(new, old) for new in foreign for old in self._held)
        self._held += [] if self._is_trial_over() else foreign
        # A call need not return what an earlier one has kept.
        kept = [owner for owner in self._dropped if owner() is not None][:_MAX_TRIAL_CALLS]
        self._dropped, self._calls = kept + dropped, self._calls + 1
        self._has_made_arrays |= bool(dropped)
        return result


def _map_arrays(function: Callable[[NDArray[Any]], NDArray[Any]], value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _map_arrays(function, child) for name, child in value.items()}
    if isinstance(value, Ragged):
        return Ragged(_map_arrays(function, value.values), function(value.offsets))
    return function(value)


def _root(array: NDArray[Any]) -> NDArray[Any]:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array
