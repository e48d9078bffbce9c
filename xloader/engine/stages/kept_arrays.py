"""Guards batches against a map that returns memory of its own, and fills it again for the next batch."""

import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xloader._native.rows import replaced_columns
from xloader.columns.user_values import as_batch, from_user, is_ready
from xloader.columns.values import Batch, Ragged, leaves
from xloader.engine.stages.holders import ListRef, is_unshared, lists_within
from xloader.errors import UsageError
from xloader.runtime.turns import turn_of

# Results whose owner is unknown are held for so many calls, or two if they are large.
_MAX_TRIAL_CALLS, _MAX_HELD_BYTES = 8, 64 << 20
_MAX_OVERLAPPING_CALLS = 32  # So that a call which is stuck does not hold every later result.

_Memory: TypeAlias = "NDArray[Any] | list[Any]"
_Owner: TypeAlias = Callable[[], object]  # A weak reference, which gives `None` once only we could reach its target.


@dataclass(frozen=True)
class _View:
    """A part of `root`, which `np.asarray` makes an array again."""

    root: NDArray[Any]
    __array_interface__: dict[str, Any]


class MapCall:
    """Takes what a function returns for one batch, and copies each array that the function may still reach."""

    def __init__(self, producer: str, numbers: set[str]) -> None:
        """`numbers` names the given columns that need no check if they are passed on. The call adds those it finds."""
        self._producer, self._numbers = producer, numbers
        self.has_made_arrays = False
        self.foreign: list[NDArray[Any]] = []  # Over memory that is not NumPy's, such as a tensor's.
        self._dropped: list[tuple[weakref.ref[NDArray[Any]], dict[str, Any]]] = []
        self._lists: dict[int, ListRef] = {}

    def result(self, function: Callable[[Batch], Any], batch: Batch) -> Batch:
        given = _own_dicts(batch)
        result = as_batch(function(batch), self._producer)
        names = replaced_columns(result, given, self._numbers)
        made = [name for name in names if name not in given or result[name] is not given[name]]
        # All are judged before any is replaced, which would leave another name as its only holder.
        fresh = {name for name in made if is_unshared(result, name, batch)}
        self.has_made_arrays |= bool(fresh)
        for name in fresh:
            if type(result[name]) is not np.ndarray or not is_ready(result[name]):
                result |= from_user({name: result[name]}, self._producer)
        if len(made) < len(names):  # Text and ragged columns may have been changed within.
            passed_on = {name: result[name] for name in set(names).difference(made)}
            self._numbers |= {name for name, v in passed_on.items() if type(v) is np.ndarray and not v.dtype.hasobject}
            result |= from_user({name: v for name, v in passed_on.items() if name not in self._numbers}, self._producer)
        if doubtful := {name: result[name] for name in made if name not in fresh}:
            self._lists |= {id(each): ListRef(each) for each in lists_within(doubtful)}
            result |= from_user(doubtful, self._producer, partial(self._detach, given, set()))
        return result

    def kept(self) -> Iterator[tuple[_Owner, _Memory]]:
        """The results that something still holds, though we have dropped them."""
        for owner, layout in self._dropped:
            if (root := owner()) is not None:
                yield owner, np.asarray(_View(root, layout))
        # A list that we drop may have been the last to hold another.
        while unheld := {key for key, reference in self._lists.items() if reference() is None}:
            self._lists = {key: reference for key, reference in self._lists.items() if key not in unheld}
        for reference in self._lists.values():
            yield reference, reference.target

    def _detach(self, given: Batch, given_roots: set[int], array: NDArray[Any]) -> NDArray[Any]:
        if not array.size:
            return array
        if not given_roots:
            given_roots.update(id(_root(each)) for leaf in leaves(given) for each in _arrays(leaf))
        if id(root := _root(array)) in given_roots:
            return array
        if root.flags.owndata:
            self.has_made_arrays = True
            as_bytes = {"typestr": f"|V{array.itemsize}", "descr": [("", f"|V{array.itemsize}")]}
            self._dropped.append((weakref.ref(root), array.__array_interface__ | as_bytes))
        else:
            self.foreign.append(array)
        return array.copy()


