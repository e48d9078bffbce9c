"""Runs elementwise codecs on rows as they are read, so that the shuffle holds and gathers numbers in place of text."""

from contextlib import closing
from typing import Any, NamedTuple

import pyarrow as pa

from xloader.codecs import Codec
from xloader.codecs.chained import chain, final_pad, links_of
from xloader.codecs.elementwise import AlreadyApplied, ElementwiseCodec
from xloader.codecs.lists import innermost_type
from xloader.columns import nulls
from xloader.columns.plain_types import plain_schema
from xloader.engine.read.fragments import Chunk
from xloader.engine.recipe import Recipe, Source
from xloader.formats.base import Chunks, LostRows
from xloader.rows.row_map import maybe_encoded
from xloader.storage.context import ReadContext
from xloader.utils.ranges import Ranges


class _Step(NamedTuple):
    """A codec, and the other arguments of its `apply`."""

    codec: ElementwiseCodec
    for_null: Any
    keep_null_rows: bool


class EarlyDecoder:
    """Reads one source's rows, and runs each column's first codec on them if that is elementwise.

    `schema` has the columns after that, and `codecs` and `fills` what is left for the decode stage. The order of the
    rows follows from their stored size, so it is the same with or without.
    """

    def __init__(self, recipe: Recipe, source: Source) -> None:
        self._row_set, self._steps = source.row_set, dict[str, _Step]()
        self.codecs: dict[str, Codec] = source.decoders
        self.fills = source.effective_fills
        plain = plain_schema(source.schema)
        stored, fields = list(plain), list(plain)
        for index, field in enumerate(plain):
            links = links_of(self.codecs.get(field.name))
            if links and isinstance(first := links[0], ElementwiseCodec) and _may_run_early(recipe, source, field):
                stored[index], fields[index] = maybe_encoded(field), first.applied_field(field)
                self._steps[field.name] = self._step(first, field)
                self.codecs[field.name] = chain(*links[1:]) if links[1:] else AlreadyApplied()
                self.fills.pop(field.name, None)
        self.schema = pa.schema(fields, plain.metadata)
        self.held_schema = self._row_set.held_schema(self.schema)
        self._read_schema = self._row_set.held_schema(pa.schema(stored, plain.metadata))

    def read(self, ranges: Ranges, context: ReadContext) -> Chunks:
        """As `RowSet.read`, in `held_schema`."""
        chunks = self._row_set.read(ranges, self._read_schema, context)
        return self._applied(chunks) if self._steps else chunks

    def apply(self, chunk: Chunk) -> Chunk:
        if isinstance(chunk, LostRows):
            return chunk
        columns = chunk.columns
        for name, (codec, for_null, keep_null_rows) in self._steps.items():
            index = self.schema.get_field_index(name)
            columns[index] = codec.apply(columns[index], for_null, keep_null_rows)
        return pa.RecordBatch.from_arrays(columns, schema=self.held_schema)

    def _applied(self, chunks: Chunks) -> Chunks:
        with closing(chunks):
            # Through `map`, so that a suspended read keeps no chunk.
            yield from map(self.apply, chunks)

    def _step(self, codec: ElementwiseCodec, field: pa.Field) -> _Step:
        if field.name not in self.fills:
            return _Step(codec, None, final_pad(self.codecs[field.name]) is not None)
        filled = nulls.fill(pa.nulls(1, innermost_type(field.type)), self.fills[field.name])
        return _Step(codec, codec.numbers(filled)[0], False)


def _may_run_early(recipe: Recipe, source: Source, field: pa.Field) -> bool:
    """`pack`, `window` and `bucket` need stored values. Narrow integers would outgrow the memory planned for them."""
    if source.regrouped or (recipe.bucket and recipe.bucket.by == field.name):
        return False
    kind = innermost_type(field.type)
    return not pa.types.is_null(kind) and not (pa.types.is_integer(kind) and kind.bit_width < 64)
