"""The codecs that give ids to categories."""

import numbers
import reprlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader._native import categories as native
from xloader.codecs import arguments
from xloader.codecs.elementwise import ElementwiseCodec
from xloader.codecs.lists import innermost_type
from xloader.columns import buffers
from xloader.columns.nested import first_null, null_mask
from xloader.columns.plain_types import plain_type, recast
from xloader.errors import SchemaError, UsageError
from xloader.formats.arrow_types import is_bytes

if TYPE_CHECKING:
    from xloader._native.categories import Indexer

_SHOWN_VALUES = 3
_EMPTY_TEXT = pa.Array.from_buffers(pa.binary(), 1, [None, pa.py_buffer(bytes(8)), pa.py_buffer(b"")])


@dataclass(frozen=True, repr=False)
class Hash(ElementwiseCodec):
    """A codec that hashes text, bytes or integers into int64 ids from 0 to `buckets - 1`, also in lists.

    The ids are those of Keras's `Hashing(buckets)`. Text and its UTF-8 bytes get the same id, as do an integer and its
    decimal digits. A null counts as empty text, and a null list is empty.

    Args:
        buckets: How many ids there are: the size of the embedding table.
    """

    buckets: int

    def __post_init__(self) -> None:
        if not arguments.is_positive_int(self.buckets) or self.buckets >= 1 << 63:
            raise arguments.bad_argument(self, "buckets", "a positive whole number below 2**63")
        arguments.set_frozen(self, "buckets", int(self.buckets))

    def __repr__(self) -> str:
        return f"Hash({self.buckets})"

    def check(self, field: pa.Field) -> None:
        _category_type(self, field)

    def numbers(self, values: pa.Array) -> NDArray[np.int64]:
        buckets = native.Buckets(self.buckets)
        return _ids(buckets, values, _ids(buckets, _EMPTY_TEXT, 0)[0] if values.null_count else 0)


class Vocabulary(ElementwiseCodec):
    """A codec that looks text, bytes or integers up, also in lists: `values[i]` becomes the int64 id `i + 1`.

    Anything else becomes 0, as does a null, so an embedding table needs `len(values) + 1` rows. A null list is empty.
    The ids are those of Keras's `StringLookup` and `IntegerLookup`. Text matches its UTF-8 bytes.

    Args:
        values: Distinct values of one type, in a list, a NumPy or Arrow array, or as the keys of a dict, such as that
            of `Dataset.value_counts`.
    """

    def __init__(self, values: Iterable[str] | Iterable[bytes] | Iterable[int]) -> None:
        self._values = _as_arrow(values)
        self._has_integers = pa.types.is_integer(self._values.type)
        texts = self._values.cast(pa.large_string()) if self._has_integers else self._values
        self._table = native.Table(*_text_buffers(texts.cast(pa.large_binary())))
        if (index := self._table.duplicate) >= 0:
            raise UsageError(
                f"Vocabulary's values have {reprlib.repr(self._values[index].as_py())} twice, the second time at "
                f"index {index}. Give each value once, as in dict.fromkeys(values)."
            )

    def __repr__(self) -> str:
        shown = ", ".join(map(reprlib.repr, self._values[:_SHOWN_VALUES].to_pylist()))
        more = len(self._values) - _SHOWN_VALUES
        return f"Vocabulary([{shown}{f', and {more:,} more' if more > 0 else ''}])"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._values,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self._values.equals(other._values)

    def __hash__(self) -> int:
        return hash(repr(self))

    def check(self, field: pa.Field) -> None:
        kind = _category_type(self, field)
        if not pa.types.is_null(kind) and pa.types.is_integer(kind) != self._has_integers:
            has, needs = ("integers", "text or bytes") if self._has_integers else ("text", "integers")
            raise SchemaError(
                f"Column {field.name!r} is {field.type}, but its Vocabulary holds {has}, so nothing would match. "
                f"Give the values as {needs}."
            )

    def numbers(self, values: pa.Array) -> NDArray[np.int64]:
        return _ids(self._table, values, 0)


