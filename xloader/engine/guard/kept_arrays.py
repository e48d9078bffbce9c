"""Guards batches against a map that returns memory of its own, and fills it again for the next batch."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xloader._native.rows import own_dicts, replaced_columns
from xloader.columns.user_values import as_batch, from_user, is_ready
from xloader.columns.values import Batch, Ragged, leaves
from xloader.engine.guard.holders import ListRef, is_unshared, lists_within

Owner: TypeAlias = Callable[[], object]  # A weak reference, which gives `None` once only we could reach its target.


class MapCall:
    """Takes what a function returns for one batch, and copies each array that the function may still reach."""

    def __init__(self, producer: str, numbers: set[str]) -> None:
        """`numbers` names the given columns that need no check if they are passed on. The call adds those it finds."""
        self._producer, self._numbers = producer, numbers
        self.has_made_arrays = False
        self.foreign: list[NDArray[Any]] = []  # Over memory that is not NumPy's, such as a tensor's.
        self._dropped: list[weakref.ref[NDArray[Any]]] = []
        self._lists: dict[int, ListRef] = {}

    def result(self, function: Callable[[Batch], Any], batch: Batch) -> Batch:
        given = own_dicts(batch)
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

    def kept(self) -> list[Owner]:
        """The results that something still holds, though we have dropped them."""
        if not (self._dropped or self._lists):
            return []
        # A list that we drop may have been the last to hold another.
        while unheld := {key for key, reference in self._lists.items() if reference() is None}:
            self._lists = {key: reference for key, reference in self._lists.items() if key not in unheld}
        return [*(owner for owner in self._dropped if owner() is not None), *self._lists.values()]

    def _detach(self, given: Batch, given_roots: set[int], array: NDArray[Any]) -> NDArray[Any]:
        if not array.size:
            return array
        if not given_roots:
            given_roots.update(id(_root(each)) for leaf in leaves(given) for each in _arrays(leaf))
        if id(root := _root(array)) in given_roots:
            return array
        if root.flags.owndata:
            self.has_made_arrays = True
            self._dropped.append(weakref.ref(root))
        else:
            self.foreign.append(array)
        return array.copy()


def _arrays(value: "NDArray[Any] | Ragged") -> list[NDArray[Any]]:
    return [value.offsets, *_arrays(value.values)] if isinstance(value, Ragged) else [value]


def _root(array: NDArray[Any]) -> NDArray[Any]:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array
