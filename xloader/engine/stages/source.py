"""The stages of one source: what the pipeline calls to gather, decode and map its rows."""

import pyarrow as pa

from xloader.columns.converters import UnfitValueError
from xloader.columns.values import Batch
from xloader.engine.read.early import EarlyDecoder
from xloader.engine.recipe import VALID, Recipe
from xloader.engine.stages.decode import DecodeFailure, Decoder
from xloader.engine.stages.decode_windows import WindowDecoder
from xloader.engine.stages.gather import Gathered, Gatherer
from xloader.engine.stages.map import Mapper
from xloader.errors import DataError


class SourceStages:
    """The gatherer, decoder and mapper of one source."""

    def __init__(self, recipe: Recipe, index: int, keep_arrow: bool, text_as_bytes: bool) -> None:
        self._source = source = recipe.sources[index]
        self._marks_valid, self._keep_arrow = recipe.marks_valid, keep_arrow
        self.context = source.new_context()
        self.context.needs_steady_losses = bool(recipe.bucket and source.max_errors)
        self.early = early = EarlyDecoder(recipe, source, keep_arrow, text_as_bytes)
        self.decoder = (
            WindowDecoder(source, early, self.context, keep_arrow, source.window_size)
            if source.window_size
            else Decoder(source, early, self.context, keep_arrow)
        )
        self.gatherer = Gatherer(source.row_set, early, self.context, keep_arrow or bool(source.regrouped))
        self.mapper = Mapper(source.maps, ("input", source.seed or 0, index))

    def decode(self, gathered: Gathered, tolerates: bool = True) -> Batch:
        """Under `max_errors`, a row that does not decode is replaced in `gathered`, and marked there.

        Unless it `tolerates`, such a row is a bare `DecodeFailure`, and is not counted.
        """
        bad: set[int] = set()
        while True:
            try:
                batch = self.decoder.decode(gathered)
                break
            except DecodeFailure as failure:
                if not tolerates:
                    raise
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
