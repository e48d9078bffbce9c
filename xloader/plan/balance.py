"""Which rows an epoch of `balance` holds. Saved states depend on it, as they do on the shuffle.

The rows that the shuffle then mixes are numbered in two sections:

1. The *firsts*: in stored order, each row that is in the epoch. The rows of a common class take turns.
2. The *repeats*: rounds, each with its share of every rare class, whose rows go round and round.

So the copies of a row lie evenly over the numbers, and any shuffle spreads them over its windows and lanes.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from xloader._native.rows import permutation
from xloader.plan.keys import key_for, row_keys
from xloader.plan.order import scaled
from xloader.utils.ranges import bounds_of

_MAX_ROUNDS, _MAX_RUNS = 4096, 1 << 20
# A class that is short by no more than this part of its rows has its few second copies among the firsts. Repeats would
# cost a second read, or a copy, of data that is nearly balanced already.
_NEARLY_ENOUGH = 8


def quotas_for(weights: Sequence[float], rows: int) -> NDArray[np.int64]:
    """Whole numbers that add up to `rows`, by the largest remainders."""
    total = sum(map(Fraction, weights)) or 1
    exact = [Fraction(weight) * rows / total for weight in weights]
    quotas = np.array(list(map(math.floor, exact)), np.int64)
    by_remainder = sorted(range(len(exact)), key=lambda each: -(exact[each] % 1))
    quotas[by_remainder[: rows - quotas.sum()]] += 1
    return quotas


class Quotas:
    """How classes of so many `rows` fill their `quotas`: with `firsts` and `repeats`."""

    def __init__(self, rows: NDArray[np.int64], quotas: NDArray[np.int64]) -> None:
        self.rows = rows
        self.firsts = np.where(quotas <= rows + rows // _NEARLY_ENOUGH, quotas, rows)
        self.repeats = quotas - self.firsts
        self._rare = np.flatnonzero(self.repeats)
        self.rounds = min(_MAX_ROUNDS, _MAX_RUNS // max(1, len(self._rare)), max(1, int(self.repeats.max())))
        self._earlier = np.arange(self.rounds + 1)[:, None] * self.repeats[self._rare] // self.rounds
        self._run_bounds = bounds_of(np.diff(self._earlier, axis=0).ravel())

    def repeats_at(self, places: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The class of some repeats, and how many of that class come before each."""
        runs = self._run_bounds.searchsorted(places, "right") - 1
        return self._rare[runs % len(self._rare)], self._earlier.ravel()[runs] + places - self._run_bounds[runs]


class EpochDraw:
    """One epoch's rows. A row's *rank* counts the earlier rows of its class."""

    def __init__(self, quotas: Quotas, seed: int, epoch: int) -> None:
        self._quotas, self._key = quotas, key_for("balance", seed)
        self._rows = np.maximum(quotas.rows, 1)
        starts = row_keys(self._key, np.arange(len(self._rows))) % self._rows.astype(np.uint64)
        self._turns = (starts.astype(np.int64) + epoch % (1 << 62)) % self._rows
        self._first_ranks = (self._turns.astype(object) * quotas.repeats % self._rows).astype(np.int64)

    def firsts_before(self, ranks: NDArray[np.int64], classes: NDArray[np.integer] | slice) -> NDArray[np.int64]:
        """How many firsts the lower ranks of each class give. The pattern moves on by one rank in each epoch."""
        turns, firsts, rows = self._turns[classes], self._quotas.firsts[classes], self._rows[classes]
        return scaled(ranks + turns, firsts, rows) - scaled(turns, firsts, rows)

    def firsts_in(self, cell: int, classes: NDArray[np.integer], before: NDArray[np.int64]) -> NDArray[np.int64]:
        """The firsts of a cell, whose rows have `classes`, and which so many rows of each class come `before`.

        Its rows are ranked at random, so that their turns do not follow a period in the data.
        """
        mixed = permutation(len(classes), key_for("turns", self._key, cell))
        by_class = mixed[np.argsort(classes[mixed], kind="stable")]
        classes = classes[by_class].astype(np.int64)
        ranks = (
            np.arange(len(classes)) + (before - bounds_of(np.bincount(classes, minlength=len(before)))[:-1])[classes]
        )
        copies = np.empty(len(classes), np.int64)
        copies[by_class] = self.firsts_before(ranks + 1, classes) - self.firsts_before(ranks, classes)
        return np.repeat(np.arange(len(classes)), copies)

    def repeats_at(self, places: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The class and the rank of some repeats. Each epoch goes on where the last one stopped."""
        classes, earlier = self._quotas.repeats_at(places)
        return classes, (self._first_ranks[classes] + earlier) % self._rows[classes]
