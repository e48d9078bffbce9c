"""Gathers that also decode: a column goes from the window straight into its final form, which spares it a copy."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from xloader._native import rows as native
from xloader.codecs import Codec, Pad
from xloader.codecs.elementwise import AlreadyApplied
from xloader.columns.batches import PaddedSteps
from xloader.columns.buffers import number_dtype
from xloader.columns.values import Batch, leaves
from xloader.rows.base import GatherIndices

# Takes the rows of so many steps, or 0 if those are of unequal length. Gives `None` if they need the general way,
# as nulls do.
FusedGather = Callable[[GatherIndices, int], Batch | None]


def fused_gathers(schema: pa.Schema, codecs: Mapping[str, Codec]) -> dict[str, FusedGather]:
    found: dict[str, FusedGather] = {}
    for index, field in enumerate(schema):
        codec = codecs.get(field.name)
        if type(codec) is Pad and _holds_numbers(field.type):
            dtype = leaves(codec.outputs(field)[field.name])[0].dtype
            kind, blank = field.type.__arrow_c_schema__(), dtype.type(codec.value).tobytes()
            found[field.name] = partial(_padded, field.name, index, kind, codec, dtype, blank)
    return found


def number_dtypes(schema: pa.Schema, codecs: Mapping[str, Codec]) -> dict[int, np.dtype[Any]]:
    """The columns of numbers that need no decoding where they have no null."""
    return {
        index: number_dtype(field.type)
        for index, field in enumerate(schema)
        if isinstance(codecs.get(field.name), AlreadyApplied | None)
        and (pa.types.is_integer(field.type) or pa.types.is_floating(field.type))
    }


def _holds_numbers(kind: pa.DataType) -> bool:
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return bool(is_list and (pa.types.is_integer(kind.value_type) or pa.types.is_floating(kind.value_type)))


def _padded(
    name: str, index: int, kind: object, pad: Pad, dtype: np.dtype, blank: bytes, indices: GatherIndices, steps: int
) -> Batch | None:
    if not (steps := 1 if pad.length else steps):
        return None
    made = native.gather_padded(
        indices, index, kind, steps, blank, pad.length or 0, pad.truncate, pad.side == "left", pad.keep == "last"
    )
    if made is None:
        return None
    slots, lengths = made[0].view(dtype).reshape(steps, -1), made[1]
    padded = PaddedSteps(slots, len(lengths) // steps, made[2])
    return {name: padded if steps > 1 else next(padded.split())} | ({pad.lengths: lengths} if pad.lengths else {})
