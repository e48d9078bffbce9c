"""Describes the fields of a reader's rows."""

from __future__ import annotations

import copyreg
import functools
import keyword
import re
from collections import namedtuple
from collections.abc import Iterable
from typing import Any, NamedTuple

from xloader.errors import SchemaError, UsageError, unknown_column


class UnischemaField(NamedTuple):
    """The description of one field. Two that differ only in their codec are equal.

    Attributes:
        name: The column's name.
        numpy_dtype: The type of its values, such as `np.float32` or `Decimal`.
        shape: The shape of one value. `None` stands for a dimension that varies.
        codec: How it is stored: one of `xloader.petastorm.codecs`, or `None`.
        nullable: Whether it may hold nulls.
    """

    name: str
    numpy_dtype: Any
    shape: tuple[int | None, ...]
    codec: Any = None
    nullable: bool | None = False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple) and self[:3] + self[4:] == other[:3] + other[4:]

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.name)


class Unischema:
    """A named list of `UnischemaField`s. Each field is an attribute too, as in `schema.image`.

    Attributes:
        fields: The fields by name, in order.
    """

    def __init__(self, name: str, fields: Iterable[UnischemaField]) -> None:
        self._name = name
        self.fields = {field.name: field for field in fields}

    def __getattr__(self, name: str) -> UnischemaField:
        try:
            return self.__dict__["fields"][name]
        except KeyError:
            raise AttributeError(f"The schema has no field {name!r}.") from None

    def __repr__(self) -> str:
        return f"Unischema({self._name!r}, {list(self.fields.values())})"

    def create_schema_view(self, fields: Iterable[UnischemaField | str]) -> Unischema:
        """A schema of the fields given, then of those whose whole name matches a regular expression given."""
        wanted = None if isinstance(fields, str) or not isinstance(fields, Iterable) else list(fields)
        if wanted is None or not all(isinstance(each, str) or hasattr(each, "numpy_dtype") for each in wanted):
            raise UsageError(
                f"schema_fields takes a list of UnischemaFields and regular expressions, not {fields!r}. "
                "NGram is not supported."
            )
        names = [each.name for each in wanted if not isinstance(each, str)]
        for name in names:
            if name not in self.fields:
                raise unknown_column(name, self.fields, "schema_fields")
        matched = match_unischema_fields(self, [each for each in wanted if isinstance(each, str)])
        return Unischema(f"{self._name}_view", [*map(self.fields.__getitem__, names), *matched])

    def make_namedtuple(self, /, **values: Any) -> Any:
        """A row of this schema, from a value for each field."""
        return self._get_namedtuple()(**values)

    def make_namedtuple_tf(self, /, *in_order: Any, **values: Any) -> Any:
        """A row of this schema, from a tensor for each field, by position or by name."""
        return self._get_namedtuple()(*in_order, **values)

    def _get_namedtuple(self) -> Any:
        return _row_type(tuple(self.fields))


def match_unischema_fields(schema: Unischema, field_regex: Iterable[str] | None) -> list[UnischemaField]:
    """The fields of `schema` whose whole name matches one of the regular expressions."""
    try:
        patterns = [re.compile(pattern) for pattern in field_regex or ()]
    except re.error as error:
        raise UsageError(f"schema_fields holds {error.pattern!r}, which is no regular expression: {error}.") from None
    return [field for name, field in schema.fields.items() if any(pattern.fullmatch(name) for pattern in patterns)]


@functools.cache
def _row_type(names: tuple[str, ...]) -> Any:
    """One class for each list of names, because tf.data joins two datasets only if their tuples have the same."""
    for name in names:
        if not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
            raise SchemaError(
                f"A named tuple cannot have a field {name!r}. Leave it out of schema_fields, or use xloader.open."
            )
    kind = namedtuple("Row", names)  # type: ignore[misc]
    copyreg.pickle(kind, lambda row: (_unpickle_row, (names, tuple(row))))
    return kind


def _unpickle_row(names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return _row_type(names)(*values)
