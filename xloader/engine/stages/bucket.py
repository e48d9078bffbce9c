"""Gives each step rows of like length, by changing which places of the windows it gathers. No row is copied."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader._native import rows as native
from xloader.columns.buffers import import_batch
from xloader.engine.read.windows import WindowSlice
from xloader.engine.recipe import Recipe
from xloader.formats.arrow_types import storage, storage_type
from xloader.plan.keys import key_for
from xloader.plan.mix import SourceDraw
from xloader.plan.pools import Pool, Pools
from xloader.plan.sharding import LaneRange
from xloader.plan.shuffle import DEFAULT_MEMORY
from xloader.runtime.threads import Task, ThreadPool
from xloader.utils.ranges import bounds_of, runs_of

# What some rows take from each source, and the places in windows that hold them.
Drawn = tuple[list[SourceDraw], list[list[WindowSlice]]]

_LARGE_OFFSETS = (pa.types.is_large_list, pa.types.is_large_string, pa.types.is_large_binary)
_SORT_BYTES = 50  # For each row of a pool.


class PoolAhead(NamedTuple):
    """The `steps` that a pool has from some position on. If it `is_new`, its rows have not been requested."""

    steps: int
    is_new: bool


@dataclass(frozen=True)
class _SortedPool:
    """A lane's part of a pool. For each row in its new order: the source, the slice and the place in its window."""

    slices: list[WindowSlice]
    source: NDArray[np.int64]
    slice: NDArray[np.int64]
    place: NDArray[np.int64]


