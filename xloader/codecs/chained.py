"""Several codecs on one column."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader.codecs.base import Codec
from xloader.codecs.elementwise import ElementwiseCodec
from xloader.codecs.pad import Pad
from xloader.columns import batches
from xloader.columns.nested import null_mask
from xloader.columns.values import Spec, Value, innermost, leaves
from xloader.errors import BadRowError, SchemaError, UsageError

Codecs = Codec | Sequence[Codec]


@dataclass(frozen=True, repr=False)
class ChainedCodec(Codec):
    """Codecs that run in turn, each on the result of the one before. The columns that any of them adds are kept.

    If the last is `Pad`, a null row reaches it as null, and so comes out empty.
    """

    codecs: tuple[Codec, ...]

    def __repr__(self) -> str:
        return repr(list(self.codecs))

    def outputs(self, field: pa.Field) -> dict[str, Spec]:
        specs: dict[str, Spec] = {}
        for place, codec in enumerate(self.codecs, 1):
            own = codec.outputs(field)
            for name in (own.keys() & specs.keys()) - {field.name}:
                raise SchemaError(f"Two codecs of {field.name!r} add a column {name!r}. Name one otherwise.")
            specs |= own
            if place == len(self.codecs):
                break
            if isinstance(codec, Pad) and any(None in innermost(leaf).shape for leaf in leaves(own)):
                raise SchemaError(
                    f"{codec!r} gives {field.name!r} another shape in each batch, so no codec can follow it. "
                    "Put it last in the list."
                )
            column = self._step(codec, field, pa.array([], field.type), np.empty(0, np.uint64))[0]
            field = field.with_type(column.type)
        return specs

    def decode(self, field: pa.Field, column: pa.Array, keys: NDArray[np.uint64]) -> dict[str, Value]:
        added: dict[str, Value] = {}
        for codec in self.codecs[:-1]:
            column, own = self._step(codec, field, column, keys)
            field, added = field.with_type(column.type), added | own
        return {field.name: None} | added | self.codecs[-1].decode(field, column, keys)  # type: ignore[return-value]

    def _step(
        self, codec: Codec, field: pa.Field, column: pa.Array, keys: NDArray[np.uint64]
    ) -> tuple[pa.Array, dict[str, Value]]:
        """A codec's result as Arrow, and the columns that it adds."""
        keeps_nulls = bool(column.null_count) and final_pad(self) is not None
        if isinstance(codec, ElementwiseCodec):
            return codec.apply(column, keep_null_rows=keeps_nulls), {}
        if not keeps_nulls or len(codec.outputs(field)) > 1:  # An added column needs a value for each row.
            decoded = codec.decode(field, column, keys)
            return batches.to_arrow(decoded.pop(field.name)), decoded
        is_null = null_mask(column)
        present = np.flatnonzero(~is_null)
        try:
            values = self._step(codec, field, column.take(present), keys[present])[0]
        except BadRowError as bad:
            raise type(bad)(int(present[bad.row]), bad.problem) from None
        return values.take(pa.array(np.cumsum(~is_null) - 1, mask=is_null)), {}


def links_of(codec: Codec | None) -> tuple[Codec, ...]:
    """The single codecs that `codec` runs, in order."""
    return codec.codecs if isinstance(codec, ChainedCodec) else () if codec is None else (codec,)


def chain(*codecs: Codec) -> Codec:
    links = tuple(link for codec in codecs for link in links_of(codec))
    return links[0] if len(links) == 1 else ChainedCodec(links)


def final_pad(codec: Codec | None) -> Pad | None:
    """The `Pad` that `codec` is, or ends in."""
    return next((link for link in links_of(codec)[-1:] if isinstance(link, Pad)), None)


def keeps_items(codec: Codec) -> bool:
    """Whether it only maps or pads a column's items, and unpacks nothing from their bytes."""
    return all(isinstance(link, Pad | ElementwiseCodec) for link in links_of(codec))


def as_codec(given: Codecs, name: str) -> Codec:
    """One codec for what `decode` was given for the column `name`."""
    codecs = given if isinstance(given, list | tuple) else [given]
    if not codecs or not all(isinstance(codec, Codec) for codec in codecs):
        raise UsageError(
            f"decode takes a codec such as xl.Image(...) or xl.Pad() for {name!r}, a list of them, or None, "
            f"not {given!r}. For a function of your own, use map."
        )
    return chain(*codecs)
