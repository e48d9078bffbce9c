"""A recipe made ready for one rank: its schedule and its decoders."""

import os

import numpy as np
import pyarrow as pa

from xloader._native.rows import Reservation
from xloader.columns.strings import STRING_TYPES, TEXT_TYPES
from xloader.context import ReadContext
from xloader.engine.decoding import Decoder
from xloader.engine.mapping import Mapper
from xloader.engine.merging import check_agreement
from xloader.engine.scratch import Scratch
from xloader.engine.shuffles import memories_of
from xloader.errors import SchemaError, UsageError
from xloader.plan.schedule import Point, Schedule
from xloader.plan.steps import Dealer
from xloader.ranks import ALONE, Placement, require_placement
from xloader.recipe import VALID, Input, Recipe
from xloader.values import DenseSpec, Spec, innermost, leaves
from xloader.workers import NETWORK_WAITERS, Workers

_LONG_ROW_BYTES = 4 << 10  # Longer bytes are best copied straight into their objects, which needs no GIL.

_MOST_RESERVED_BYTES = 1 << 48  # A row count is only a claim.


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
        self._scratch: Scratch | None = None
        self._reservation: Reservation | None = None

    @property
    def specs(self) -> dict[str, Spec]:
        """The form of a batch before any map."""
        mask: dict[str, Spec] = {VALID: DenseSpec(np.dtype(np.bool_))} if self.recipe.marks_valid else {}
        return self.decoders[0].specs | mask

    def workers(self, threads: int) -> Workers:
        remote = any(file.remote for source in self.recipe.inputs for file in source.layout.source.files)
        return Workers(threads, self.processes + (NETWORK_WAITERS if remote else 0))

    def shuffle_space(self) -> Scratch:
        """The scratch file and the windows' memory outlast a pass, since both are slow to fill when new."""
        if self._reservation is None:
            sizes = [
                min(memory, 2 * source.selection.rows * source.selection.footprint(source.columns).row_bytes)
                for source, memory in zip(self.recipe.inputs, memories_of(self.recipe), strict=True)
                if source.seed is not None
            ]
            self._reservation = Reservation(min(sum(sizes), _MOST_RESERVED_BYTES))
        if self._scratch is None or self._scratch.process != os.getpid():
            self._scratch = Scratch()
        return self._scratch

    def close(self) -> None:
        self._scratch = self._reservation = None
        for mapper in self.mappers:
            mapper.close()
