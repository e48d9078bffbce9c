"""The way of a batch: every stage from the plan to the facade, in order. Start reading the engine here."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from xloader.columns.values import Batch
from xloader.engine.planning import pools_for
from xloader.engine.read.reader import WindowReader
from xloader.engine.read.windows import WindowSlice
from xloader.engine.recipe import Recipe
from xloader.engine.stages import Stages
from xloader.engine.stages.bucket import Bucketer, Drawn
from xloader.engine.stages.gather import Gathered
from xloader.engine.stages.merge import Merger
from xloader.plan.epoch_shuffles import EpochShuffles
from xloader.plan.keys import key_for
from xloader.plan.mix import SourceDraw, SourceSampler
from xloader.plan.sharding import LaneRange, RankRows, StepSharder
from xloader.runtime.threads import NETWORK_WAITERS, Task, ThreadPool

Result = TypeVar("Result")


class Steps(NamedTuple):
    """`size` consecutive steps, from a `position` in an epoch that has so many `lanes`."""

    epoch: int
    position: int
    lanes: int
    size: int


@dataclass(frozen=True)
class Bundle:
    """The batches of `steps` steps, end to end. `files` gives the file of each row that went into them."""

    columns: Batch
    steps: int
    files: NDArray[np.int32]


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
        self._merger = Merger(recipe.sources)
        self.pool = ThreadPool(threads, stages.processes + (NETWORK_WAITERS if recipe.is_remote else 0))
        contexts, scratch = [source.context for source in stages.sources], stages.shuffle_space().scratch
        early = [source.early for source in stages.sources]
        self.reader = WindowReader(recipe, early, contexts, shuffles, sharder.world_size, self.pool, scratch)
        self._request, pools = _Requester(recipe, shuffles, self.reader), pools_for(recipe, sharder, shuffles)
        self._bucketer = pools and Bucketer(recipe, [each.schema for each in early], pools, self.pool, self._request)

    def submit(self, steps: Steps, to_facade: Callable[[list[Bundle]], Result]) -> Task[Result]:
        """Plans `steps` on the calling thread. The task that it returns runs once their windows are read."""
        # 1. Shard: the ranges of lanes that this rank gets.
        rows = self._sharder.rank_rows(steps.position, steps.lanes, steps.size)
        after: list[Task[Any]]
        if self._bucketer:  # Stages 2 and 3 run for a whole pool of steps, whose rows are then dealt by length.
            after, locate = self._bucketer.plan(steps.epoch, steps.lanes, rows.lane_ranges)
        else:
            drawn = self._request(steps.epoch, steps.lanes, rows.lane_ranges)
            after, locate = [each.window for own in drawn[1] for each in own], lambda: drawn

        def run() -> Result:
            bundles = self._build(steps, rows, *locate())
            # 8. Facade: the framework's tensors, over the same memory.
            return to_facade(bundles)

        return self.pool.submit(run, dict.fromkeys(after), urgent=True)

    def read_ahead(self, rows: float, next_lanes: int) -> None:
        """Starts the next windows. Each lane will give about `rows` after the steps that were submitted."""
        self.reader.read_ahead(rows - (self._bucketer.rows_ahead if self._bucketer else 0), next_lanes)

    def close(self) -> None:
        self.pool.stop()
        self.reader.close()

    def _build(
        self, steps: Steps, rows: RankRows, draws: list[SourceDraw], slices: list[list[WindowSlice]]
    ) -> list[Bundle]:
        # 4. Gather: the one copy, from the windows into Arrow columns.
        gathered = []
        for draw, own in zip(draws, slices, strict=True):
            valid, total = (rows.valid, rows.rows) if draw.places is None else (len(draw.places),) * 2
            gathered.append(self._stages.sources[draw.source].gatherer.gather(own, valid, total, steps.size))
        if steps.size == 1 or self._stages.decodes_together(gathered[0]):
            return [self._transform(steps, draws, gathered)]
        return [self._transform(steps._replace(size=1), draws, [step]) for step in gathered[0].split(steps.size)]

    def _transform(self, steps: Steps, draws: list[SourceDraw], gathered: list[Gathered]) -> Bundle:
        sources, moment = self._stages.sources, (steps.epoch, steps.position, self._sharder.rank)
        # 5. Decode: nulls are filled, codecs run, and Arrow columns become NumPy arrays.
        batches = {draw.source: sources[draw.source].decode(own) for draw, own in zip(draws, gathered, strict=True)}
        if self._mix:
            self._merger.align_padding(batches)
        # 6. Map: each source's own functions.
        batches = {source: sources[source].map(batch, moment) for source, batch in batches.items()}
        if not self._mix:
            return Bundle(batches[0], steps.size, gathered[0].files)
        # 7. Merge: one batch in the order of the draw, for the maps of the mix.
        batch, files = self._merger.merge(batches, draws, [own.files for own in gathered])
        batch = self._stages.mix_mapper.apply(batch, key_for("mix", self._mix.seed, *moment))
        return Bundle(batch, steps.size, files)
