"""The way of a batch: every stage from the plan to the facade, in order. Start reading the engine here."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import islice, pairwise
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from xloader._native.rows import replaced_columns
from xloader.columns.batches import each_step
from xloader.columns.values import Batch, map_leaves
from xloader.engine.guard.map_guard import StepInDoubt
from xloader.engine.planning import pools_for
from xloader.engine.read.reader import WindowReader
from xloader.engine.recipe import Recipe
from xloader.engine.stages import Stages
from xloader.engine.stages.bucket import Bucketer, Drawn, PoolAhead
from xloader.engine.stages.collect import Bundle, Portion, Step, collect
from xloader.engine.stages.gather import Gathered, has_lost_rows, slices_within
from xloader.engine.stages.merge import Merger
from xloader.plan.epoch_shuffles import EpochShuffles
from xloader.plan.mix import SourceDraw, SourceSampler
from xloader.plan.sharding import LaneRange, RankRows, StepSharder
from xloader.runtime.threads import NETWORK_WAITERS, Task, ThreadPool

Result = TypeVar("Result")
Moment = tuple[int, int, int]  # A step's epoch and position, and the rank.
Portions = Iterator[Portion]


class Steps(NamedTuple):
    """`size` consecutive steps, from a `position` in an epoch that has so many `lanes`."""

    epoch: int
    position: int
    lanes: int
    size: int


class _Requester:
    """The stages that find the rows of some ranges of lanes, and have them read."""

    def __init__(self, recipe: Recipe, shuffles: EpochShuffles, reader: WindowReader) -> None:
        self._shuffles, self._reader = shuffles, reader
        self._source_rows = [source.row_set.rows for source in recipe.sources]
        self._sampler = cache(partial(SourceSampler, recipe.mix.shares, recipe.mix.seed)) if recipe.mix else None

    def __call__(self, epoch: int, lanes: int, lane_ranges: list[LaneRange]) -> Drawn:
        # 2. Mix: the source that each row comes from.
        if self._sampler:
            sampler = self._sampler(lanes, self._shuffles.order1_rows_in(epoch))
            draws = sampler.draw(epoch, lane_ranges, self._source_rows)
        else:
            draws = [SourceDraw(0, [(epoch, each) for each in lane_ranges], None)]
        # 3. Read and shuffle: the windows that hold the rows. Most are in memory or on their way already.
        return draws, [self._reader.request(draw, lanes) for draw in draws]


class Pipeline:
    """Makes the batches of one pass, on a pool of threads of its own. The numbered comments are the stages."""

    def __init__(self, stages: Stages, sharder: StepSharder, shuffles: EpochShuffles, threads: int) -> None:
        recipe = stages.recipe
        self._stages, self._sharder, self._mix = stages, sharder, recipe.mix
        self._mapper = stages.mix_mapper if recipe.mix else stages.sources[0].mapper
        stages.expect_loop()
        self._maps_before_merge = bool(recipe.mix) and any(source.maps for source in recipe.sources)
        self._merger = Merger(recipe.sources)
        self.pool = ThreadPool(threads, stages.processes + (NETWORK_WAITERS if recipe.is_remote else 0))
        contexts, scratch = [source.context for source in stages.sources], stages.shuffle_space().scratch
        early = [source.early for source in stages.sources]
        self.reader = WindowReader(recipe, early, contexts, shuffles, sharder.world_size, self.pool, scratch)
        self._request, pools = _Requester(recipe, shuffles, self.reader), pools_for(recipe, sharder, shuffles)
        schemas = [each.window_schema for each in early]
        self._bucketer = pools and Bucketer(recipe, schemas, pools, self.pool, self._request)

    def submit(self, steps: Steps, max_bytes: float, to_facade: Callable[[Portions], Result]) -> Task[Result]:
        """Plans `steps` on the calling thread. The task that it returns runs once their windows are read.

        They come in one portion, unless a step fails, or maps add more than `max_bytes`.
        """
        # 1. Shard: the ranges of lanes that this rank gets.
        rows = self._sharder.rank_rows(steps.position, steps.lanes, steps.size)
        after: list[Task[Any]]
        if self._bucketer:  # Stages 2 and 3 run for a whole pool of steps, whose rows are then dealt by length.
            after, locate = self._bucketer.plan(steps.epoch, steps.lanes, rows.lane_ranges)
        else:
            drawn = self._request(steps.epoch, steps.lanes, rows.lane_ranges)
            after, locate = [each.window for own in drawn[1] for each in own], lambda: drawn

        def run() -> Result:
            portions = self._build(steps, rows, locate(), max_bytes)
            # 8. Facade: the framework's tensors, over the same memory.
            return to_facade(portions)

        return self.pool.submit(run, dict.fromkeys(after), urgent=True)

    def crowded_pool(self, epoch: int, position: int, lanes: int) -> PoolAhead | None:
        """The pool of `bucket` at `position`, if the memory does not hold two pools at this point."""
        bucketer = self._bucketer
        if not bucketer or (bucketer.two_pools_fit and self.reader.has_room(-(-bucketer.pool_rows // lanes))):
            return None
        return bucketer.pool_ahead(epoch, position)

    def read_ahead(self, rows: float, next_lanes: int, due: Task[Any]) -> None:
        """Starts the next windows. Each lane will give about `rows` after the steps that were submitted.

        `due` is the task that the loop waits for next.
        """
        if self._bucketer:  # Every step of a pool holds all its windows.
            self.reader.read_ahead(rows - self._bucketer.rows_ahead, next_lanes, None)
        else:
            self.reader.read_ahead(rows, next_lanes, due)

    def close(self) -> None:
        self.pool.stop()
        self.reader.close()

    def _build(self, steps: Steps, rows: RankRows, drawn: Drawn, max_bytes: float) -> Portions:
        """Steps that meet a fault are made apart, so that no stand-in or error depends on what shares their bundle."""
        moments = [
            (steps.epoch, steps.position + step * self._sharder.step_rows, self._sharder.rank)
            for step in range(steps.size)
        ]
        if steps.size == 1:
            return self._together(rows, drawn, moments, max_bytes)
        if not any(has_lost_rows(own) for own in drawn[1]):
            with suppress(Exception):
                return self._together(rows, drawn, moments, max_bytes)
        return collect(self._apart(drawn, moments), None, max_bytes)

    def _together(self, rows: RankRows, drawn: Drawn, moments: list[Moment], max_bytes: float) -> Portions:
        # 4. Gather: the one copy, from the windows into Arrow columns.
        draws, steps = drawn[0], len(moments)
        gathered, even_steps = [], 0 if self._mix and steps > 1 else steps
        for draw, own in zip(*drawn, strict=True):
            valid, total = (rows.valid, rows.rows) if draw.places is None else (len(draw.places),) * 2
            gathered.append(self._stages.sources[draw.source].gatherer.gather(own, valid, total, even_steps))
        checked = partial(self._without_doubt, rows, drawn, moments)
        if steps > 1 and not self._stages.decodes_together(gathered[0]):
            return collect(checked(self._step_by_step(draws, gathered, None, moments)), None, max_bytes)
        decoded = self._decode(draws, gathered, tolerates=steps == 1)
        if self._maps_before_merge:
            return collect(checked(self._step_by_step(draws, gathered, decoded, moments)), None, max_bytes)
        self._align(decoded)
        columns, files = self._merge(decoded, draws, [own.files for own in gathered])
        whole = Bundle(columns, steps, files)
        if not self._stages.recipe.maps:
            return iter([Portion([whole])])
        return collect(checked(self._map(whole, moments)), whole, max_bytes)

    def _without_doubt(
        self, rows: RankRows, drawn: Drawn, moments: list[Moment], steps: Iterator[Step]
    ) -> Iterator[Step]:
        """A step whose map may have met another call in a buffer is gathered again: a map may write to its input."""
        done = 0
        with suppress(StepInDoubt):
            for step in steps:
                yield step
                done += 1
            return
        yield from self._apart(drawn, moments, done) if len(moments) > 1 else [self._alone(rows, drawn, moments[0])]

    def _apart(self, drawn: Drawn, moments: list[Moment], first: int = 0) -> Iterator[Step]:
        (draws, slices), batch = drawn, self._sharder.batch
        for moment, cuts in islice(zip(moments, self._cuts(draws, len(moments)), strict=True), first, None):
            parts = [draws[at].part(cut) for at, cut in cuts.items()]
            own = [slices_within(slices[at], cut.start, cut.stop) for at, cut in cuts.items()]
            yield self._alone(RankRows([], batch, batch), (parts, own), moment)

    def _alone(self, rows: RankRows, drawn: Drawn, moment: Moment) -> Step:
        (made,) = next(self._together(rows, drawn, [moment], math.inf)).bundles
        return Step(made.columns, made.files, made.columns)

    def _bounds(self, draw: SourceDraw, steps: int) -> list[int]:
        edges = np.arange(steps + 1) * self._sharder.batch
        if draw.places is None:
            return [*edges.tolist()]
        return [0, *draw.places.searchsorted(edges[1:-1]).tolist(), len(draw.places)]

    def _cuts(self, draws: list[SourceDraw], steps: int) -> Iterator[dict[int, slice]]:
        """For each step, its rows among those of each draw that has some."""
        for ends in zip(*(pairwise(self._bounds(draw, steps)) for draw in draws), strict=True):
            yield {at: slice(start, stop) for at, (start, stop) in enumerate(ends) if start < stop}

    def _decode(self, draws: list[SourceDraw], gathered: list[Gathered], tolerates: bool = True) -> dict[int, Batch]:
        # 5. Decode: nulls are filled, codecs run, and Arrow columns become NumPy arrays.
        sources, pairs = self._stages.sources, zip(draws, gathered, strict=True)
        return {draw.source: sources[draw.source].decode(own, tolerates) for draw, own in pairs}

    def _align(self, batches: dict[int, Batch]) -> None:
        if self._mix:
            self._merger.align_padding(batches)

    def _merge(
        self, batches: dict[int, Batch], draws: list[SourceDraw], files: list[NDArray[np.int32]]
    ) -> tuple[Batch, NDArray[np.int32]]:
        # 6. Merge: a mix's rows, in the order of the draw.
        return self._merger.merge(batches, draws, files) if self._mix else (batches[0], files[0])

    def _map(self, whole: Bundle, moments: list[Moment]) -> Iterator[Step]:
        # 7. Map: the user's functions get each step as views.
        files = whole.files.reshape(whole.steps, -1)
        for step, views in enumerate(each_step(whole.columns, whole.steps)):
            batch = self._mapper.apply(views, moments[step], not step)
            yield Step(batch, files[step], replaced_columns(batch, views))

    def _step_by_step(
        self, draws: list[SourceDraw], gathered: list[Gathered], decoded: dict[int, Batch] | None, moments: list[Moment]
    ) -> Iterator[Step]:
        """The same stages, where each step has shapes of its own, or a mix's sources have maps."""
        steps, pairs = len(moments), zip(draws, gathered, strict=True)
        pieces = [] if decoded else [own.split(self._bounds(draw, steps)) for draw, own in pairs]
        for step, (moment, cuts) in enumerate(zip(moments, self._cuts(draws, steps), strict=True)):
            drawn = [draws[at].part(cut) for at, cut in cuts.items()]
            if decoded:
                rows = {draws[at].source: itemgetter(cut) for at, cut in cuts.items()}
                batches = {source: map_leaves(own, decoded[source]) for source, own in rows.items()}
            else:
                batches = self._decode(drawn, [pieces[at][step] for at in cuts])
            self._align(batches)
            if self._maps_before_merge:
                mappers = self._stages.mappers
                batches = {source: mappers[source].apply(batch, moment, not step) for source, batch in batches.items()}
            batch, files = self._merge(batches, drawn, [gathered[at].files[cut] for at, cut in cuts.items()])
            batch = self._mapper.apply(batch, moment, not step)
            yield Step(batch, files, batch)
