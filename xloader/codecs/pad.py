"""The codec that makes rows of varying length rectangular."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader._native import padding
from xloader.codecs import arguments
from xloader.codecs.base import Codec
from xloader.codecs.lists import as_lists, innermost_type, stored_shape
from xloader.columns import buffers, converters, nested
from xloader.columns.strings import is_binary
from xloader.columns.values import DenseSpec, Ragged, RaggedSpec, Spec, Value, innermost, leaves, map_leaves
from xloader.errors import BadRowError, SchemaError, UsageError
from xloader.utils.ranges import bounds_of


@dataclass(frozen=True, repr=False)
class Pad(Codec):
    """A codec that pads rows of varying length into `[rows, length, ...]`.

    | Column | Result |
    |---|---|
    | Scalar | Each row counts as a list of one. |
    | TFRecord feature that is empty or absent | A list of none, also after `fill_nulls`. |
    | Fixed-size list or tensor | Its first dimension is padded. |
    | List of fixed-size lists, such as boxes | `[rows, length, 4]` |
    | List of lists | The inner lists are padded too, to the batch's longest. |
    | List of structs | A dict of padded fields. |
    | Null row | Empty. |
    | Null item | NaN for floats. Otherwise an error, unless `fill_nulls` replaces it. |

    Args:
        length: The length of every row. `None` pads to the batch's longest row.
        value: What to pad with. One that the column's type cannot hold, such as -1 for uint8, is an error. Text is
            padded with empty text unless `value` is text. In a struct, a number pads the numeric fields and text the
            text fields; the others get empty text or 0.
        side: Where the padding goes.
        truncate: Cuts a longer row to `length` items. Without it, such a row is an error.
        keep: Which items of a truncated row stay, on either `side`. `"last"` suits a history that ends with the newest.
        lengths: The name of a new int64 column: how many items of each row are not padding, after truncation.
    """

    length: int | None = None
    value: float | str | bytes = 0
    _: KW_ONLY
    side: Literal["right", "left"] = "right"
    truncate: bool = False
    keep: Literal["first", "last"] = "first"
    lengths: str | None = None

    def __post_init__(self) -> None:
        if self.length is not None:
            if not arguments.is_positive_int(self.length):
                raise arguments.bad_argument(self, "length", "a positive whole number or None")
            arguments.set_frozen(self, "length", int(self.length))
        if isinstance(self.value, np.generic):
            arguments.set_frozen(self, "value", self.value.item())
        if not isinstance(self.value, int | float | str | bytes):
            raise arguments.bad_argument(self, "value", "a number or text")
        arguments.check_choice(self, "side", ("right", "left"))
        arguments.check_choice(self, "truncate", (True, False))
        arguments.check_choice(self, "keep", ("first", "last"))
        arguments.check_column_name(self, "lengths")
        if self.truncate and self.length is None:
            raise arguments.bad_argument(self, "length", "a number when truncate=True")
        if self.keep == "last" and not self.truncate:
            raise UsageError("Pad's keep says which end of a truncated row stays. Pass a length and truncate=True.")

    __repr__ = arguments.codec_repr

    def outputs(self, field: pa.Field) -> dict[str, Spec]:
        arguments.check_added_column(self, "lengths", field)
        spec = _converter(field).spec
        is_text = isinstance(self.value, str | bytes)
        dtypes = [innermost(leaf).dtype for leaf in leaves(spec)]
        padded_with_value = [dtype for dtype in dtypes if (dtype.kind == "O") == is_text]
        if (self.value != 0 and not padded_with_value) or not all(
            _can_hold(dtype, self.value) for dtype in padded_with_value
        ):
            raise SchemaError(f"Column {field.name!r} is {field.type}, so it cannot be padded with {self.value!r}.")
        specs = {field.name: map_leaves(lambda leaf: DenseSpec(innermost(leaf).dtype, self._shape(leaf)), spec)}
        return specs | ({self.lengths: DenseSpec(np.dtype(np.int64))} if self.lengths else {})

    def decode(self, field: pa.Field, column: pa.Array, keys: NDArray[np.uint64]) -> dict[str, Value]:
        lists = _rows_as_lists(field, column)
        lengths = np.zeros(len(column), np.int64)
        for leaf in leaves(lists):
            np.maximum(lengths, leaf.lengths, out=lengths)
        longest = int(lengths.max(initial=0))
        width = self.length or longest
        if longest > width and not self.truncate:
            row = int(np.argmax(lengths > width))
            raise BadRowError(
                row,
                f"the row has {lengths[row]:,} items, more than Pad's length of {width:,}. "
                "Raise the length, or pass truncate=True.",
            )
        out = {field.name: self._pad_fields(lists, field.type, width)}
        if self.lengths:
            out[self.lengths] = np.minimum(lengths, width, out=buffers.empty(lengths.shape, np.int64))
        return out

    def _shape(self, spec: DenseSpec | RaggedSpec) -> tuple[int | None, ...]:
        return self.length, *stored_shape(spec)[1:]

    def _pad_fields(self, lists: Any, kind: pa.DataType, width: int) -> Value:
        kind = innermost_type(kind)
        if isinstance(lists, dict):
            return {name: self._pad_fields(part, kind.field(name).type, width) for name, part in lists.items()}
        return self._pad(lists, width, is_binary(kind))

    def _pad(self, lists: Ragged, width: int, as_bytes: bool) -> NDArray[Any]:
        items, offsets = lists.values, lists.offsets
        if isinstance(items, Ragged):
            items = self._pad(items, int(items.lengths.max(initial=0)), as_bytes)
        shape = (len(lists), width, *items.shape[1:])
        if items.dtype.kind == "O":
            out = np.empty(shape, object)
            out.fill(self._text(as_bytes))
            for row, start, stop in zip(out, offsets[:-1].tolist(), offsets[1:].tolist(), strict=True):
                kept = min(stop - start, width)
                first = stop - kept if self.keep == "last" else start
                row[slice(width - kept, None) if self.side == "left" else slice(kept)] = items[first : first + kept]
            return out
        out = buffers.empty(shape, items.dtype)
        if out.size:
            number = 0 if isinstance(self.value, str | bytes) else self.value
            blank_row = np.full(shape[1:], number if items.dtype.kind == "f" else int(number), items.dtype)
            item_bytes = _bytes_of(items).reshape(len(items), math.prod(shape[2:]) * items.itemsize)
            is_left, keeps_last = self.side == "left", self.keep == "last"
            padding.pad(item_bytes, offsets, _bytes_of(blank_row), is_left, keeps_last, _bytes_of(out))
        return out

    def _text(self, as_bytes: bool) -> str | bytes:
        text = self.value if isinstance(self.value, str | bytes) else ""
        if isinstance(text, str):
            return text.encode() if as_bytes else text
        return text if as_bytes else text.decode(errors="replace")


def _converter(field: pa.Field) -> converters.Converter:
    """A column of nulls has only empty rows."""
    if pa.types.is_null(field.type):
        return converters.Converter(DenseSpec(np.dtype(np.int64)), lambda _: np.empty(0, np.int64))
    return converters.converter_for(field)


def _rows_as_lists(field: pa.Field, column: pa.Array) -> Any:
    """A `Ragged`, or a dict of them. A scalar is a list of one, and a null row is empty."""
    convert = _converter(field).convert
    if not column.null_count:
        return map_leaves(as_lists, convert(column))
    is_present = ~nested.null_mask(column)
    try:
        present = map_leaves(as_lists, convert(column.drop_null()))
    except BadRowError as bad:
        raise type(bad)(int(np.flatnonzero(is_present)[bad.row]), bad.problem) from None
    present_before = bounds_of(is_present.view(np.int8))
    return map_leaves(lambda lists: Ragged(lists.values, lists.offsets[present_before]), present)


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


def _can_hold(dtype: np.dtype[Any], value: float | str | bytes) -> bool:
    if isinstance(value, str | bytes):
        return True
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return value != value or abs(value) == math.inf or (abs(value) < 2**1024 and np.isfinite(dtype.type(value)))
    whole = np.iinfo(dtype if dtype.kind in "iu" else np.dtype(np.int64))
    low, high = (0, 1) if dtype.kind == "b" else (whole.min, whole.max)
    return low <= value <= high and value == int(value)
