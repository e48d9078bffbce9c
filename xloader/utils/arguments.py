"""Checks on the arguments of public functions."""

import numbers
import operator
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from xloader.errors import UsageError

_SIZE = re.compile(r"\s*([0-9]{1,20}(?:\.[0-9]{1,20})?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def whole_number(value: Any, name: str, minimum: int | None = None, maximum: int | None = None) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        number = None
    if number is None or isinstance(value, bool):
        raise UsageError(f"{name} must be a whole number, not {value!r}.")
    if minimum is not None and number < minimum:
        raise UsageError(f"{name} must be at least {minimum}, not {number}.")
    if maximum is not None and number > maximum:
        raise UsageError(f"{name} must be at most {maximum}, not {number}.")
    return number


def column_names(names: str | Sequence[str], argument: str) -> tuple[str, ...]:
    """One name or several, each once."""
    if isinstance(names, set | frozenset) or not hasattr(names, "__iter__"):
        raise UsageError(f"{argument} must be a column's name or a list of names, not {type(names).__name__}.")
    listed = (names,) if isinstance(names, str) else tuple(names)
    if not listed or not all(isinstance(name, str) for name in listed):
        raise UsageError(f"{argument} must name at least one column, by text, not {names!r}.")
    if len(set(listed)) < len(listed):
        twice = next(name for name in listed if listed.count(name) > 1)
        raise UsageError(f"{argument} names {twice!r} twice. Name it once.")
    return tuple(map(str, listed))


def parse_size(size: int | str, name: str) -> int:
    """Reads 1024, "256MiB" or "1.5 GB". `name` is the argument's, for the message."""
    count = 0
    if isinstance(size, numbers.Real) and not isinstance(size, bool) and float(size).is_integer():
        count = int(size)
    elif isinstance(size, str) and (match := _SIZE.fullmatch(size)):
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        count = int(Decimal(number) * (1024 if binary else 1000) ** power)
    if count < 1:
        raise UsageError(
            f'{name} must be a positive number of bytes, or text such as "256MiB" or "2 GB", not {size!r}.'
        )
    return count
