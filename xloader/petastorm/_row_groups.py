"""Which row groups a reader reads, and in what order."""

import itertools
import operator
import random
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any
from urllib.parse import unquote

import numpy as np

from xloader.errors import UsageError
from xloader.petastorm._dataset import PetastormDataset, Piece
from xloader.petastorm.errors import NoDataAvailableError
from xloader.plan.keys import key_for, row_keys
from xloader.utils.arguments import whole_number

_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_MEMBERSHIPS = ("in", "not in")


def apply_filters(dataset: PetastormDataset, filters: Sequence[Any] | None) -> list[Piece]:
    """`filters` is a list of `(partition, operator, value)` that must all hold, or a list of such lists."""
    if filters is None:
        return dataset.groups
    try:
        cases = [filters] if isinstance(filters[0][0], str) else filters
        tests = [[_test(dataset, *term) for term in case] for case in cases]
    except (TypeError, LookupError):
        raise UsageError(f'filters takes a list such as [("year", ">=", 2020)], not {filters!r}.') from None
    known = ((group, dataset.folders_of(group)) for group in dataset.groups)
    return [group for group, values in known if any(all(test(values) for test in case) for case in tests)]


def _test(dataset: PetastormDataset, name: str, sign: str, wanted: Any) -> Callable[[dict[str, Any]], bool]:
    if name not in dataset.folders:
        raise UsageError(
            f"filters names {name!r}, but it applies only to partitions, which here are "
            f"{list(dataset.folders)}. Petastorm ignores such a filter. Remove it, or use predicate=."
        )
    if sign not in (*_COMPARISONS, *_MEMBERSHIPS):
        raise UsageError(f"filters has the operator {sign!r}. Use one of {[*_COMPARISONS, *_MEMBERSHIPS]}.")
    if sign in _MEMBERSHIPS and (isinstance(wanted, str) or not isinstance(wanted, Collection)):
        raise UsageError(f"In filters, {sign!r} takes a list or a set, not {wanted!r}.")

    def compare(comparison: Callable[[Any, Any], bool], value: Any, other: Any) -> bool:
        if value is None:
            return comparison is operator.ne
        if isinstance(other, str) and unquote(other) == value:  # Petastorm leaves a folder's name escaped.
            other = value
        # A folder's name has no type of its own, so it takes that of the value that it is compared with.
        try:
            return comparison(_like(other, value), other)
        except (TypeError, ValueError):
            raise UsageError(f"filters compares {name!r} with {other!r}, but a folder has {value!r}.") from None

    if sign in _COMPARISONS:
        return lambda values: compare(_COMPARISONS[sign], values[name], wanted)
    return lambda values: any(compare(operator.eq, values[name], other) for other in wanted) == (sign == "in")


def _like(model: Any, value: Any) -> Any:
    """`value` in the type of `model`, where plain conversion would make 1.5 into 1, and "False" into True."""
    if isinstance(model, bool | np.bool_) and isinstance(value, str):
        return bool(("false", "true").index(value.lower()))
    return value if isinstance(model, Real | np.bool_) and isinstance(value, Real | Decimal) else type(model)(value)


def select_shard(
    groups: Sequence[Piece], keep: Callable[[Piece], bool], shard: int | None, count: int | None, seed: int | None
) -> list[Piece]:
    """The groups that `keep` accepts. A shard has every `count`th of all `groups`, in an order drawn from `seed`."""
    places = [place for place, group in enumerate(groups) if keep(group)]
    if shard is None and count is None:
        return [groups[place] for place in places]
    if shard is None or count is None:
        raise UsageError("Pass both cur_shard and shard_count, or neither.")
    count = whole_number(count, "shard_count", 1)
    shard = whole_number(shard, "cur_shard", 0, count - 1)
    if len(groups) < count:
        raise NoDataAvailableError(
            f"There are {len(groups)} row groups, too few for {count} shards. Write smaller row groups, "
            "or use xloader.open(...).shard(), which divides rows."
        )
    if seed is not None:
        random.Random(seed).shuffle(places)
    return [groups[place] for place in places if place % count == shard]


def split_pieces(groups: Iterable[Piece], parts: int) -> list[Piece]:
    """Each group in `parts` pieces, or in single rows if it has fewer."""
    pieces = []
    for unit, _, rows in groups:
        count = min(parts, rows)
        bounds = [-(-part * rows // count) for part in range(count + 1)]
        pieces += [Piece(unit, start, stop) for start, stop in itertools.pairwise(bounds)]
    return pieces


def permutation(count: int, *key: int) -> Any:
    return row_keys(key_for("petastorm", *key), np.arange(count)).argsort()


def epoch_pieces(pieces: Sequence[Piece], epochs: Iterable[int], seed: int | None) -> Iterator[tuple[Piece, int]]:
    """Each piece with its epoch. No seed means no shuffle."""
    for epoch in epochs if pieces else ():
        for place in range(len(pieces)) if seed is None else permutation(len(pieces), seed, epoch):
            yield pieces[place], epoch
