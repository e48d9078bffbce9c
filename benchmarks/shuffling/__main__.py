"""Compares shuffles on data that is stored sorted by label: python -m benchmarks.shuffling DATA"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch

from benchmarks import environments, sorted_data
from benchmarks.figures import markdown
from benchmarks.shuffling import picture
from benchmarks.shuffling.readers import BATCH, READERS
from benchmarks.shuffling.scores import Scorer
from xloader.tools.bench.process import ProcessError


def record(name: str, data: Path, scale: float, target: Path, settings: dict[str, int]) -> None:
    """Saves the order of one epoch, from a fresh process in the reader's environment."""
    reader = READERS[name]
    folder = sorted_data.ensure(data, reader.layout, scale)
    python = environments.interpreter(data, reader.environment)
    print(f"Reading with {reader.title}", file=sys.stderr, flush=True)
    target.parent.mkdir(exist_ok=True)
    target.unlink(missing_ok=True)
    arguments = {"name": name, "folder": str(folder), "target": str(target), "settings": settings}
    try:
        environments.call("shuffling.readers:record", arguments, python=python)
    except ProcessError as error:
        sys.exit(environments.describe_failure(f"{reader.title} failed", error))


def report(saved: dict[str, Path], rows: int, svg: Path) -> None:
    scorer = Scorer(rows)
    table, panels = [], []
    for name, path in saved.items():
        reader = READERS[name]
        with np.load(path) as stored:
            order, library = stored["order"], str(stored["library"])
        if not np.array_equal(np.sort(order), np.arange(rows)):
            sys.exit(f"{path} does not hold each of the {rows:,} rows once. Run again with --readers {name}.")
        score = scorer.score(order)
        table.append([reader.title, f"{score.labels:.1f}", f"{score.accuracy:.1%}", library])
        caption = f"{score.labels:.0f} labels in a batch, {score.accuracy:.1%} accuracy"
        panels.append(picture.Panel(reader.title, caption, order, reader.library == "xloader"))
    print(markdown(["Order", f"Labels in a batch of {BATCH}", "Accuracy", "Library"], table))
    title = f"One epoch over {rows:,} rows that are stored sorted by {sorted_data.LABELS} labels. Each dot is a row."
    svg.write_text(picture.draw(title, panels), encoding="utf-8")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.shuffling", description=__doc__)
    parser.add_argument("data", type=Path, help="holds the files, the peers' environments and the saved orders")
    parser.add_argument(
        "--readers",
        nargs="*",
        default=list(READERS),
        metavar="NAME",
        help=f"run only those whose names start so, and reuse the others' saved orders: {', '.join(READERS)}",
    )
    parser.add_argument("--seed", type=int, default=0, help="of every shuffle")
    parser.add_argument("--peer-buffer", type=int, default=10_000, help="rows in each peer's shuffle buffer")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of rows")
    parser.add_argument(
        "--svg", type=Path, default=environments.PROJECT / "docs/shuffling.svg", help="where the picture goes"
    )
    options = parser.parse_args(arguments)
    data, rows = options.data.resolve(), sorted_data.row_count(options.scale)
    if rows < BATCH:
        parser.error(f"--scale must leave at least {BATCH} rows")
    for start in options.readers:
        if not any(name.startswith(start) for name in READERS):
            parser.error(f"no reader's name starts with {start!r}: choose from {', '.join(READERS)}")

    saved = {}
    for name, reader in READERS.items():
        settings = {"seed": options.seed} | ({"buffer": options.peer_buffer} if reader.is_peer else {})
        stem = "-".join([name, *(f"{key}-{value}" for key, value in settings.items())])
        path = sorted_data.root(data, options.scale) / "orders" / f"{stem}.npz"
        if name.startswith(("uniform", *options.readers)):
            record(name, data, options.scale, path, settings)
        if path.exists():
            saved[name] = path
        else:
            print(f"Left out {name}, which has no saved order", file=sys.stderr)
    report(saved, rows, options.svg)


if __name__ == "__main__":
    torch.set_num_threads(1)  # so that the figures do not depend on the number of cores
    main()