class KeptArrayGuard:
    """Has the calls of `function` take turns until it is seen to keep none of its results, and again once it does.

    A list, or an array of NumPy's own memory, is not kept if it dies once we drop it. Other memory is not kept if later
    results lie elsewhere while we hold it. A call that only returns what it was given shows neither.
    """

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function, self._name = function, name
        self._calls, self._reuses_memory, self._is_cleared = 0, False, False
        self._has_made_arrays = False
        self._numbers: set[str] = set()
        self._kept: list[_Owner] = []
        self._held: list[NDArray[Any]] = []
        self._under_way: dict[MapCall, deque[list[_Memory]]] = {}  # With what others have returned meanwhile.
        self._contested: list[tuple[_Memory, object]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return KeptArrayGuard, (self._function, self._name)

    def call(self, apply: Callable[[MapCall, Batch], Batch], batch: Batch) -> Batch:
        if not self._is_cleared:
            with turn_of(self._function, overtakes=not self._is_seen_to_keep):
                if not (self._is_cleared or self._keeps_nothing()):
                    return self._watched(apply, batch, is_on_trial=True)
                self._is_cleared, self._held = True, []
        return self._watched(apply, batch, is_on_trial=False)

    def _keeps_nothing(self) -> bool:
        is_plain = self._has_made_arrays and not self._held
        return not self._is_seen_to_keep and (is_plain or self._is_trial_over())

    @property
    def _is_seen_to_keep(self) -> bool:
        return self._reuses_memory or any(owner() is not None for owner in self._kept)

    def _is_trial_over(self) -> bool:
        is_large = sum(array.nbytes for array in self._held) > _MAX_HELD_BYTES
        return self._calls >= (2 if is_large else _MAX_TRIAL_CALLS)

    def _watched(self, apply: Callable[[MapCall, Batch], Batch], batch: Batch, is_on_trial: bool) -> Batch:
        self._under_way[call := MapCall(self._name, self._numbers)] = deque(maxlen=_MAX_OVERLAPPING_CALLS)
        try:
            # The function gets dicts of its own, or what it stores in them would seem kept.
            result = apply(call, _own_dicts(batch))
            if kept := list(call.kept()):
                # A call need not return what an earlier one has kept.
                earlier = [owner for owner in self._kept if owner() is not None][:_MAX_TRIAL_CALLS]
                self._kept, self._is_cleared = earlier + [owner for owner, _ in kept], False
            if kept or call.foreign:
                self._compare_with_other_calls(call, [*(memory for _, memory in kept), *call.foreign])
        finally:
            del self._under_way[call]
        if is_on_trial:
            self._reuses_memory |= bool(_shared(call.foreign, self._held))
            self._held += [] if self._is_trial_over() else call.foreign
            self._calls += 1
            self._has_made_arrays |= call.has_made_arrays
        self._refuse_if_overwritten()
        return result

    def _compare_with_other_calls(self, call: MapCall, returned: list[_Memory]) -> None:
        """Each call tells the others before it looks, so of two that overlap, one at least sees the other's."""
        for other, told in self._under_way.copy().items():
            if other is not call:
                told.append(returned)
        if shared := _shared(returned, list(chain(*self._under_way[call]))):
            self._reuses_memory, self._is_cleared = True, False
            self._contested += [(memory, _contents(memory)) for memory in shared]

    def _refuse_if_overwritten(self) -> None:
        """Calls that overlap may return one constant. Only its change shows that it is a buffer."""
        if self._contested and any(_contents(memory) != before for memory, before in self._contested):
            self._contested = []
            raise UsageError(
                f"{self._name} has begun to fill one buffer for several batches, and two threads used it at once, so "
                "an earlier batch may be wrong. Make a new one in each call, or use map(fn, processes=n)."
            )


def _shared(own: Sequence[_Memory], others: Sequence[_Memory]) -> list[_Memory]:
    return [memory for memory in own if any(_overlap(memory, other) for other in others)]


def _overlap(one: _Memory, other: _Memory) -> bool:
    return one is other if isinstance(one, list) or isinstance(other, list) else np.may_share_memory(one, other)


def _contents(memory: _Memory) -> object:
    return list(map(id, memory)) if isinstance(memory, list) else memory.tobytes()


def _own_dicts(batch: Batch) -> Batch:
    if dict not in map(type, batch.values()):
        return batch.copy()
    return {name: _own_dicts(value) if type(value) is dict else value for name, value in batch.items()}


def _arrays(value: "NDArray[Any] | Ragged") -> list[NDArray[Any]]:
    return [value.offsets, *_arrays(value.values)] if isinstance(value, Ragged) else [value]


def _root(array: NDArray[Any]) -> NDArray[Any]:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array
