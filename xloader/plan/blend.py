"""Which source each row of a mix comes from."""

import heapq
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xloader.plan.keys import key_for, row_keys
from xloader.plan.order import lane_rows
from xloader.plan.order1 import Cycle
from xloader.plan.steps import Span

# A mix has one endless epoch, but `set_epoch` can name another: its sources then start this many epochs further on.
SOURCE_EPOCHS = 1 << 40

_WHOLE = 1 << 32
_DRAWS = 1 << 30
# What a fork adds to its draws, and to its rounding, from one lane to the next. The multiples of a prime's square root
# spread evenly, and apart from those of another prime, so each depth of the tree has primes of its own.
_LANE_STEPS = [
    tuple(math.isqrt(prime * _DRAWS**2) for prime in primes)
    for primes in ((2, 5), (3, 7), (13, 11), (29, 19), (41, 23), (53, 31), (71, 43), (89, 59))
]

# A source, the rows that it gave the lane before a span, and its places in the span, which may be none.
Taken = tuple[int, int, NDArray[np.int64]]


def integer_shares(weights: Sequence[float]) -> tuple[int, ...]:
    """Weights as parts of 2**32, so that the schedule needs no floats. Only a weight of 0 gets no part."""
    total = sum(map(Fraction, weights))
    return tuple(max(1, round(Fraction(weight) / total * _WHOLE)) if weight else 0 for weight in weights)


class _Peers(NamedTuple):
    """Sources of one weight. Each comes once in a round, in a random order that each lane enters at another place."""

    sources: list[int]
    key: int

    def split(self, lane: int, lanes: int, before: int, places: NDArray[np.int64]) -> Iterator[Taken]:
        width = len(self.sources)
        first, lead = divmod(before, width)
        rounds = np.arange(first, first + (lead + len(places)) // width + 1)
        draws = row_keys(self.key, rounds[:, None] * width + np.arange(width))
        turns = (np.argsort(draws, kind="stable") + lane * width // lanes) % width
        turns = (turns + (rounds[:, None] - first) * width - lead).T
        starts, stops = (turns < 0).sum(1).tolist(), (turns < len(places)).sum(1).tolist()
        for source, own, start, stop in zip(self.sources, turns, starts, stops, strict=True):
            yield source, first + start, places[own[start:stop]]


class _Fork(NamedTuple):
    """Cuts its rows into rounds, and sends one row of each to the lighter side, at random."""

    light: "_Fork | _Peers"
    heavy: "_Fork | _Peers"
    light_share: int
    share: int
    key: int

    def split(self, lane: int, depth: int, before: int, count: int) -> tuple[int, NDArray[np.bool_]]:
        """How many of the first `before` rows went to the lighter side, and which of the next `count` do."""
        light, share = self.light_share, self.share
        turn, offset = ((self.key + lane * step) % _DRAWS for step in _LANE_STEPS[depth % len(_LANE_STEPS)])
        rounding = offset * light // _DRAWS  # Rounds are whole rows, so each lane rounds their edges at another point.
        first = ((before + 1) * light - 1 - rounding) // share
        origin, carry = divmod(first * share + rounding, light)
        rounds = np.arange(count * light // share + 3, dtype=np.int64)
        edges = (carry + rounds * share) // light + (origin - before)
        draws = ((row_keys(self.key, rounds[:-1] + first) >> np.uint64(34)).astype(np.int64) + turn) % _DRAWS
        chosen = edges[:-1] + draws * (edges[1:] - edges[:-1]) // _DRAWS
        is_light = np.zeros(count, np.bool_)
        is_light[chosen[(chosen >= 0) & (chosen < count)]] = True
        return first + int(chosen[0] < 0), is_light


class Blend:
    """A tree, each of whose nodes is off by less than a row in any prefix of a lane.

    Heavy sources sit near the root, so the errors stay near one row. The lanes' choices are evenly spread, so their
    errors cancel and do not add up. The first `cycled` rows of each lane follow order 1.
    """

    def __init__(self, shares: Sequence[int], seed: int, lanes: int, cycled: int = 0) -> None:
        self._lanes, self._cycle, self._cycled = lanes, Cycle(shares, seed), cycled
        peers: dict[int, list[int]] = {}
        for source, share in enumerate(shares):
            peers.setdefault(share, []).append(source)
        nodes: list[tuple[int, int, _Fork | _Peers]] = [
            (share * len(sources), sources[0], _Peers(sources, key_for("peers", seed, sources[0])))
            for share, sources in peers.items()
            if share
        ]
        heapq.heapify(nodes)
        for number in range(len(shares), len(shares) + len(nodes) - 1):
            (least, _, light), (more, _, heavy) = heapq.heappop(nodes), heapq.heappop(nodes)
            fork = _Fork(light, heavy, least, least + more, key_for("rounds", seed, number))
            heapq.heappush(nodes, (least + more, number, fork))
        self._root = nodes[0][2]

    def split(self, span: Span) -> Iterator[Taken]:
        """What `span` takes of each source that has a share."""
        lane, start, stop = span
        if not self._cycled:
            return self._drawn(span)
        cycled = self._cycle.split(Span(lane, min(start, self._cycled), min(stop, self._cycled)))
        if stop <= self._cycled:
            return cycled
        earlier = {source: (before, places) for source, before, places in cycled}
        lead = max(0, self._cycled - start)
        return (
            (source, earlier[source][0] + before, np.append(earlier[source][1], places + lead))
            for source, before, places in self._drawn(Span(lane, start + lead - self._cycled, stop - self._cycled))
        )

    def _drawn(self, span: Span) -> Iterator[Taken]:
        pending = [(self._root, 0, span.start, np.arange(span.stop - span.start, dtype=np.int64))]
        while pending:
            node, depth, before, places = pending.pop()
            if isinstance(node, _Fork):
                went_light, is_light = node.split(span.lane, depth, before, len(places))
                pending.append((node.light, depth + 1, went_light, places[is_light]))
                pending.append((node.heavy, depth + 1, before - went_light, places[~is_light]))
            elif len(node.sources) == 1:
                yield node.sources[0], before, places
            else:
                yield from node.split(span.lane, self._lanes, before, places)


def source_spans(span: Span, lanes: int, rows: int) -> Iterator[tuple[int, Span]]:
    """Finds rows of a mix's lane in a source that repeats: the source's epoch, and a span of one of its lanes.

    The source's positions run on from epoch to epoch, so its lanes rotate unless they divide its rows evenly.
    """
    start = span.start
    while start < span.stop:
        epoch, position = divmod(start * lanes + span.lane, rows)
        first, lane = divmod(position, lanes)
        count = min(span.stop - start, lane_rows(rows, lane, lanes) - first)
        yield epoch, Span(lane, first, first + count)
        start += count
