"""Which part of a `random_split` a row goes to. Users' validation sets depend on every bit of it, in every release."""

import math
from collections.abc import Sequence
from fractions import Fraction
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from xloader._native.rows import permutation
from xloader.plan.keys import key_for
from xloader.plan.order import scaled

_MIN_CELL_ROWS, _MAX_CELLS = 4096, 1 << 18
_HASH_BITS = 32


def part_sizes(fractions: Sequence[float], rows: int) -> list[int]:
    """Rounded down, and the rest dealt out from the first part on, as torch does. A fraction of 0 gets no row."""
    sizes = [math.floor(rows * fraction) for fraction in fractions]
    sharing = [part for part, fraction in enumerate(fractions) if fraction]
    each, extra = divmod(rows - sum(sizes), len(sharing))
    for turn, part in enumerate(sharing):
        sizes[part] += each + (turn < extra)
    return sizes


def parts_of_hashes(fractions: Sequence[float], hashes: NDArray[np.uint64]) -> NDArray[np.int64]:
    *ends, total = accumulate(map(Fraction, fractions))
    limits = np.array([round(end / total * 2**_HASH_BITS) for end in ends], np.uint64)
    return limits.searchsorted(hashes >> np.uint64(64 - _HASH_BITS), "right")


class DealtPart:
    """One of some parts with exact `sizes`.

    The rows are cut into cells at `edges`. Each cell gives every part its share, and a permutation says which rows.
    `bounds` counts this part's rows before each edge.
    """

    def __init__(self, sizes: Sequence[int], part: int, key: int) -> None:
        rows, self._key = sum(sizes), key
        self.edges = np.append(np.arange(0, rows, max(_MIN_CELL_ROWS, rows // _MAX_CELLS)), rows)
        self.bounds, left = np.zeros_like(self.edges), self.edges
        for number, size in enumerate(sizes[: part + 1]):
            left, rest = left - self.bounds, max(1, sum(sizes[number:]))
            self.bounds = scaled(left, size, rest, key_for("rounding", key, number) % rest)
        self._in_earlier_parts = np.diff(self.edges - left)

    def rows_in(self, cell: int) -> NDArray[np.int64]:
        (start, stop), first = self.edges[cell : cell + 2].tolist(), self._in_earlier_parts[cell]
        turns = permutation(stop - start, key_for("cell", self._key, cell))
        return start + np.flatnonzero((turns >= first) & (turns < first + self.bounds[cell + 1] - self.bounds[cell]))
