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
    # Whether it can only judge one row at a time, and so cannot be given a batch reader's DataFrame.
    _by_row = False

    @abstractmethod
    def get_fields(self) -> Iterable[str]:
        """The fields that `do_include` reads."""

    @abstractmethod
    def do_include(self, values: Any) -> Any:
        """Given a row's dict, whether to keep it. Given a DataFrame by `make_batch_reader`, a mask."""


class _OnField(PredicateBase):
    _by_row = True
    _field: str

    def get_fields(self) -> set[str]:
        return {self._field}


class in_set(_OnField):
    """Keeps the rows whose value is one of these."""

    def __init__(self, inclusion_values: Iterable[Any], predicate_field: str) -> None:
        self._values, self._field = frozenset(inclusion_values), predicate_field

    def do_include(self, values: Any) -> bool:
        return values[self._field] in self._values


class in_intersection(_OnField):
    """Keeps the rows whose array holds one of these values."""

    def __init__(self, inclusion_values: Iterable[Any], _predicate_field: str) -> None:
        self._values, self._field = list(inclusion_values), _predicate_field

    def do_include(self, values: Any) -> bool:
        if not isinstance(held := values[self._field], Iterable):
            raise UsageError(f"in_intersection needs arrays, but {self._field!r} holds {held!r}. Use in_set.")
        return bool(np.isin(np.asarray(held), self._values).any())


class in_pseudorandom_split(_OnField):
    """Keeps one of several shares of the rows, by a hash of a field. A row falls in the same share as in Petastorm."""

    def __init__(self, fraction_list: Sequence[float], subset_index: int, predicate_field: str) -> None:
        index = whole_number(subset_index, "subset_index", 0, len(fraction_list) - 1)
        bounds = [share * (_BUCKETS - 1) for share in itertools.accumulate(fraction_list, initial=0)]
        self._low, self._high, self._field = bounds[index], bounds[index + 1], predicate_field

    def do_include(self, values: Any) -> bool:
        digest = hashlib.md5(_spelled(values[self._field]).encode(), usedforsecurity=False).digest()
        return self._low <= int.from_bytes(digest, "big") % _BUCKETS < self._high


def _spelled(value: Any) -> str:
    """As `str` does in the NumPy that Petastorm needs. Later ones give a narrow float an exponent sooner."""
    if isinstance(value, np.float16 | np.float32) and 1 <= abs(float(value)) < 1e16:
        return np.format_float_positional(value, trim="0")
    return str(value)


class in_lambda(PredicateBase):
    """Calls a function with the fields' values, and then `state_arg` if there is one."""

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
    """Joins predicates by a function of the list of their answers, such as `all` or `any`."""

    def __init__(self, predicate_list: Sequence[PredicateBase], reduce_func: Callable[[list[Any]], Any]) -> None:
        self._parts, self._join = list(map(_checked, predicate_list)), reduce_func
        self._by_row = reduce_func in (all, any) or any(part._by_row for part in self._parts)

    def get_fields(self) -> set[str]:
        return {name for part in self._parts for name in part.get_fields()}

    def do_include(self, values: Any) -> Any:
        return self._join([part.do_include(values) for part in self._parts])


class in_negate(PredicateBase):
    """Keeps the rows that another predicate leaves out."""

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
