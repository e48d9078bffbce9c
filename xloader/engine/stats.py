"""What a loader has handed over so far."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from xloader._native.rows import count_files
from xloader.engine.stages.gather import DAMAGED
from xloader.storage import File
from xloader.utils.properties import cached_property


class Stats(TypedDict):
    """The dict that `Loader.stats` returns.

    Attributes:
        batches: The batches handed over.
        rows: Their rows before any map, without padding and stand-ins.
        rows_per_file: The same rows by file, with 0 for a file that gave none.
        bytes_read: The bytes read from storage, including those read ahead. Of requests made for the next pass, it
            counts what was decoded.
        bad_rows: The rows lost under `max_errors`.
        wait_seconds: The time that loops waited for a batch.
        elapsed_seconds: The whole time of those loops.
    """

    batches: int
    rows: int
    rows_per_file: dict[str, int]
    bytes_read: int
    bad_rows: int
    wait_seconds: float
    elapsed_seconds: float


class StatsCounter:
    """Counts batches and rows. A bundle's rows are counted by file once the next has begun, or someone asks."""

    def __init__(self, sources: Sequence[File]) -> None:
        self._sources = sources
        self._counts = np.zeros(len(sources) - DAMAGED, np.int64)
        self._files: NDArray[np.int32] = np.empty(0, np.int32)
        self._handed = 0
        self.batches = 0
        self.wait_seconds = 0.0
        self.elapsed_seconds = 0.0

    @cached_property
    def _urls(self) -> list[str]:
        return [file.url for file in self._sources]

    def hand_over(self, files: NDArray[np.int32], rows: int, batches: int) -> None:
        """The first `rows` of a bundle's `files` are now the user's."""
        if files is not self._files:
            count_files(self._files[: self._handed], DAMAGED, self._counts)
            self._files = files
        self._handed = rows
        self.batches += batches

    def report(self, bytes_read: int) -> Stats:
        count_files(self._files[: self._handed], DAMAGED, counts := self._counts.copy())
        damaged, _padding, *by_file = counts.tolist()
        rows_per_file = dict.fromkeys(self._urls, 0)
        for url, rows in zip(self._urls, by_file, strict=True):
            rows_per_file[url] += rows
        return Stats(
            batches=self.batches,
            rows=sum(by_file),
            rows_per_file=rows_per_file,
            bytes_read=bytes_read,
            bad_rows=damaged,
            wait_seconds=self.wait_seconds,
            elapsed_seconds=self.elapsed_seconds,
        )
