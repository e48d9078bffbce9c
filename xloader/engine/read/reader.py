"""The read stage: which windows hold some steps' rows, and what reading them may take."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from xloader._native.rows import Packer
from xloader.engine.planning import memories_of
from xloader.engine.read import in_memory, uniform
from xloader.engine.read.early import EarlyDecoder
from xloader.engine.read.lane import LaneReader
from xloader.engine.read.scratch import ScratchSpace
from xloader.engine.read.sequential import SequentialLaneReader
from xloader.engine.read.shuffled import ShuffledLaneReader
from xloader.engine.read.source import SourceLanes
from xloader.engine.read.spec import LaneBudget, ReadQueue, ReadSpec, pays_to_pack
from xloader.engine.read.windows import WindowSlice
from xloader.engine.recipe import Recipe
from xloader.formats.base import Chunks, width_factor
from xloader.plan.epoch_shuffles import EpochShuffles
from xloader.plan.mix import SourceDraw
from xloader.plan.order import ShuffledLane, StoredLane
from xloader.plan.order1 import Order1Shuffle
from xloader.plan.shuffle import BOOKKEEPING_BYTES
from xloader.plan.uniform import UniformShuffle
from xloader.rows.base import OVERLAPS_IN_A_PART, RowSet
from xloader.runtime.threads import Task, ThreadPool
from xloader.storage.context import ReadContext
from xloader.utils.ranges import Ranges

# These are for a rank, over all its sources and lanes.
_MIN_READS_BYTES, _DEFAULT_READS_BYTES = 64 << 20, 192 << 20
_REMOTE_READS_BYTES = 320 << 20  # Such reads mostly wait, and meanwhile hold far less than they are counted for.
_SLACK_BYTES = 16 << 20  # Beyond `memory`, so that small data never needs the disk.
_IN_MEMORY_BYTES = 64 << 20
_SEQUENTIAL_BYTES = 256 << 20
_MAX_OPEN_READS = 128

_SEQUENTIAL_WINDOW_BYTES = 4 << 20
_CHEAP_SEEK_BYTES = 16 << 20
_USUAL_RANKS_ON_A_MACHINE = 8


class WindowReader:
    """Reads the windows of one pass, for all sources. It divides memory, scratch space and open files among lanes."""

    def __init__(
        self,
        recipe: Recipe,
        early: Sequence[EarlyDecoder],
        contexts: Sequence[ReadContext],
        shuffles: EpochShuffles,
        world_size: int,
        pool: ThreadPool,
        scratch: ScratchSpace,
    ) -> None:
        usual = _REMOTE_READS_BYTES if recipe.is_remote else _DEFAULT_READS_BYTES
        chosen = max(source.memory or usual for source in recipe.sources)
        self._queue = ReadQueue(pool, scratch, max(chosen, _MIN_READS_BYTES))
        factory = _LaneFactory(recipe, shuffles, world_size, self._queue)
        self._sources = [factory.lanes_of(index, early[index], context) for index, context in enumerate(contexts)]

    def request(self, draw: SourceDraw, lanes: int) -> list[WindowSlice]:
        """Where the rows of `draw` lie. Their windows are read from now on, unless they already are."""
        source = self._sources[draw.source]
        return [each for epoch, lane_range in draw.ranges for each in source.slices(epoch, lanes, lane_range)]

    def has_room(self, rows: int) -> bool:
        """Whether each lane has the memory for the windows of its next `rows`, while earlier steps hold theirs."""
        return all(source.has_room(rows) for source in self._sources)

    def read_ahead(self, rows: float, next_lanes: int, due: Task[Any] | None) -> None:
        """Starts the next windows of the lanes that were just requested. Each will give about `rows` more."""
        for source in self._sources:
            source.read_ahead(rows, next_lanes, due)

    def forget_before(self, epoch: int) -> None:
        for source in self._sources:
            source.forget_before(epoch)

    def close(self) -> None:
        self._queue.close()


class _LaneFactory:
    """Opens each lane's reader, with its part of the budget."""

    def __init__(self, recipe: Recipe, shuffles: EpochShuffles, world_size: int, queue: ReadQueue) -> None:
        self._recipe, self._shuffles, self._world_size, self._queue = recipe, shuffles, world_size, queue
        self._memories, self._sources = memories_of(recipe), len(recipe.sources)

    def lanes_of(self, index: int, early: EarlyDecoder, context: ReadContext) -> SourceLanes:
        source, periods = self._recipe.sources[index], self._shuffles.periods[index]
        row_set, footprint = source.row_set, source.row_set.footprint(source.columns)
        row_set = row_set.prepared(source.columns, context, self._recipe.threads)
        schema, read = early.held_schema, partial(early.read, row_set, context=context)
        row_bytes, rows = max(1, footprint.row_bytes), row_set.rows
        small_bytes = min(in_memory.MAX_BYTES, _IN_MEMORY_BYTES // self._sources)
        is_small = bool(self._recipe.mix) and not source.balanced and rows * row_bytes <= small_bytes
        latest = periods[-1].shuffle if periods else None
        window_rows = 0 if latest is None or isinstance(latest, UniformShuffle) else latest.window_rows
        packs = pays_to_pack(schema, row_bytes, min(window_rows, rows))
        spec = ReadSpec(
            in_memory.InMemorySource(row_set, read).read if is_small else read,
            row_set,
            schema,
            row_bytes,
            row_set.overlap_bytes(source.columns),
            footprint.reader_bytes,
            seek_rows=(lambda _: 0) if is_small or not rows else partial(row_set.seek_rows, source.columns),
            is_remote=any(file.remote for file in row_set.reader.files),
            packer=Packer() if packs else None,
            queue=self._queue,
        )
        # Windows in stored order are small, and it takes many to give all threads a read.
        ahead = 1 if periods else max(1, min(32, 8 * self._queue.pool.threads) // self._sources)
        ahead = max(1, ahead * _SEQUENTIAL_WINDOW_BYTES // _sequential_window_bytes(spec))
        memory, window_bytes = self._memories[index], min(window_rows, rows) * (row_bytes + BOOKKEEPING_BYTES)
        if isinstance(latest, UniformShuffle):
            ahead, window_bytes = uniform.windows_ahead(spec, memory, self._sources), uniform.window_bytes(spec, memory)
        return SourceLanes(
            partial(self._open_lane, index, spec, partial(early.read, context=context)),
            ahead,
            rotation=rows if self._recipe.mix else 0,
            fits_only_two=3 * window_bytes > memory + _SLACK_BYTES // self._sources,
        )

    def _open_lane(
        self, index: int, spec: ReadSpec, read: Callable[[RowSet, Ranges], Chunks], epoch: int, lanes: int, number: int
    ) -> LaneReader:
        shuffle = self._shuffles.shuffle_in(index, epoch)
        if (row_set := spec.row_set.in_epoch(shuffle.seed if shuffle else 0, epoch)) is not spec.row_set:
            spec = replace(spec, row_set=row_set, read=partial(read, row_set))
        held = -(-lanes // self._world_size)
        readers = held * self._sources
        if shuffle is None:
            window_bytes = min(_sequential_window_bytes(spec), _SEQUENTIAL_BYTES // 2 // readers)
            window_rows = max(1, window_bytes // (spec.row_bytes + BOOKKEEPING_BYTES))
            seeks_cheaply = spec.seek_rows(1) * spec.row_bytes <= _CHEAP_SEEK_BYTES
            too_many = readers > _MAX_OPEN_READS or (seeks_cheaply and readers * spec.reader_bytes > _SEQUENTIAL_BYTES)
            return SequentialLaneReader(epoch, StoredLane(row_set.rows, number, lanes, window_rows), spec, not too_many)
        if isinstance(shuffle, UniformShuffle):
            size = uniform.window_bytes(spec, self._memories[index]) // held
            return uniform.UniformLaneReader(epoch, shuffle, number, lanes, spec, size)
        lane: ShuffledLane
        if isinstance(shuffle, Order1Shuffle):
            lane = shuffle.lane(*self._recipe.sources[index].selection.order1_ranges, epoch, number, lanes)
        else:
            lane = shuffle.lane(row_set.rows, epoch, number, lanes)
        memory, excess = self._memories[index], max(0, spec.reader_bytes - _MIN_READS_BYTES) * 5 // 4
        if not self._recipe.sources[index].memory:  # Huge pages take from the windows, whose rows then wait on disk.
            memory = max(memory // 4, memory - excess) // held
        two_windows = 2 * lane.rows // max(1, lane.windows) * (spec.row_bytes + BOOKKEEPING_BYTES)
        blocks = lane.rows // max(1, lane.windows * lane.block_rows)
        two_windows += 2 * blocks * spec.overlap_bytes
        slack = _SLACK_BYTES // readers
        # The size of a row is an estimate, so a window may be a little larger than its half.
        budget = LaneBudget(
            memory * 9 // 16 + slack, max(0, memory - two_windows) + slack, partial(self._scratch, readers)
        )
        return ShuffledLaneReader(epoch, lane, spec, budget)

    def _scratch(self, readers: int) -> int:
        return self._queue.scratch.room(min(self._world_size, _USUAL_RANKS_ON_A_MACHINE)) // readers


def _sequential_window_bytes(spec: ReadSpec) -> int:
    return max(_SEQUENTIAL_WINDOW_BYTES * width_factor(len(spec.schema)), OVERLAPS_IN_A_PART * spec.overlap_bytes)
