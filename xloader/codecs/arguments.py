"""Checks on the arguments of a codec, and its repr."""

import dataclasses
import numbers
from collections.abc import Collection
from typing import Any

import pyarrow as pa

from xloader.errors import SchemaError, UsageError


def is_positive_int(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) > 0


def as_floats(value: Any) -> tuple[float, ...]:
    """A number, or those of a list or a flat array. Anything else gives none."""
    value = value.tolist() if hasattr(value, "tolist") else value
    items = value if isinstance(value, list | tuple) else [value]
    are_numbers = all(isinstance(item, numbers.Real) and not isinstance(item, bool) for item in items)
    return tuple(map(float, items)) if are_numbers else ()


def bad_argument(codec: object, name: str, wanted: str) -> UsageError:
    return UsageError(f"{type(codec).__name__}'s {name} must be {wanted}, not {getattr(codec, name)!r}.")


def check_choice(codec: object, name: str, choices: Collection[object]) -> None:
    value = getattr(codec, name)
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        *others, last = map(repr, choices)
        raise bad_argument(codec, name, f"{', '.join(others)} or {last}")


def check_column_name(codec: object, name: str) -> None:
    value = getattr(codec, name)
    if value is not None and not (isinstance(value, str) and value):
        raise bad_argument(codec, name, "a name for the new column")


def check_added_column(codec: object, name: str, field: pa.Field) -> None:
    if getattr(codec, name) == field.name:
        raise SchemaError(f"{type(codec).__name__}'s {name}={field.name!r} is the column it decodes. Pick a new name.")


def set_frozen(codec: object, name: str, value: object) -> None:
    """Stores the normal form of an argument on a frozen codec."""
    object.__setattr__(codec, name, value)


def codec_repr(codec: Any) -> str:
    """The call that makes `codec`, without the arguments left at their defaults."""
    given = [(field.name, repr(getattr(codec, field.name)), repr(field.default)) for field in dataclasses.fields(codec)]
    return f"{type(codec).__name__}({', '.join(f'{name}={text}' for name, text, usual in given if text != usual)})"
