"""The shuffle: each lane gets a share of every part of the data, and each window a block of every part of its lane."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from xloader._native.rows import permutation
from xloader.plan.keys import key_for, row_keys
from xloader.plan.order import MAX_WINDOW_ROWS, Blocks, ShuffledLane, power_of_two_below
from xloader.utils.ranges import Ranges, bounds_of, counting_up, cut, lengths_of, merged, one_range, ranges_of

DEFAULT_MEMORY = 640 << 20
MAX_PLACES = 1024
BOOKKEEPING_BYTES = 8  # For each row of a window: its place in the permutation, and the file that it came from.

_MIN_SOURCE_PLACES = 32
_MIN_LANE_PLACES = 256
_MIN_OVERLAPPING_PLACES = 8
_RUN_BYTES = 16 << 20
# The default window is divided among this many lanes at most, so that a rank can hold several of them.
_MAX_SHARING_LANES = 32
# Each share of a part costs its lane a seek. So there are few, unless they are as long as several runs.
_MIN_PARTS = 16
_MIN_SHARES = 512
_RUNS_IN_A_SHARE = 8


@dataclass(frozen=True)
class ShuffleSpec:
    """The settings of a shuffle, which a state records.

    A window has about `window_rows` from `places` places, and a stream jumps elsewhere after `run_rows` at most.
    `memory` is what the user asked for, `None` by default. A block of sliding windows takes the room of
    `overlap_rows` more.
    """

    seed: int
    memory: int | None
    window_rows: int
    places: int
    run_rows: int
    overlap_rows: int = 0

    @classmethod
    def fitted(
        cls, seed: int, memory: int | None, held: int, row_bytes: int, places: int = MAX_PLACES, overlap_bytes: int = 0
    ) -> "ShuffleSpec":
        """Two windows share the `held` bytes, since one fills while the other is handed out.

        Each block of rows that overlap takes `overlap_bytes` more. If that counts, they come from fewer places: it may
        take an eighth of the room, or a half to keep the places that good mixing needs.
        """
        each, places = row_bytes + BOOKKEEPING_BYTES, max(places, _MIN_SOURCE_PLACES)
        room, overlap = held // 2 // each, -(-overlap_bytes // each)
        if overlap:
            fitting = max(room // (8 * overlap), min(room // (2 * overlap), _MIN_LANE_PLACES))
            places = min(places, max(fitting, _MIN_OVERLAPPING_PLACES))
        window_rows = max(1, room - places * overlap, room // (1 + overlap))
        run_rows = max(1, _RUN_BYTES // max(1, row_bytes))
        return cls(seed, memory, min(window_rows, MAX_WINDOW_ROWS), places, run_rows, overlap)

    def lane_window_rows(self, lanes: int) -> int:
        return -(-self.window_rows // (min(lanes, _MAX_SHARING_LANES) if self.memory is None else 1))

    def lane_places(self, lanes: int) -> int:
        places = max(min(self.places, _MIN_LANE_PLACES), self.places // lanes)
        if self.overlap_rows:
            return min(places, max(self.lane_window_rows(lanes) // self.overlap_rows, _MIN_OVERLAPPING_PLACES))
        return places

    def lane(self, rows: int, epoch: int, lane: int, lanes: int) -> "SpreadLane":
        shares = self._dealt(rows, key_for("deal", self.seed, epoch), lane, lanes)
        key = key_for("spread", self.seed, epoch, lane)
        return SpreadLane(shares, self.lane_window_rows(lanes), self.lane_places(lanes), self.run_rows, key)

    def _dealt(self, rows: int, key: int, lane: int, lanes: int) -> Ranges:
        """The data is a ring, cut into parts from a random row on. Each part has a share for each lane."""
        each, extra = divmod(rows, lanes)
        shares = one_range(each * lanes + lane, each * lanes + lane + 1)[: int(lane < extra)]
        if each:
            parts = max(each // (_RUNS_IN_A_SHARE * self.run_rows), _MIN_PARTS, _MIN_SHARES // lanes)
            parts = min(parts, self.lane_places(lanes), each) if lanes > 1 else 1
            numbers = np.arange(parts + 1)
            edges = each // parts * numbers + each % parts * numbers // parts
            sizes, turns = np.diff(edges), _below(key, parts, lanes)
            starts = edges[:-1] * lanes + (turns + lane) % lanes * sizes
            shares = np.concatenate([ranges_of(starts, starts + sizes), shares])
        if not len(shares):
            return shares
        wrapped = cut(shares + key % rows, np.array([0, rows, 2 * rows]))
        return merged(wrapped.ranges - rows * wrapped.segment[:, None])


class SpreadLane(ShuffledLane):
    """A shuffled lane of order 2.

    The lane's shares lie end to end, and are cut into equal streams with a block for each window.
    So a window's places are evenly spread. Each stream starts at a random block, or files that are sorted alike would
    move in step, and each epoch would repeat the last. The blocks that are left over go to the first windows.
    """

    def __init__(self, shares: Ranges, window_rows: int, places: int, run_rows: int, key: int) -> None:
        self._shares, self._bounds, self._key = shares, bounds_of(lengths_of(shares)), key
        self.rows = int(self._bounds[-1])
        self.windows = -(-self.rows // window_rows)
        windows = max(1, self.windows)
        self.block_rows = max(1, self.rows // windows // places if windows > 1 else self.rows)
        self.streams, self._extra = divmod(self.rows // self.block_rows, windows)
        # A window too small for all its places makes up for that with streams that jump sooner.
        run_blocks = min(run_rows // self.block_rows, windows) * min(self.streams, places) ** 2 // places**2
        self.run_blocks = power_of_two_below(run_blocks)
        self._runs = windows // self.run_blocks
        self._jump = _spreading_step(self._runs)
        self._phases = _below(key, self.streams, windows)

    def window_start(self, window: int) -> int:
        if window >= self.windows:
            return self.rows
        return self.block_rows * (window * self.streams + min(window, self._extra))

    def blocks(self, first: int, stop: int) -> Blocks:
        return self._blocks(first, np.full(self.streams, stop - first), stop)

    def blocks_due(self, window: int, depth: int, is_first: bool) -> Blocks:
        turns = (window + self._phases) % self.windows
        counts = np.minimum(depth - turns % depth, self.windows - np.maximum(turns, window))
        if not is_first:
            counts[turns % depth > 0] = 0
        left_over_stop = window + depth - window % depth if is_first or window % depth == 0 else window
        return self._blocks(window, counts, min(left_over_stop, self.windows))

    def shuffle(self, window: int) -> NDArray[np.uint32]:
        rows = self.window_start(window + 1) - self.window_start(window)
        return permutation(rows, key_for("window", self._key, window))

    def _blocks(self, first: int, counts: NDArray[np.int64], left_over_stop: int) -> Blocks:
        """`counts` blocks of each stream from window `first` on, and what is left over for the windows up to a stop."""
        streams = np.repeat(np.arange(self.streams), counts)
        windows = counting_up(np.full(self.streams, first), counts)
        turns = (windows + self._phases[streams]) % self.windows
        run, within = np.divmod(turns, self.run_blocks)
        jumped = _product_modulo(run, self._jump, self._runs) * self.run_blocks + within
        blocks = streams * self.windows + np.where(run < self._runs, jumped, turns)
        extra = np.arange(first, min(left_over_stop, self._extra))
        starts = np.concatenate([blocks, self.streams * self.windows + extra]) * self.block_rows
        ranges, windows = ranges_of(starts, starts + self.block_rows), np.concatenate([windows, extra])
        if first < left_over_stop == self.windows and (tail := self.rows % self.block_rows):
            ranges = np.concatenate([ranges, one_range(self.rows - tail, self.rows)])
            windows = np.append(windows, self.windows - 1)
        ranges, origin, share = cut(ranges, self._bounds)
        return Blocks(ranges + (self._shares[share, 0] - self._bounds[share])[:, None], windows[origin])


def _spreading_step(count: int) -> int:
    """A step that visits each of `count` places on a ring once. The golden section keeps any few visits far apart."""
    return next(step for step in itertools.count(count * 381_966 // 1_000_000) if math.gcd(step, count) == 1)


def _below(key: int, count: int, bound: int) -> NDArray[np.int64]:
    return (row_keys(key, np.arange(count)) % np.uint64(bound)).astype(np.int64)


def _product_modulo(numbers: NDArray[np.int64], factor: int, modulus: int) -> NDArray[np.int64]:
    exact = numbers if modulus <= math.isqrt(2**63 - 1) else numbers.astype(object)
    return (exact * factor % modulus).astype(np.int64)
