"""Makes the feeds of one pass, and divides memory, scratch space and open files among their lanes."""

from functools import partial

import pyarrow as pa

from xloader._native.rows import Packer
from xloader.context import ReadContext
from xloader.engine import memo
from xloader.engine.cursors import ForwardReader
from xloader.engine.feed import Feed
from xloader.engine.lanes import LaneReader
from xloader.engine.reading import Budget, Reading, Reads, pays_to_pack
from xloader.engine.scratch import Scratch
from xloader.engine.shuffles import memories_of
from xloader.engine.sweeps import SweepingReader
from xloader.plan.mixings import Mixings
from xloader.plan.order import ShuffledLane, StoredLane
from xloader.plan.order1 import BlockShuffle
from xloader.plan.shuffle import BOOKKEEPING_BYTES
from xloader.recipe import Recipe
from xloader.workers import Workers

# These are for a rank, over all its sources and lanes.
_LEAST_READS_BYTES, _DEFAULT_READS_BYTES = 64 << 20, 192 << 20
_SLACK_BYTES = 16 << 20  # Beyond `memory`, so that small data never needs the disk.
_MEMO_BYTES = 64 << 20
_FORWARD_BYTES = 256 << 20
_MOST_OPEN_CURSORS = 128

_FORWARD_WINDOW_BYTES = 4 << 20
_CHEAP_SEEK_BYTES = 16 << 20
_USUAL_RANKS_ON_A_MACHINE = 8


class Supply:
    def __init__(self, recipe: Recipe, mixings: Mixings, world_size: int, workers: Workers, scratch: Scratch) -> None:
        self._recipe, self._mixings, self._world_size = recipe, mixings, world_size
        self._memories, self._sources = memories_of(recipe), len(recipe.inputs)
        chosen = max(source.memory or _DEFAULT_READS_BYTES for source in recipe.inputs)
        self._reads = Reads(workers, scratch, max(chosen, _LEAST_READS_BYTES))

    def feed(self, index: int, schema: pa.Schema, context: ReadContext, threads: int) -> Feed:
        source, eras = self._recipe.inputs[index], self._mixings.eras[index]
        selection, footprint = source.selection, source.selection.footprint(source.columns)
        row_bytes, rows = max(1, footprint.row_bytes), selection.rows
        is_small = bool(self._recipe.mix) and rows * row_bytes <= min(memo.MOST_BYTES, _MEMO_BYTES // self._sources)
        packs = bool(eras) and pays_to_pack(schema, row_bytes, min(eras[-1].shuffle.window_rows, rows))
        reading = Reading(
            memo.Memo(selection, schema, context).read
            if is_small
            else partial(selection.read, schema=schema, context=context),
            selection,
            schema,
            row_bytes,
            footprint.reader_bytes,
            seek_rows=(lambda _: 0) if is_small or not rows else partial(selection.seek_rows, source.columns),
            is_remote=any(file.remote for file in selection.source.files),
            packer=Packer() if packs else None,
            reads=self._reads,
        )
        # Windows in stored order are small, and it takes many to give all threads a read.
        ahead = 1 if eras else max(1, min(32, 8 * threads) // self._sources)
        return Feed(partial(self._open_lane, index, reading), ahead, rotation=rows if self._recipe.mix else 0)

    def close(self) -> None:
        self._reads.close()

    def _open_lane(self, index: int, reading: Reading, epoch: int, lanes: int, number: int) -> LaneReader:
        shuffle, selection = self._mixings.shuffle_in(index, epoch), reading.selection
        held = -(-lanes // self._world_size)
        readers = held * self._sources
        if shuffle is None:
            window_bytes = min(_FORWARD_WINDOW_BYTES, _FORWARD_BYTES // 2 // readers)
            window_rows = max(1, window_bytes // (reading.row_bytes + BOOKKEEPING_BYTES))
            seeks_cheaply = reading.seek_rows(1) * reading.row_bytes <= _CHEAP_SEEK_BYTES
            too_many = readers > _MOST_OPEN_CURSORS or (
                seeks_cheaply and readers * reading.reader_bytes > _FORWARD_BYTES
            )
            return ForwardReader(epoch, StoredLane(selection.rows, number, lanes, window_rows), reading, not too_many)
        lane: ShuffledLane
        if isinstance(shuffle, BlockShuffle):
            lane = shuffle.lane(selection.extents, epoch, number, lanes)
        else:
            lane = shuffle.lane(selection.rows, epoch, number, lanes)
        memory, excess = self._memories[index], max(0, reading.reader_bytes - _LEAST_READS_BYTES) * 5 // 4
        if not self._recipe.inputs[index].memory:  # Huge pages take from the windows, whose rows then wait on disk.
            memory = max(memory // 4, memory - excess) // held
        two_windows = 2 * lane.rows // max(1, lane.windows) * (reading.row_bytes + BOOKKEEPING_BYTES)
        slack = _SLACK_BYTES // readers
        # The size of a row is an estimate, so a window may be a little larger than its half.
        budget = Budget(memory * 9 // 16 + slack, max(0, memory - two_windows) + slack, partial(self._scratch, readers))
        return SweepingReader(epoch, lane, reading, budget)

    def _scratch(self, readers: int) -> int:
        return self._reads.scratch.room(min(self._world_size, _USUAL_RANKS_ON_A_MACHINE)) // readers
