"""The stages of one source: what the pipeline calls to gather, decode and map its rows."""

from collections.abc import Collection

import pyarrow as pa

from xloader.columns.converters import UnfitValueError
from xloader.columns.strings import STRING_TYPES, TEXT_TYPES
from xloader.columns.values import Batch
from xloader.engine.read.early import EarlyDecoder
from xloader.engine.recipe import VALID, Recipe, Source
from xloader.engine.stages.decode import DecodeFailure, Decoder
from xloader.engine.stages.decode_windows import WindowDecoder
from xloader.engine.stages.fused import fused_gathers
from xloader.engine.stages.gather import Gathered, Gatherer
from xloader.engine.stages.map import Mapper
from xloader.errors import DataError
from xloader.plan.keys import key_for

_LONG_ROW_BYTES = 4 << 10  # Longer bytes are best copied straight into their objects, which needs no GIL.


class SourceStages:
    """The gatherer, decoder and mapper of one source."""

    def __init__(self, recipe: Recipe, index: int, keep_arrow: bool, keep_strings: bool) -> None:
        self._source = source = recipe.sources[index]
        self._index, self._marks_valid, self._keep_arrow = index, recipe.marks_valid, keep_arrow
        self.context = source.new_context()
        strings = _string_types(source) if keep_strings and not source.regrouped else ()
        self.early = early = EarlyDecoder(recipe, source, keep_arrow)
        self.decoder = (
            WindowDecoder(source, early, self.context, keep_arrow, source.window_size)
            if source.window_size
            else Decoder(source, early, self.context, keep_arrow, strings)
        )
        held = early.held_schema
        fused = {} if keep_arrow or source.regrouped else fused_gathers(held, early.codecs, self.decoder.strings)
        self.gatherer = Gatherer(source.row_set, early, self.context, fused)
        self.mapper = Mapper(source.maps)

    def decode(self, gathered: Gathered) -> Batch:
        """Under `max_errors`, a row that does not decode is replaced in `gathered`, and marked there."""
        bad: set[int] = set()
        while True:
            try:
                batch = self.decoder.decode(gathered)
                break
            except DecodeFailure as failure:
                number = int(gathered.row_numbers()[failure.cause.row])
                row_set = self._source.row_set.in_epoch(self._source.seed or 0, gathered.epoch_of(failure.cause.row))
                place = f"{row_set.place(number, self.context, failure.within)}, column {failure.column!r}"
                message, is_unfit = f"{place}: {failure.cause.problem}", isinstance(failure.cause, UnfitValueError)
            if is_unfit:
                raise UnfitValueError(number, message)
            self.context.tolerate(DataError(message), place)
            bad.add(number)
            self.gatherer.replace(gathered, bad)
        if self._marks_valid:
            batch[VALID] = pa.array(gathered.files >= 0) if self._keep_arrow else gathered.files >= 0
        return batch

    def map(self, batch: Batch, moment: tuple[int, ...]) -> Batch:
        """`moment` names the step and the rank, which seed the map's random numbers."""
        if not self._source.maps:
            return batch
        return self.mapper.apply(batch, key_for("input", self._source.seed or 0, self._index, *moment))


def _string_types(source: Source) -> Collection[pa.DataType]:
    is_short = source.layout.reader.footprint(source.columns).row_bytes < _LONG_ROW_BYTES
    return STRING_TYPES if is_short else TEXT_TYPES
