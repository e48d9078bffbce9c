"""Conditions on decoded values, which choose the rows that a reader gives."""

import hashlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from xloader.errors import UsageError
from xloader.utils.arguments import whole_number

_BUCKETS = 2**63 - 1


class PredicateBase(ABC):
    """The base class of a reader's `predicate`. A subclass defines `get_fields` and `do_include`."""

    # Whether it can only judge one row at a time, and so cannot be given a batch reader's DataFrame.
    _by_row = False

    @abstractmethod
    def get_fields(self) -> Iterable[str]:
        """The names of the fields that `do_include` reads."""

    @abstractmethod
    def do_include(self, values: Any) -> Any:
        """Whether to keep a row, given its dict. Under `make_batch_reader`, a mask for a pandas DataFrame."""


class _FieldPredicate(PredicateBase):
    _by_row = True
    _field: str

    def get_fields(self) -> set[str]:
        return {self._field}


class in_set(_FieldPredicate):
    """A predicate that keeps the rows whose `predicate_field` is one of `inclusion_values`."""

    def __init__(self, inclusion_values: Iterable[Any], predicate_field: str) -> None:
        self._values, self._field = frozenset(inclusion_values), predicate_field

    def do_include(self, values: Any) -> bool:
        return values[self._field] in self._values


class in_intersection(_FieldPredicate):
    """A predicate that keeps the rows whose array in the given field holds any of `inclusion_values`."""

    def __init__(self, inclusion_values: Iterable[Any], _predicate_field: str) -> None:
        self._values, self._field = list(inclusion_values), _predicate_field

    def do_include(self, values: Any) -> bool:
        if not isinstance(held := values[self._field], Iterable):
            raise UsageError(f"in_intersection needs arrays, but {self._field!r} holds {held!r}. Use in_set.")
        return bool(np.isin(np.asarray(held), self._values).any())


class in_pseudorandom_split(_FieldPredicate):
    """A predicate that keeps one share of the rows, by a hash of a field. The shares are the same as in Petastorm.

    Args:
        fraction_list: The sizes of the shares, such as `[0.8, 0.2]`.
        subset_index: The share to keep.
        predicate_field: The field to hash. Rows with the same value stay together.
    """

    def __init__(self, fraction_list: Sequence[float], subset_index: int, predicate_field: str) -> None:
        index = whole_number(subset_index, "subset_index", 0, len(fraction_list) - 1)
        bounds = [share * (_BUCKETS - 1) for share in itertools.accumulate(fraction_list, initial=0)]
        self._low, self._high, self._field = bounds[index], bounds[index + 1], predicate_field

    def do_include(self, values: Any) -> bool:
        digest = hashlib.md5(_as_text(values[self._field]).encode(), usedforsecurity=False).digest()
        return self._low <= int.from_bytes(digest, "big") % _BUCKETS < self._high


def _as_text(value: Any) -> str:
    """As `str` does in the NumPy that Petastorm needs. Later ones give a narrow float an exponent sooner."""
    if isinstance(value, np.float16 | np.float32) and 1 <= abs(float(value)) < 1e16:
        return np.format_float_positional(value, trim="0")
    return str(value)


class in_lambda(PredicateBase):
    """A predicate that keeps the rows that a function accepts.

    Args:
        predicate_fields: The fields whose values the function gets, as positional arguments.
        predicate_func: Returns whether to keep the row. Under `make_batch_reader` it gets pandas columns, and returns
            a mask.
        state_arg: One more argument for the function, unless it is `None`.
    """

    def __init__(self, predicate_fields: list[str], predicate_func: Callable[..., Any], state_arg: Any = None) -> None:
        if not isinstance(predicate_fields, list):
            raise UsageError(f"in_lambda takes a list of field names, not {predicate_fields!r}.")
        self._fields, self._function = predicate_fields, predicate_func
        self._state = () if state_arg is None else (state_arg,)

    def get_fields(self) -> set[str]:
        return set(self._fields)

    def do_include(self, values: Any) -> Any:
        return self._function(*(values[name] for name in self._fields), *self._state)


class in_reduce(PredicateBase):
    """A predicate that combines others. `reduce_func`, such as `all` or `any`, gets the list of their answers."""

    def __init__(self, predicate_list: Sequence[PredicateBase], reduce_func: Callable[[list[Any]], Any]) -> None:
        self._parts, self._join = list(map(_checked, predicate_list)), reduce_func
        self._by_row = reduce_func in (all, any) or any(part._by_row for part in self._parts)

    def get_fields(self) -> set[str]:
        return {name for part in self._parts for name in part.get_fields()}

    def do_include(self, values: Any) -> Any:
        return self._join([part.do_include(values) for part in self._parts])


class in_negate(PredicateBase):
    """A predicate that keeps the rows that another leaves out."""

    def __init__(self, predicate: PredicateBase) -> None:
        self._other = _checked(predicate)
        self._by_row = predicate._by_row

    def get_fields(self) -> Iterable[str]:
        return self._other.get_fields()

    def do_include(self, values: Any) -> Any:
        answer = self._other.do_include(values)
        return np.logical_not(answer) if np.ndim(answer) else not answer


def _checked(predicate: object) -> PredicateBase:
    if not isinstance(predicate, PredicateBase):
        raise UsageError(
            f"A predicate must derive from xloader.petastorm.predicates.PredicateBase, and {predicate!r} does not. "
            "Wrap a function in in_lambda."
        )
    return predicate
