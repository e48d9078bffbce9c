"""Counts what a shuffled epoch reads, as a multiple of a fair share of the files: python -m benchmarks.reads DATA"""

import argparse
import operator
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

from benchmarks import environments, sorted_data, syscalls
from benchmarks.figures import markdown
from benchmarks.server import Server, serving
from xloader import tools
from xloader.tools.bench.process import ProcessError

LOCAL = {
    "one-group": "Parquet, one row group",
    "parquet": "Parquet, 16 files",
    "many-files": "Parquet, 256 files",
    "tfrecord": "TFRecord, 16 files",
    "gzip": "TFRecord, one gzip file",
}
REMOTE = {
    "page-index": "Parquet, 16 files with a page index",
    "parquet": "Parquet, 16 files without one",
    "tfrecord": "TFRecord, 16 files with an index",
}
LOCAL_RANKS, REMOTE_RANKS = (1, 8, 64), (1, 8)

Shard = tuple[int, int] | None  # a rank and the world size, or nothing, to open without reading


@dataclass(frozen=True)
class ReadCounter:
    """Counts the reads of one layout's files. Each process starts with an empty cache, as on a new machine."""

    folder: Path
    rows: int
    memory: str | None

    @property
    def files(self) -> list[Path]:
        return sorted(self.folder.iterdir())

    @property
    def size(self) -> int:
        return sum(file.stat().st_size for file in self.files)

    def count_local(self, shard: Shard) -> Counter[str]:
        with self._temporary() as scratch, self._temporary() as logs:
            self._run(list(map(str, self.files)), shard, scratch, syscalls.tracer(logs))
            # The index lies beside the data's folder.
            return syscalls.count(logs, {"data": self.folder.parent, "scratch": scratch})

    def count_remote(self, server: Server, shard: Shard) -> Counter[str]:
        server.sent.value = server.requests.value = 0
        with self._temporary() as scratch:
            self._run(server.urls("http", self.folder.parent.name, self.folder.name), shard, scratch)
        return Counter(bytes=server.sent.value, requests=server.requests.value)

    @contextmanager
    def _temporary(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.folder.parents[1]) as folder:
            yield Path(folder)

    def _run(self, paths: list[str], shard: Shard, scratch: Path, tracer: Sequence[str] = ()) -> None:
        arguments = {"paths": paths, "shuffle": {"memory": self.memory} if self.memory else {}, "shard": shard}
        variables = {"TMPDIR": str(scratch), "XLOADER_CACHE": str(scratch / "cache")}
        try:
            rows = environments.call("probes.epoch:read", arguments, variables, wrapper=tracer)
        except ProcessError as error:
            sys.exit(environments.describe_failure(f"Reading {self.folder} failed", error))
        if shard and abs(rows - self.rows / shard[1]) >= 1:
            sys.exit(f"Rank {shard[0]} of {shard[1]} got {rows:,} of the {self.rows:,} rows in {self.folder}.")


@contextmanager
def indexed(folder: Path) -> Iterator[None]:
    """Stores an index for TFRecord files, and removes it again, so that no run meets one from other code."""
    tools.index(folder)
    try:
        yield
    finally:
        folder.with_name(f".{folder.name}.xloader_index").unlink(missing_ok=True)


def local_rows(title: str, counter: ReadCounter, world_sizes: Sequence[int]) -> Iterator[list[str]]:
    opening = counter.count_local(None)
    for ranks in world_sizes:
        epochs = [counter.count_local((rank, ranks)) - opening for rank in {0, ranks // 2, ranks - 1}]
        worst = reduce(operator.or_, epochs)  # each count's maximum
        sizes = worst["data read bytes"], worst["scratch write bytes"], worst["scratch read bytes"]
        shares = [f"{size * ranks / counter.size:.2f}" for size in sizes]
        yield [title, str(ranks), *shares, f"{worst['data read calls']:,}", f"{opening['data read bytes'] / 1e6:,.2f}"]


def remote_rows(title: str, counter: ReadCounter, world_sizes: Sequence[int], server: Server) -> Iterator[list[str]]:
    opening = counter.count_remote(server, None)
    for ranks in world_sizes:
        epoch = sum((counter.count_remote(server, (rank, ranks)) - opening for rank in range(ranks)), Counter[str]())
        fetched = [f"{epoch['bytes'] / counter.size:.2f}", f"{epoch['requests']:,}"]
        yield [title, str(ranks), *fetched, f"{opening['bytes'] / 1e6:,.2f}", f"{opening['requests']:,}"]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.reads", description=__doc__)
    parser.add_argument("data", type=Path, help="holds the files, and scratch space")
    parser.add_argument("--local", nargs="*", choices=LOCAL, default=list(LOCAL), help="only these layouts")
    parser.add_argument("--remote", nargs="*", choices=REMOTE, default=list(REMOTE), help="only these layouts")
    parser.add_argument("--ranks", nargs="+", type=int, help=f"in place of {LOCAL_RANKS} and {REMOTE_RANKS}")
    parser.add_argument("--memory", help="for shuffle(), in place of its default")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of rows")
    options = parser.parse_args(arguments)
    data, rows = options.data.resolve(), sorted_data.row_count(options.scale)
    if rows < 256:
        parser.error("--scale must leave at least 256 rows")
    if options.ranks and min(options.ranks) < 1:
        parser.error("--ranks must be above 0")
    if options.local and not shutil.which("strace"):
        parser.error("local reads are counted by strace: install it, or leave them out with a bare --local")

    def counters(layouts: list[str]) -> Iterator[tuple[str, ReadCounter]]:
        for layout in layouts:
            folder = sorted_data.ensure(data, layout, options.scale)
            print(f"Reading {folder}", file=sys.stderr, flush=True)
            with indexed(folder):
                yield layout, ReadCounter(folder, rows, options.memory)

    setting = f"memory={options.memory!r}" if options.memory else "the default memory"
    print(f"The first shuffled epoch over {rows:,} rows of 1 KiB, with {setting}.")
    if options.local:
        ranks = options.ranks or LOCAL_RANKS
        table = [row for name, counter in counters(options.local) for row in local_rows(LOCAL[name], counter, ranks)]
        print("\nLocal files: the worst of the first, middle and last rank, as a multiple of a rank's share.\n")
        head = ["Files", "Ranks", "Read", "Scratch written", "Scratch read", "Read calls", "Open, MB"]
        print(markdown(head, table), flush=True)
    if options.remote:
        ranks = options.ranks or REMOTE_RANKS
        with serving(sorted_data.root(data, options.scale).parent) as server:
            table = [
                row
                for name, counter in counters(options.remote)
                for row in remote_rows(REMOTE[name], counter, ranks, server)
            ]
        print("\nOver HTTP: all ranks together, as a multiple of the stored bytes. The open is one rank's.\n")
        print(markdown(["Files", "Ranks", "Fetched", "Requests", "Open, MB", "Open, requests"], table))


if __name__ == "__main__":
    main()