class Bucketer:
    """Sorts the pools of one pass. `request` finds unsorted rows, by an epoch, its lanes and ranges of those.

    `schemas` has each source's columns as its windows hold them.
    """

    def __init__(
        self,
        recipe: Recipe,
        schemas: Sequence[pa.Schema],
        pools: Pools,
        threads: ThreadPool,
        request: Callable[[int, int, list[LaneRange]], Drawn],
    ) -> None:
        assert recipe.bucket
        self._by, self._pools, self._threads, self._request = recipe.bucket.by, pools, threads, request
        self._schemas = schemas
        self._is_mix, self._seed = bool(recipe.mix), recipe.mix.seed if recipe.mix else recipe.sources[0].seed
        self._latest: dict[int, tuple[tuple[int, int, Pool], Task[_SortedPool]]] = {}  # By lane.
        self._newest: tuple[int, Pool] | None = None  # With its epoch.
        self.pool_rows = pools.steps * pools.sharder.step_rows
        self.two_pools_fit = _fit_in_memory(recipe, 2 * pools.steps * pools.sharder.batch)
        self.rows_ahead = 0  # Of a lane, those that have been requested for later steps.

    def plan(
        self, epoch: int, lanes: int, lane_ranges: Sequence[LaneRange]
    ) -> tuple[list[Task[_SortedPool]], Callable[[], Drawn]]:
        """The sorts that `lane_ranges` wait for, and a function that then tells where their rows lie."""
        # A pool holds its windows, and a lane that is no longer asked for would keep them for good.
        self._latest = {lane: each for lane, each in self._latest.items() if each[0][:2] == (epoch, lanes)}
        parts = []
        for lane, start, stop in lane_ranges:
            while start < stop:
                pool = self._pools.holding(epoch, start * lanes + lane)
                _, first, end = pool.part_of(lane, lanes)
                parts.append((self._sort(epoch, pool, lane, lanes), slice(start - first, min(stop, end) - first)))
                start, self.rows_ahead = end, end - stop
                self._newest = epoch, pool
        return [task for task, _ in parts], partial(self._drawn, parts)

    def pool_ahead(self, epoch: int, position: int) -> PoolAhead:
        pool = self._pools.holding(epoch, position)
        return PoolAhead(max(1, (pool.stop - position) // self._pools.sharder.step_rows), (epoch, pool) != self._newest)

    def _sort(self, epoch: int, pool: Pool, lane: int, lanes: int) -> Task[_SortedPool]:
        if lane in self._latest and self._latest[lane][0] == (epoch, lanes, pool):
            return self._latest[lane][1]
        self._latest.pop(lane, None)  # Its windows make room for those of the next.
        draws, slices = self._request(epoch, lanes, [pool.part_of(lane, lanes)])
        listed = [(draw.source, each) for draw, own in zip(draws, slices, strict=True) for each in own]
        key = 0 if self._seed is None else key_for("bucket", self._seed, epoch)

        def sort() -> _SortedPool:
            lengths = np.concatenate([self._lengths(*each) for each in listed])
            counts = np.array([each.rows for _, each in listed])
            numbers = np.repeat(np.arange(len(listed)), counts)
            drawn = np.argsort(np.concatenate([draw.places for draw in draws])) if self._is_mix else None
            order = pool.order(lengths if drawn is None else lengths[drawn], lane, lanes, key)
            order = order if drawn is None else drawn[order]
            shifts = np.array([each.places.start for _, each in listed]) - bounds_of(counts)[:-1]  # type: ignore[union-attr]
            sources, numbers = np.array([source for source, _ in listed]), numbers[order]
            return _SortedPool([each for _, each in listed], sources[numbers], numbers, order + shifts[numbers])

        task = self._threads.submit(sort, dict.fromkeys(each.window for _, each in listed), urgent=True)
        self._latest[lane] = (epoch, lanes, pool), task
        return task

    def _lengths(self, source: int, rows: WindowSlice) -> NDArray[np.int64]:
        """A null, and a row that is lost, count as 0. So a resume must lose the same rows: `needs_steady_losses`."""
        schema, window = self._schemas[source], rows.window.result
        column, indices = schema.get_field_index(self._by), window.indices(rows.places)
        kind, lengths = storage_type(schema.field(column).type), np.zeros(rows.rows, np.int64)
        intact = slice(None) if window.intact is None else window.intact[rows.places]
        if pa.types.is_integer(kind):  # Narrow columns may be packed together, and the others are left where they are.
            narrow = pa.schema([field if _is_narrow(field.type) else field.with_type(pa.null()) for field in schema])
            gathered = import_batch(narrow, native.gather(narrow.__arrow_c_schema__(), indices))
            lengths[intact] = storage(gathered.column(column)).fill_null(0).to_numpy()
        elif not pa.types.is_fixed_size_list(kind):
            lengths[intact] = native.gather_lengths(indices, column, any(test(kind) for test in _LARGE_OFFSETS))
        return lengths

    def _drawn(self, parts: list[tuple[Task[_SortedPool], slice]]) -> Drawn:
        sources = np.concatenate([task.result.source[own] for task, own in parts])
        draws, slices = [], []
        for source in np.unique(sources).tolist():
            draws.append(SourceDraw(source, [], np.flatnonzero(sources == source) if self._is_mix else None))
            slices.append([each for task, own in parts for each in _slices_of(task.result, own, source)])
        return draws, slices


def _fit_in_memory(recipe: Recipe, rows: int) -> bool:
    shares = recipe.mix.shares if recipe.mix else (1,)
    sizes = [source.row_set.footprint(source.columns).row_bytes for source in recipe.sources]
    row_bytes = np.average(sizes, weights=shares) + _SORT_BYTES
    return bool(rows * row_bytes <= max(source.memory or DEFAULT_MEMORY for source in recipe.sources))


def _slices_of(pool: _SortedPool, places: slice, source: int) -> list[WindowSlice]:
    is_own = pool.source[places] == source
    numbers, within = pool.slice[places][is_own], pool.place[places][is_own]
    return [pool.slices[numbers[run.start]]._replace(places=within[run]) for run in runs_of(numbers)]


def _is_narrow(kind: pa.DataType) -> bool:
    try:
        return storage_type(kind).bit_width <= 64
    except ValueError:
        return False