def _is_text(kind: pa.DataType) -> bool:
    return is_bytes(kind) or pa.types.is_fixed_size_binary(kind)


def _category_type(codec: object, field: pa.Field) -> pa.DataType:
    kind = innermost_type(plain_type(field.type))
    if not (_is_text(kind) or pa.types.is_integer(kind) or pa.types.is_null(kind)):
        remedy = "If it holds whole numbers, read it as pa.int64(), through schema=. " * pa.types.is_floating(kind)
        raise SchemaError(
            f"{type(codec).__name__} takes text, bytes or integers, or lists of them, but column {field.name!r} is "
            f"{field.type}. {remedy}For other categories, use map."
        )
    return kind


def _ids(indexer: "Indexer", values: pa.Array, for_null: int) -> NDArray[np.int64]:
    ids = buffers.empty((len(values),), np.int64)
    if values.null_count == len(values):
        ids.fill(for_null)
        return ids
    if pa.types.is_integer(values.type):
        wide = values if values.type == pa.uint64() else values.cast(pa.int64())
        indexer.of_integers(buffers.numbers(wide), ids)
    else:
        indexer.of_texts(*_text_buffers(values), ids)
    if values.null_count:
        ids[null_mask(values)] = for_null
    return ids


def _text_buffers(values: pa.Array) -> tuple[NDArray[np.uint8], NDArray[Any]]:
    if pa.types.is_fixed_size_binary(values.type):
        values = values.cast(pa.large_binary())
    _, offsets, data = values.buffers()
    width = np.dtype(np.int32 if values.type in (pa.string(), pa.binary()) else np.int64)
    bounds = np.frombuffer(offsets, width, len(values) + 1, values.offset * width.itemsize)
    return np.frombuffer(data or b"", np.uint8), bounds


def _as_arrow(values: Any) -> pa.Array:
    """A vocabulary's values, in memory of their own."""
    if isinstance(values, set | frozenset):
        raise UsageError("Vocabulary's values need an order, and a set's differs from run to run. Use sorted(values).")
    if isinstance(values, str | bytes) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) != 1:
        raise UsageError(f"Vocabulary takes a flat list of values, not {reprlib.repr(values)}.")
    if isinstance(values, np.ndarray):
        values = pa.array(values.astype(values.dtype.name)) if values.dtype.kind in "iu" else values.tolist()
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    array = recast(values, plain_type(values.type)) if isinstance(values, pa.Array) else _from_python(list(values))
    if not len(array):
        raise UsageError("Vocabulary has no values, so every id would be 0. Give it at least one.")
    if array.null_count:
        raise UsageError(
            f"Vocabulary's values have None at index {first_null(array)}. Leave it out: a null always becomes 0."
        )
    if not (_is_text(array.type) or pa.types.is_integer(array.type)):
        raise UsageError(f"Vocabulary's values must be text, bytes or integers, not {array.type}.")
    return pa.concat_arrays([array])


def _from_python(values: list[Any]) -> pa.Array:
    """Arrow alone would let some mixtures pass, and take True for 1."""
    types = set(map(type, values)) - {type(None)}
    choices = ((str, pa.large_string()), (bytes, pa.large_binary()), (numbers.Integral, pa.int64()))
    kind = next((kind for base, kind in choices if all(issubclass(each, base) for each in types)), None)
    if kind is None or bool in types:
        found = " and ".join(sorted(each.__name__ for each in types))
        raise UsageError(f"Vocabulary's values must be all text, all bytes or all integers, not {found}.")
    if kind == pa.int64():
        values = [value if value is None else int(value) for value in values]
        kind = pa.uint64() if max(filter(None, values), default=0) >= 1 << 63 else kind
    try:
        return pa.array(values, kind)
    except (OverflowError, UnicodeError, pa.ArrowInvalid) as error:
        raise UsageError(
            f"Vocabulary's values do not fit {kind} ({error}). Leave out those that no column could hold."
        ) from None
