"""The stages between the gather and the user's maps: nulls are filled, and columns decoded into tensors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from xloader.codecs import Array, BadRowError
from xloader.codecs.chained import keeps_items, links_of
from xloader.columns import batches, nulls
from xloader.columns.converters import converter_for
from xloader.columns.forms import conform
from xloader.columns.nested import null_mask
from xloader.columns.plain_types import plain_type, recast
from xloader.columns.strings import TEXT_TYPES
from xloader.columns.values import Batch, Spec, innermost, leaves
from xloader.engine.read.early import EarlyDecoder
from xloader.engine.recipe import Source
from xloader.engine.stages.fill import check_filled
from xloader.engine.stages.gather import Gathered
from xloader.errors import SchemaError
from xloader.formats.arrow_types import parts_of
from xloader.formats.base import LostRows
from xloader.storage.context import ReadContext
from xloader.utils.properties import cached_property


@dataclass
class DecodeFailure(Exception):
    """A value of `column` that cannot be decoded. In a row of `window`, it is in the stored row `within`."""

    column: str
    cause: BadRowError
    within: int = 0


class Decoder:
    """Turns one source's gathered columns into NumPy values, or with `keep_arrow` into Arrow arrays.

    It refuses at once a column that it could not convert.
    """

    def __init__(self, source: Source, early: EarlyDecoder, context: ReadContext, keep_arrow: bool) -> None:
        self._source, self._context, self._keep_arrow = source, context, keep_arrow
        self.schema, self._codecs, self._fills = early.schema, early.codecs, early.fills
        links = (link for codec in source.decoders.values() for link in links_of(codec))
        self._needs_keys = not all(isinstance(link, Array) or keeps_items(link) for link in links)
        check_filled(source, context, self._codecs if keep_arrow else source.columns)
        self._fields = [
            nulls.filled_field(field, self._fills[field.name]) if field.name in self._fills else field
            for field in self.schema
        ]
        self._names = self.schema.names
        converted = [] if keep_arrow else [field for field in self._fields if field.name not in self._codecs]
        self._converters = {field.name: converter_for(field) for field in converted}
        self.specs: dict[str, Spec] = {}
        self.decoded_specs: dict[str, Spec] = {}
        self.varying: set[str] = set()  # The columns whose shape, such as the longest row's, belongs to one batch.
        self._outputs: dict[str, list[str]] = {}  # Of the columns that have a codec.
        selected = set(source.columns)
        for field in self._fields:
            if field.name in self._codecs:
                outputs = self._codecs[field.name].outputs(field)
                for taken in (name for name in outputs.keys() - {field.name} if name in selected or name in self.specs):
                    raise SchemaError(
                        f"Decoding {field.name!r} adds a column {taken!r}, which exists. Name it otherwise."
                    )
                if any(None in innermost(spec).shape for spec in leaves(outputs)):
                    self.varying.add(field.name)
                self._outputs[field.name] = list(outputs)
                self.decoded_specs |= outputs
                self.specs |= outputs
            elif not keep_arrow:
                self.specs[field.name] = self._converters[field.name].spec

    @property
    def forms(self) -> dict[str, Any]:
        """What must be equal for the sources of a mix: the specs, or else the Arrow types."""
        if not self._keep_arrow:
            return self.specs
        stored = {field.name: field.type for field in self._source.schema if field.name not in self._codecs}
        return stored | {name: _arrow_form(spec) for name, spec in self.specs.items()}

    @property
    def text_kinds(self) -> dict[str, str]:
        """Text against bytes, which specs do not tell apart, for the columns that have no codec."""
        kept, text = [field for field in self._fields if field.name not in self._codecs], set(TEXT_TYPES)
        return {field.name: "text" if text & {*parts_of(field.type)} else "binary" for field in kept}

    def decode(self, gathered: Gathered) -> Batch:
        out: Batch = {}
        keys, finished, columns = self._keys(gathered), gathered.finished, iter(self._columns(gathered.batch))
        for name, field in zip(self._names, self._fields, strict=True):
            if name in finished:
                for output in self._outputs.get(name) or (name,):
                    out[output] = finished[output]
                continue
            column = next(columns)
            if name in self._fills:
                column = nulls.fill(column, self._fills[name])
            try:
                if name in self._codecs:
                    decode = self._decode_to_arrow if self._keep_arrow else self._codecs[name].decode
                    out |= decode(field, column, keys)
                elif self._keep_arrow:
                    out[name] = self._as_stored(name, column)
                else:
                    out[name] = self._converters[name].convert(column)
            except BadRowError as cause:
                raise DecodeFailure(name, cause) from None
        return out

    def _columns(self, batch: pa.RecordBatch) -> list[pa.Array]:
        return batch.columns

    def _keys(self, gathered: Gathered) -> NDArray[np.uint64]:
        return gathered.keys(self._source.seed or 0) if self._needs_keys else np.empty(len(gathered.files), np.uint64)

    def _decode_to_arrow(self, field: pa.Field, column: pa.Array, keys: NDArray[np.uint64]) -> Batch:
        """A codec that the files declare keeps nulls. The user's own treats them as it does in any facade."""
        codec = self._codecs[field.name]
        if field.name in self._source.codecs or not column.null_count:
            return {name: batches.to_arrow(value) for name, value in codec.decode(field, column, keys).items()}
        is_null = null_mask(column)
        present = np.flatnonzero(~is_null)
        try:
            decoded = self._decode_to_arrow(field, column.take(present), keys[present])
        except BadRowError as bad:
            raise type(bad)(int(present[bad.row]), bad.problem) from None
        places = pa.array(np.cumsum(~is_null) - 1, mask=is_null)
        return {name: values.take(places) for name, values in decoded.items()}

    def _as_stored(self, name: str, column: pa.Array) -> pa.Array:
        stored = self._source.row_set.schema.field(name).type
        if column.type == stored or column.type != plain_type(stored):
            return column
        if pa.types.is_dictionary(stored) and (categories := self._categories.get(name)) is not None:
            indices = pc.index_in(column, recast(categories, column.type))
            if indices.null_count == column.null_count:
                return pa.DictionaryArray.from_arrays(
                    indices.cast(stored.index_type), categories, ordered=stored.ordered
                )
            if stored.ordered:
                raise SchemaError(
                    f"The files give the ordered column {name!r} different categories, so it has no one order. "
                    f"Read it as {plain_type(stored)}, through schema=."
                )
        try:
            return recast(column, stored)
        except pa.ArrowInvalid:
            raise SchemaError(
                f"The files give column {name!r} more categories than {stored} can number. "
                f"Read it as {plain_type(stored)}, through schema=."
            ) from None

    @cached_property
    def _categories(self) -> dict[str, pa.Array]:
        """The dictionaries at the first row. Most datasets have no others, and their order may mean something."""
        names = [field.name for field in self._source.schema if pa.types.is_dictionary(field.type)]
        unit = int(self._source.selection.row_map.unit[0])
        (first,) = self._source.layout.reader.read(unit, 0, 1, names, self._context)
        if isinstance(first, LostRows):
            return {}
        return {name: first[name].dictionary for name in names if pa.types.is_dictionary(first[name].type)}


def _arrow_form(spec: Spec) -> object:
    """The Arrow type of a decoded column, if its spec settles that."""
    if all(leaf.dtype.kind in "biuf" and None not in leaf.shape for leaf in map(innermost, leaves(spec))):
        return batches.to_arrow(conform(np.empty(0), spec)).type
    return spec
