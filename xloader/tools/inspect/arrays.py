"""Finds the columns of a sample that `xl.Array` would make into arrays."""

import numpy as np
import pyarrow as pa

from xloader.codecs import Array, npy
from xloader.codecs.array_headers import first_with_header
from xloader.codecs.framed_arrays import HEADER_READERS
from xloader.codecs.lists import innermost_type
from xloader.columns import bfloat16
from xloader.columns.nested import is_any_list, is_ragged, take_apart
from xloader.columns.strings import is_binary, split_bytes
from xloader.errors import BadRowError, Error
from xloader.formats.arrow_types import storage

_EXACT_IN_FLOAT32 = 2**24


def array_codec(field: pa.Field, column: pa.Array) -> Array | None:
    """A codec that reads every value of the sample, if they are saved arrays or lists of one length."""
    is_saved = is_binary(innermost_type(field.type))
    try:
        codec = _for_saved_arrays(column) if is_saved else _for_lists(column)
        if codec is not None:
            codec.outputs(field)
            codec.decode(field, column, np.zeros(len(column), np.uint64))
    except (Error, BadRowError, *npy.DECODE_ERRORS):
        return None
    return codec


def _for_lists(column: pa.Array) -> Array | None:
    sizes: list[int | None] = []
    gains = False
    while is_any_list((column := storage(column)).type):
        kind = column.type
        (column,), offsets = take_apart(column)
        lengths = {kind.list_size} if offsets is None else set(np.diff(offsets).tolist())
        # One list says nothing of the others.
        if len(lengths) == 1 and (offsets is None or len(offsets) > 2):
            sizes.append(lengths.pop())
            gains |= is_ragged(kind)
        else:
            sizes, gains = [None], False
    if not gains or not (pa.types.is_integer(kind := column.type) or pa.types.is_floating(kind) or kind == pa.bool_()):
        return None
    # Models take float32, and pandas stores float64 whatever it was given in a list.
    narrows = column.type == pa.float64() and not _may_be_ids(column)
    return Array("float32" if narrows else column.type.to_pandas_dtype(), sizes)


def _may_be_ids(floats: pa.Array) -> bool:
    """Whether they are whole numbers, of a size at which float32 rounds those."""
    values = floats.to_numpy(zero_copy_only=False)
    finite = values[np.isfinite(values)]
    return bool((finite == np.round(finite)).all() and (np.abs(finite) > _EXACT_IN_FLOAT32).any())


def _for_saved_arrays(column: pa.Array) -> Array | None:
    while is_any_list((column := storage(column)).type):
        (column,), _ = take_apart(column)
    data, offsets = split_bytes(column)
    saved = first_with_header(data, offsets[:2])
    if saved is None or saved.encoding is None:
        return None
    headers = [HEADER_READERS[saved.encoding](memoryview(value.as_buffer())) for value in column]
    _, shape, _, dtype = headers[0]
    varies = any(header[1] != shape for header in headers)
    return Array(
        "float32" if bfloat16.is_bfloat16(dtype) else dtype.newbyteorder("=").name,
        (None, *shape[1:]) if varies else shape,
        encoding=saved.encoding,
    )
