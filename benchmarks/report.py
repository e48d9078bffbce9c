"""Prints saved results as Markdown tables: python -m benchmarks.report RESULTS.json..."""

import argparse
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from benchmarks.figures import Figure, markdown, number, short

Figures = Sequence[Figure]


def _grid(corner: str, figures: Iterable[Figure], cell: Callable[[Figure], str], *, cases_down: bool = False) -> str:
    cells = {}
    for figure in figures:
        place = (f"`{figure.case}`", figure.subject)
        cells[place if cases_down else place[::-1]] = cell(figure)
    if not cells:
        return ""
    rows, columns = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    return markdown([corner, *columns], [[row, *(cells.get((row, each), "") for each in columns)] for row in rows])


def _with_spread(figure: Figure) -> str:
    spread = f" ({short(figure.spread[0])}-{short(figure.spread[1])})" if figure.spread else ""
    return f"{short(figure.value)}{figure.unit if figure.unit in ('x', '%') else ''}{spread}"


def _speed(figures: Figures) -> list[str]:
    """xloader's leads, the peers that they are over, and every rate."""
    leads = [figure for figure in figures if "fastest_peer" in figure.details]
    peers = (Figure(lead.case, lead.details["format"], 0, "", note=lead.details["fastest_peer"]) for lead in leads)
    return [
        _grid("Over the fastest peer", leads, _with_spread, cases_down=True),
        _grid("The fastest peer", peers, lambda peer: peer.note, cases_down=True),
        _grid("Rows per second", (each for each in figures if each.unit == "rows/s"), lambda each: short(each.value)),
        _list([figure for figure in figures if figure.unit == "s"]),
    ]


def _ceilings(figures: Figures) -> list[str]:
    cells = [figure for figure in figures if figure.unit == "cores"]

    def ceiling(figure: Figure) -> str:
        return f"{short(figure.value)} ({'GIL' if figure.details['gil'] > figure.details['consumer'] else 'consumer'})"

    def times(figure: Figure) -> str:
        return " / ".join(number(figure.details[clock] * 1e9) for clock in ("cpu", "gil", "consumer"))

    return [
        _grid("Ceiling in cores", cells, ceiling, cases_down=True),
        _grid(
            "What the framework alone allows",
            (figure for figure in cells if "best" in figure.details),
            lambda figure: short(figure.details["best"]),
            cases_down=True,
        ),
        _grid("ns a row: all / GIL / consumer", cells, times, cases_down=True),
        _list([figure for figure in figures if figure.unit != "cores"]),
    ]


def _training(figures: Figures) -> list[str]:
    return [_grid("Reader", figures, lambda each: f"{_with_spread(each)}, {each.details['waiting']:.0f}% waiting")]


def _gpu(figures: Figures) -> list[str]:
    rates = _grid("Rows per second", (each for each in figures if each.unit != "%"), _with_spread)
    return [rates, *_training([each for each in figures if each.unit == "%"])]


def _list(figures: Figures) -> str:
    rows = [[f"`{each.case}`", each.subject, f"{number(each.value)} {each.unit}".strip()] for each in figures]
    bounds = [each.bound + (": missed" if each.missed else "") for each in figures]
    if any(bounds):
        return markdown(["Case", "Of", "Result", "Bound"], [[*row, b] for row, b in zip(rows, bounds, strict=True)])
    return markdown(["Case", "Of", "Result"], rows) if rows else ""


LAYOUTS = {"main": _speed, "cases": _speed, "ceilings": _ceilings, "training": _training, "gpu": _gpu}


def tables(suite: str, figures: Figures) -> str:
    return "\n\n".join(filter(None, LAYOUTS[suite](figures) if suite in LAYOUTS else [_list(figures)]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, help="written by python -m benchmarks --json")
    for path in parser.parse_args().results:
        for suite, saved in json.loads(path.read_text())["suites"].items():
            print(f"## {suite}\n\n{tables(suite, [Figure(**figure) for figure in saved])}\n")
