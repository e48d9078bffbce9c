"""Order 1, in which a state that was saved under it finishes its epoch. Nothing else uses it.

Blocks are permuted, and their sequence is cut into lanes. A lane is cut into streams that are read forward, and each
window takes the same share of every stream.
"""

import heapq
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xloader._native.rows import permutation
from xloader.plan.keys import key_for
from xloader.plan.order import Blocks, ShuffledLane, power_of_two_below, rows_before_lane
from xloader.plan.sharding import LaneRange
from xloader.utils.ranges import Ranges, ascending, bounds_of, counting_up, cut, lengths_of, ranges_of

MAX_STREAMS = 32
_MAX_BLOCKS = 1 << 20
_MIN_BLOCK_ROWS = 16


def cut_blocks(ranges: Ranges, strides: NDArray[np.int64], block_rows: int) -> NDArray[np.int64]:
    """The first row of each block, then the total. `block_rows` is a power of two, and only a least size.

    `ranges` are the selected rows, each counted within its unit. The unit may be cut at multiples of its stride, a
    power of two; if that is 0, nowhere.
    """
    size, rows = np.maximum(block_rows, strides), lengths_of(ranges)
    lead = ranges[:, 0] % size
    counts = np.where(strides > 0, -(-(lead + rows) // size), 1) * (rows > 0)
    origin, nth = np.repeat(np.arange(len(counts)), counts), counting_up(0 * counts, counts)
    starts = bounds_of(rows)[origin] + np.maximum(0, nth * size[origin] - lead[origin])
    return np.append(starts, rows.sum()).astype(np.int64)


@dataclass(frozen=True)
class Order1Shuffle:
    """The settings of a shuffle of order 1."""

    seed: int
    window_rows: int
    streams: int

    def lane(self, ranges: Ranges, strides: NDArray[np.int64], epoch: int, lane: int, lanes: int) -> "Order1Lane":
        rows = int(lengths_of(ranges).sum())
        block_rows = min(self.window_rows, rows // lanes) // MAX_STREAMS
        bounds = cut_blocks(
            ranges, strides, power_of_two_below(max(block_rows, _MIN_BLOCK_ROWS, 2 * rows // _MAX_BLOCKS))
        )
        blocks = permutation(len(bounds) - 1, key_for("blocks", self.seed, epoch))
        places = bounds_of(np.diff(bounds)[blocks])
        start, stop = (rows_before_lane(rows, index, lanes) for index in (lane, lane + 1))
        low, high = np.searchsorted(places, start, "right") - 1, np.searchsorted(places, stop, "left")
        firsts, places = bounds[blocks[low:high]], places[low : high + 1]
        firsts[:1] += start - places[0]
        return Order1Lane(firsts, np.clip(places, start, stop) - start, self, key_for("lane", self.seed, epoch, lane))


class Order1Lane(ShuffledLane):
    """A shuffled lane of order 1. `firsts` has each block's first row, and `places` its place in the lane."""

    def __init__(self, firsts: NDArray[np.int64], places: NDArray[np.int64], shuffle: Order1Shuffle, key: int) -> None:
        self._firsts, self._places, self._key = firsts, places, key
        self.rows = int(places[-1])
        self.windows = -(-self.rows // shuffle.window_rows)
        cuts = sorted({self._nearest_edge(self.rows * i // shuffle.streams) for i in range(shuffle.streams + 1)})
        self._streams = [(start, stop - start) for start, stop in pairwise(cuts)]
        self.block_rows = max(1, self.rows // max(1, self.windows * len(self._streams)))
        self.run_blocks = power_of_two_below(self.windows)

    def window_start(self, window: int) -> int:
        return sum(self._taken(stream, window) for stream in range(len(self._streams)))

    def blocks(self, first: int, stop: int) -> Blocks:
        streams, windows = list(enumerate(self._streams)), range(first, stop + 1)
        edges = np.array([[origin + self._taken(i, window) for i, (origin, _) in streams] for window in windows])
        taken = np.flatnonzero(edges[1:] > edges[:-1])
        ranges, origin, block = cut(ranges_of(edges[:-1].ravel(), edges[1:].ravel())[taken], self._places)
        shifts = self._firsts[block] - self._places[block]
        return Blocks(ranges + shifts[:, None], first + taken[origin] // len(streams))

    def blocks_due(self, window: int, depth: int, is_first: bool) -> Blocks:
        count = depth - window % depth if is_first or window % depth == 0 else 0
        return self.blocks(window, min(window + count, self.windows))

    def shuffle(self, window: int) -> NDArray[np.uint32]:
        order = permutation(
            self.window_start(window + 1) - self.window_start(window), key_for("window", self._key, window)
        )
        # This order counted a window's rows stream by stream.
        lowest_first = ascending(self.blocks(window, window + 1).ranges)
        if lowest_first is None:
            return order
        ranks = np.empty_like(order)
        ranks[lowest_first] = np.arange(len(order), dtype=np.uint32)
        return ranks[order]

    def _taken(self, stream: int, windows: int) -> int:
        phase = stream * self.windows // len(self._streams)
        return (self._streams[stream][1] * windows + phase) // self.windows

    def _nearest_edge(self, row: int) -> int:
        after = bisect_left(self._places, row)
        return min(self._places[max(0, after - 1) : after + 1].tolist(), key=lambda edge: abs(edge - row))


class _CycleNode(NamedTuple):
    number: int
    left: "_CycleNode | int"
    right: "_CycleNode | int"
    left_share: int
    share: int


class Order1Sampler:
    """The sources of a mix: a tree of forks, each of which sends its rows left or right as evenly as it can."""

    def __init__(self, shares: Sequence[int], seed: int) -> None:
        self._seed = seed
        nodes: list[tuple[int, int, _CycleNode | int]] = [(share, i, i) for i, share in enumerate(shares) if share]
        heapq.heapify(nodes)
        for number in range(len(shares), len(shares) + len(nodes) - 1):
            (light, _, left), (heavy, _, right) = heapq.heappop(nodes), heapq.heappop(nodes)
            heapq.heappush(nodes, (light + heavy, number, _CycleNode(number, left, right, light, light + heavy)))
        self._root = nodes[0][2]

    def split(self, lane_range: LaneRange) -> Iterator[tuple[int, int, NDArray[np.int64]]]:
        """As `Blend.split`."""
        pending = [(self._root, lane_range.start, np.arange(lane_range.stop - lane_range.start, dtype=np.int64))]
        while pending:
            node, before, places = pending.pop()
            if isinstance(node, int):
                yield node, before, places
                continue
            phase = node.share // 4 + key_for("fork", self._seed, lane_range.lane, node.number) % (node.share // 2)
            went_left, carry = divmod(before * node.left_share + phase, node.share)
            counts = (carry + np.arange(len(places) + 1, dtype=np.int64) * node.left_share) // node.share
            goes_left = counts[1:] > counts[:-1]
            pending += [(node.left, went_left, places[goes_left]), (node.right, before - went_left, places[~goes_left])]
