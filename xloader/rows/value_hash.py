"""The hash that puts a value in a part of `random_split`. It must never change, and asks no library for a hash."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from xloader.columns.nested import null_mask
from xloader.formats.arrow_types import storage
from xloader.plan.keys import row_keys
from xloader.utils.ranges import bounds_of, counting_up

_NULL = 0x6E756C6C_6E756C6C
_WHOLE_NUMBER, _DATE = r"^(0|-?[1-9][0-9]{0,19})$", r"^[0-9]{4}-[0-9]{2}-[0-9]{2}$"
_TICKS_IN_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def hash_values(column: pa.Array, key: int) -> NDArray[np.uint64]:
    """64 bits for each value of a plain type. Equal values hash alike in any width or unit, and as text or bytes."""
    column = storage(column)
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind):
        words = _integers(column)
    elif pa.types.is_floating(kind):
        words = _float_words(column.to_numpy(zero_copy_only=False).astype(np.float64))
    elif pa.types.is_temporal(kind):
        words = _time_words(column)
    else:
        words = _text_words((_shortest_text(column) if pa.types.is_decimal(kind) else column).cast(pa.large_binary()))
    return row_keys(key, np.where(null_mask(column), _NULL, words))


def _integers(column: pa.Array) -> NDArray[np.int64]:
    return column.cast(pa.int64(), safe=False).fill_null(0).to_numpy()


def _float_words(numbers: NDArray[np.float64]) -> NDArray[np.int64]:
    """pandas turns integers with nulls into floats with NaN, which must move no value to another part."""
    is_whole = (np.floor(numbers) == numbers) & (np.abs(numbers) < 2.0**63)
    words = np.where(is_whole, np.where(is_whole, numbers, 0).astype(np.int64), numbers.view(np.int64))
    return np.where(np.isnan(numbers), _NULL, words)


def _time_words(column: pa.Array) -> NDArray[np.int64]:
    kind = column.type
    ticks = _integers(column.view(pa.int32() if kind.bit_width == 32 else pa.int64()))
    if pa.types.is_date32(kind):
        return ticks * 86_400
    in_a_second = _TICKS_IN_A_SECOND["ms" if pa.types.is_date64(kind) else kind.unit]
    seconds, rest = np.divmod(ticks, in_a_second)
    return seconds ^ (rest * (10**9 // in_a_second) << 33)


def _shortest_text(decimals: pa.Array) -> pa.Array:
    """Without the zeros that the scale adds."""
    text = pc.replace_substring_regex(decimals.cast(pa.string()), r"(?:(\.\d*[1-9])|\.)0*(E.*)?$", r"\1\2")
    return pc.replace_substring_regex(text, r"^0E.*", "0")


def _text_words(column: pa.Array) -> NDArray[np.int64]:
    """A partition's numbers or dates all turn into text once one folder has another name, which must move none."""
    words = _byte_words(column)
    for pattern, parse in ((_WHOLE_NUMBER, _number_words), (_DATE, _date_words)):
        if (found := pc.match_substring_regex(column, pattern).fill_null(False)).true_count:
            words[found.to_numpy(zero_copy_only=False)] = parse(column.filter(found).cast(pa.large_string()))
    return words


def _number_words(text: pa.Array) -> NDArray[np.int64]:
    return _integers(text.cast(pa.decimal128(20, 0)))


def _date_words(text: pa.Array) -> NDArray[np.int64]:
    year, month, day = (_integers(pc.utf8_slice_codeunits(text, *part)) for part in ((0, 4), (5, 7), (8, 10)))
    firsts = ((year - 1970) * 12 + month - 1).astype("M8[M]").astype("M8[D]").astype(np.int64)
    return (firsts + day - 1) * 86_400


def _byte_words(column: pa.Array) -> NDArray[np.int64]:
    """Adds up a hash of each eight bytes with their place, and of the length."""
    _, offset_buffer, data_buffer = column.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(column) + 1, 8 * column.offset)
    size, lengths = int(offsets[-1] - offsets[0]), np.diff(offsets)
    data = np.zeros(size + 8, np.uint8)
    if size:
        data[:size] = np.frombuffer(data_buffer, np.uint8, size, int(offsets[0]))
    counts = (lengths + 7) // 8
    places = counting_up(np.zeros_like(counts), counts)
    at_each_byte: NDArray[np.uint64] = np.ndarray(size + 1, "<u8", data.data, strides=(1,))
    words = at_each_byte[np.repeat(offsets[:-1] - offsets[0], counts) + 8 * places]
    beyond = (8 * np.maximum(8 * places + 8 - np.repeat(lengths, counts), 0)).astype(np.uint64)
    hashes = row_keys(0, ((words << beyond >> beyond) ^ row_keys(1, places)).view(np.int64))
    sums = bounds_of(hashes.view(np.int64))[bounds_of(counts)]
    return np.diff(sums) + row_keys(2, lengths).view(np.int64)
