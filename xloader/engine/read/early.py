"""Decodes what it can of rows as they are read, so that the shuffle gathers plain numbers, and not text or nulls."""

import math
from collections.abc import Callable
from contextlib import closing
from functools import partial

import pyarrow as pa

from xloader._native import rows as native
from xloader.codecs import Codec
from xloader.codecs.chained import chain, final_pad, links_of
from xloader.codecs.elementwise import AlreadyApplied, ElementwiseCodec
from xloader.codecs.lists import innermost_type
from xloader.columns import nulls
from xloader.columns.buffers import export
from xloader.columns.plain_types import plain_schema
from xloader.columns.strings import STRING_TYPES
from xloader.engine.read.fragments import Chunk
from xloader.engine.read.interning import CODE, InternedColumn
from xloader.engine.recipe import Recipe, Source
from xloader.formats.base import Chunks, LostRows
from xloader.rows.base import RowSet
from xloader.rows.row_map import maybe_encoded
from xloader.storage.context import ReadContext
from xloader.utils.ranges import Ranges

_FLOATS = (pa.float32(), pa.float64())
# What the objects of interned values may take: of a loader, and of one column.
_INTERNING_BYTES, _COLUMN_BYTES = 48 << 20, 8 << 20


class EarlyDecoder:
    """Reads one source's rows, and does the part of their decoding that goes value by value.

    That is a column's first codec if it is elementwise, and the filling of null floats. `schema` has the columns after
    that, and `codecs` and `fills` what is left for the decode stage. The order of the rows follows from their stored
    size, so it is the same with or without. With `keep_arrow`, a null float that has no fill stays null.

    Text and bytes without a codec are `interned`. Their codes follow the other columns in `window_schema`. With
    `text_as_bytes`, such text may become `bytes`.
    """

    def __init__(self, recipe: Recipe, source: Source, keep_arrow: bool, text_as_bytes: bool) -> None:
        self.interned: dict[int, InternedColumn] = {}
        self._steps: dict[int, Callable[[pa.Array], pa.Array]] = {}
        self._blanks: list[tuple[int, bool, float]] = []
        self.codecs: dict[str, Codec] = source.decoders
        self.fills = source.effective_fills
        plain = plain_schema(source.schema)
        stored, fields = list(plain), list(plain)
        share = _interning_bytes(recipe, source) // max(1, sum(kind in STRING_TYPES for kind in plain.types))
        for index, field in enumerate(plain):
            links = links_of(self.codecs.get(field.name))
            if not _may_run_early(recipe, source, field):
                continue
            if links and isinstance(first := links[0], ElementwiseCodec):
                stored[index], fields[index] = maybe_encoded(field), first.applied_field(field)
                self._steps[index] = self._codec_step(first, field)
                self.codecs[field.name] = chain(*links[1:]) if links[1:] else AlreadyApplied()
                self.fills.pop(field.name, None)
            elif not links and field.type in _FLOATS and (field.name in self.fills or not keep_arrow):
                blank = self._blank(field)[0].as_py() if field.name in self.fills else math.nan
                self._blanks.append((index, field.type == pa.float64(), blank))
            elif not links and field.type in STRING_TYPES and not keep_arrow:
                stored[index], value = maybe_encoded(field), self._blank(field) if field.name in self.fills else None
                self.interned[index] = InternedColumn(field.type, not text_as_bytes, min(share, _COLUMN_BYTES), value)
        self.schema = pa.schema(fields, plain.metadata)
        codes = [pa.field(fields[index].name, CODE) for index in self.interned]
        self.window_schema = pa.schema([*fields, *codes], plain.metadata)
        if source.regrouped:  # How its rows are held depends on what they are found to be.
            source.regrouped.count(source.new_context(), recipe.threads)
        self.held_schema = source.row_set.held_schema(self.window_schema)
        self.read_schema = source.row_set.held_schema(pa.schema(stored, plain.metadata))

    def read(self, row_set: RowSet, ranges: Ranges, context: ReadContext) -> Chunks:
        """As `row_set.read`, in `held_schema`."""
        with closing(row_set.read(ranges, self.read_schema, context)) as chunks:
            yield from map(self._apply, chunks)  # A loop's variable would keep a chunk while the read is suspended.

    def _apply(self, chunk: Chunk) -> Chunk:
        if isinstance(chunk, LostRows) or not (self._steps or self._blanks or self.interned):
            return chunk
        changed = {at: new for at, step in self._steps.items() if (new := step(old := chunk.column(at))) is not old}
        changed |= _filled_floats(chunk, self._blanks)
        if not (changed or self.interned):
            return chunk
        columns = [changed.get(index, column) for index, column in enumerate(chunk.columns)]
        for index, interned in self.interned.items():
            columns[index], codes = interned.split(columns[index])
            columns.append(codes)
        return pa.RecordBatch.from_arrays(columns, schema=self.held_schema)

    def _codec_step(self, codec: ElementwiseCodec, field: pa.Field) -> Callable[[pa.Array], pa.Array]:
        if field.name in self.fills:
            return partial(codec.apply, for_null=codec.numbers(self._blank(field))[0])
        return partial(codec.apply, keep_null_rows=final_pad(self.codecs[field.name]) is not None)

    def _blank(self, field: pa.Field) -> pa.Array:
        """The one value that fills the column's nulls."""
        return nulls.fill(pa.nulls(1, innermost_type(field.type)), self.fills[field.name])


def _filled_floats(chunk: pa.RecordBatch, blanks: list[tuple[int, bool, float]]) -> dict[int, pa.Array]:
    """Those of the columns that have nulls. One call finds and fills them all, since Arrow is slow to give each."""
    filled = native.fill_floats(export(chunk), blanks) if blanks else {}
    return {
        index: pa.Array.from_buffers(chunk.schema.field(index).type, len(chunk), [None, pa.py_buffer(values)])
        for index, values in filled.items()
    }


def _interning_bytes(recipe: Recipe, source: Source) -> int:
    most = _INTERNING_BYTES // len(recipe.sources)
    return min(most, source.memory // 16) if source.memory else most


def _may_run_early(recipe: Recipe, source: Source, field: pa.Field) -> bool:
    """`pack`, `window` and `bucket` need stored values. Narrow integers would outgrow the memory planned for them."""
    if source.regrouped or (recipe.bucket and recipe.bucket.by == field.name):
        return False
    kind = innermost_type(field.type)
    return not pa.types.is_null(kind) and not (pa.types.is_integer(kind) and kind.bit_width < 64)
