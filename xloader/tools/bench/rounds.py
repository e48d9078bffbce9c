"""Measures contenders in turn, round after round, which spreads a busy machine's noise over all of them."""

import statistics
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from xloader.tools.bench.process import ProcessError

Key = TypeVar("Key", bound=Hashable)
Figures = dict[str, float]


@dataclass
class ContenderRuns:
    """One contender's figures, with the best of its settings. A `failure` ends its rounds."""

    setting: str
    rounds: list[Figures]
    tried: dict[str, Figures]  # The better of the tries of each setting that worked.
    failure: str | None = None

    def median(self, name: str) -> float:
        return statistics.median(figures[name] for figures in self.rounds)

    def ratios(self, other: "ContenderRuns", name: str) -> list[float]:
        """This contender's figure over the other's, in each round that both ran."""
        return [ours[name] / theirs[name] for ours, theirs in zip(self.rounds, other.rounds, strict=False)]


def run_rounds(
    settings: Mapping[Key, Sequence[str]],
    run: Callable[[Key, str], Figures],
    rounds: int,
    *,
    best_by: str,
    go_on: Callable[[dict[Key, ContenderRuns]], Iterable[Key]] = list,
) -> dict[Key, ContenderRuns]:
    """Two rounds try each of a contender's `settings`, and the others repeat that which had the highest `best_by`.

    `run` measures one contender with one setting, or raises `ProcessError`. `go_on` gets the first round's runs, and
    names the contenders of the other rounds.
    """
    results = {key: _first_round(key, own, run, best_by) for key, own in settings.items()}
    remaining = {key: results[key] for key in go_on(results)}
    for number in range(1, rounds):
        for key, runs in remaining.items():
            if runs.failure is None:
                try:
                    runs.rounds.append(run(key, runs.setting))
                    if number == 1:
                        _try_others_again(key, runs, run, best_by)
                except ProcessError as error:
                    runs.failure = str(error)
    return results


def _try_others_again(key: Key, runs: ContenderRuns, run: Callable[[Key, str], Figures], best_by: str) -> None:
    """One slow moment of the machine must not leave a contender with a poor setting."""

    def rate(figures: Figures) -> float:
        return figures.get(best_by, 0)

    runs.tried[runs.setting] = max(runs.rounds, key=rate)
    for setting in [other for other in runs.tried if other != runs.setting]:
        with suppress(ProcessError):
            both = [runs.tried[setting], run(key, setting)]
            runs.tried[setting] = max(both, key=rate)
            if rate(runs.tried[setting]) > rate(runs.tried[runs.setting]):
                runs.setting, runs.rounds = setting, both


def _first_round(key: Key, settings: Sequence[str], run: Callable[[Key, str], Figures], best_by: str) -> ContenderRuns:
    tried, failures = {}, []
    for setting in settings:
        try:
            tried[setting] = run(key, setting)
        except ProcessError as error:
            failures.append(str(error))
    if not tried:
        return ContenderRuns(settings[0], [], {}, failures[0])
    best = max(tried, key=lambda setting: tried[setting].get(best_by, 0))
    return ContenderRuns(best, [tried[best]], tried)
