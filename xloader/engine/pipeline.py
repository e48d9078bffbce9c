"""A recipe made ready for one rank: its schedule, its orders and its decoders."""

from functools import partial

import numpy as np
import pyarrow as pa

from xloader.columns.strings import STRING_TYPES, TEXT_TYPES
from xloader.context import ReadContext
from xloader.engine import memo
from xloader.engine.decoding import Decoder
from xloader.engine.feed import Feed
from xloader.engine.mapping import Mapper
from xloader.engine.merging import check_agreement
from xloader.engine.windows import Reading, pays_to_pack
from xloader.errors import SchemaError, UsageError
from xloader.plan.order import Mixing, Order
from xloader.plan.schedule import Point, Schedule
from xloader.plan.state import Resumption
from xloader.plan.steps import Dealer
from xloader.ranks import ALONE, Placement, require_placement
from xloader.recipe import VALID, Input, Recipe
from xloader.values import DenseSpec, Spec, innermost, leaves
from xloader.workers import NETWORK_WAITERS, Workers

_READ_TASK_BYTES = 8 << 20
_HEAVY_READER_BYTES = 128 << 20
_LONG_ROW_BYTES = 4 << 10  # Longer bytes are best copied straight into their objects, which needs no GIL.


def placement_of(recipe: Recipe) -> Placement:
    return ALONE if recipe.shard is None else require_placement(recipe.shard.job)


def context_for(source: Input) -> ReadContext:
    return ReadContext(verify=source.verify, max_errors=source.max_errors, cache=source.cache)


def count_rows(recipe: Recipe) -> list[int]:
    return [source.selection.count(context_for(source), recipe.threads) for source in recipe.inputs]


def schedule_for(recipe: Recipe, placement: Placement) -> Schedule:
    if recipe.batch is None:
        raise UsageError("The dataset has no batch size. Add .batch(n): rows are only ever handed over in batches.")
    rows = count_rows(recipe)
    if recipe.mix:
        for index in (i for i, share in enumerate(recipe.mix.shares) if share and not rows[i]):
            raise UsageError(f"Source {index} of the mix has no rows. Leave it out, or give it the weight 0.")
    dealer = Dealer(None if recipe.mix else rows[0], recipe.batch, recipe.remainder, *placement)
    return Schedule(dealer, recipe.repeat, recipe.take, recipe.shard.lanes if recipe.shard else None)


def start_of(recipe: Recipe, schedule: Schedule) -> Point:
    if recipe.resumption is None:
        return Point(0, 0, schedule.lanes or schedule.dealer.world_size)
    return schedule.adopt(recipe.resumption.point)


def mixings_for(recipe: Recipe, resumption: Resumption | None = None) -> tuple[Mixing, ...]:
    resumption = resumption or recipe.resumption
    saved = resumption.mixings if resumption else [None] * len(recipe.inputs)
    return tuple(mixing or _fitted_mixing(source) for source, mixing in zip(recipe.inputs, saved, strict=True))


def _fitted_mixing(source: Input) -> Mixing:
    footprint = source.selection.footprint(source.columns)
    if source.seed is None:
        return Mixing.unshuffled(footprint.row_bytes)
    return Mixing.shuffled(source.seed, source.memory, footprint.row_bytes, footprint.reader_bytes)


def _string_types(source: Input) -> tuple[pa.DataType, ...]:
    is_short = source.layout.source.footprint(source.columns).row_bytes < _LONG_ROW_BYTES
    return STRING_TYPES if is_short else TEXT_TYPES


class Pipeline:
    """With `keep_arrow`, columns stay Arrow arrays unless a map needs them in NumPy.

    With `keep_strings`, text and short bytes stay `Strings` unless a later stage works on the batch.
    """

    def __init__(self, recipe: Recipe, keep_arrow: bool, keep_strings: bool) -> None:
        self.recipe = recipe
        self.contexts = [context_for(source) for source in recipe.inputs]
        self.keeps_arrow = keep_arrow and not recipe.maps
        keep_strings = keep_strings and not (recipe.maps or recipe.mix or recipe.synthetic)
        self.decoders = [
            Decoder(source, context, self.keeps_arrow, _string_types(source) if keep_strings else ())
            for source, context in zip(recipe.inputs, self.contexts, strict=True)
        ]
        if recipe.marks_valid and any(VALID in (*decoder.specs, *decoder.schema.names) for decoder in self.decoders):
            raise SchemaError(
                f"The data has a column {VALID!r}, which batches need for their mask. Leave it out of columns=."
            )
        if recipe.mix and not any(source.maps for source in recipe.inputs):
            for forms in zip(*(decoder.forms for decoder in self.decoders), strict=True):
                check_agreement(list(enumerate(forms)))
        self.mappers = [Mapper(source.maps) for source in recipe.inputs]
        self.mappers.append(Mapper(recipe.mix.maps if recipe.mix else ()))
        self.processes = sum(step.processes for step in recipe.maps)
        self.decoded = [innermost(spec) for decoder in self.decoders for spec in leaves(decoder.decoded_specs)]
        # A dimension that varies, such as the longest row's, belongs to one batch.
        self.decodes_steps_together = all(None not in spec.shape for spec in self.decoded)
        self._orders: dict[tuple[int, Mixing, int], Order] = {}

    @property
    def specs(self) -> dict[str, Spec]:
        """The form of a batch before any map."""
        mask: dict[str, Spec] = {VALID: DenseSpec(np.dtype(np.bool_))} if self.recipe.marks_valid else {}
        return self.decoders[0].specs | mask

    def workers(self, threads: int) -> Workers:
        remote = any(file.remote for source in self.recipe.inputs for file in source.layout.source.files)
        return Workers(threads, self.processes + (NETWORK_WAITERS if remote else 0))

    def feed(self, index: int, mixing: Mixing, workers: Workers, threads: int) -> Feed:
        source = self.recipe.inputs[index]
        selection = source.selection
        footprint = selection.footprint(source.columns)
        schema, row_bytes = self.decoders[index].schema, max(1, footprint.row_bytes)
        rows, context = int(selection.extents.rows.sum()), self.contexts[index]
        is_small = bool(self.recipe.mix) and rows * row_bytes <= memo.MOST_BYTES
        reading = Reading(
            memo.Memo(selection, schema, context).read
            if is_small
            else partial(selection.read, schema=schema, context=context),
            selection.files_of,
            schema,
            row_bytes,
            task_rows=max(1, _READ_TASK_BYTES // row_bytes),
            packs=mixing.seed is not None and pays_to_pack(schema, row_bytes, min(mixing.window_rows, rows)),
            # Otherwise a block's end and the next one's start are open together, which is twice what was budgeted.
            turn=[] if mixing.streams == 1 and footprint.reader_bytes > _HEAVY_READER_BYTES else None,
        )
        # Unshuffled windows are small, and it takes many to reach into enough blocks for all threads.
        ahead = 1 if mixing.seed is not None else min(32, 8 * threads)
        return Feed(partial(self._order, index, mixing), reading, workers, ahead, rotates=bool(self.recipe.mix))

    def _order(self, index: int, mixing: Mixing, lanes: int) -> Order:
        key = (index, mixing, lanes)
        if key not in self._orders:
            self._orders[key] = Order(self.recipe.inputs[index].selection.extents, mixing, lanes)
        return self._orders[key]
