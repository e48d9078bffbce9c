"""A small number for each selected row, such as its part of a split or its class: read once, and kept on disk."""

import hashlib
import io
from abc import ABC, abstractmethod
from collections.abc import Generator
from contextlib import closing
from functools import partial
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from xloader.formats.base import LostRows
from xloader.rows.count_cache import Counts
from xloader.rows.mapped_cache import mapped
from xloader.rows.scanning import unit_starts
from xloader.rows.selection import Selection
from xloader.storage.context import ReadContext

# The order of `balance` depends on these.
MIN_CELL_ROWS, MAX_TABLE_ENTRIES, _MAX_CELLS = 1024, 1 << 22, 1 << 18

# The first of some rows, and their codes.
Coded = Generator[tuple[int, NDArray[np.integer] | LostRows], None, None]


class RowCodes(ABC):
    """The code of each row of a `selection`, which follows from `columns` and `settings`. 0 marks a lost row.

    The rows are cut into cells at `edges`, and `before` has a line for each edge: the rows before it with each code.
    """

    dtype: np.dtype[Any] = np.dtype(np.uint8)
    codes: NDArray[np.integer]
    edges: NDArray[np.int64]
    before: NDArray[np.int64]
    digest: str
    notes: Counts

    def __init__(self, selection: Selection, columns: tuple[str, ...], *settings: object) -> None:
        self.selection, self.columns, self._settings = selection, columns, settings
        self._is_cached = False

    def count(self, context: ReadContext, threads: int | None) -> None:
        rows = self.selection.count(context, threads)
        if "codes" in self.__dict__:
            return
        settings = (*self._settings, MIN_CELL_ROWS, MAX_TABLE_ENTRIES)
        key = None if None in settings else self.selection.cache_key(self.columns, *settings)
        content, self._is_cached = mapped(key, partial(self._write, context, threads))
        self.notes = dict(np.load(io.BytesIO(content[rows * self.dtype.itemsize :]), allow_pickle=False))
        self.edges, self.before, self.digest = self.notes["edges"], self.notes["before"], str(self.notes["digest"])
        self.codes = np.frombuffer(content, self.dtype, rows)

    def in_cell(self, cell: int) -> NDArray[np.integer]:
        return self.codes[self.edges[cell] : self.edges[cell + 1]]

    def __getstate__(self) -> dict[str, Any]:
        """Another process maps the cached codes when it counts."""
        return {name: value for name, value in self.__dict__.items() if name != "codes" or not self._is_cached}

    @abstractmethod
    def _scan(self, context: ReadContext, threads: int | None, notes: Counts) -> Coded:
        """Rows that it passes over get the code 1. It may add `notes`, which are kept with the codes."""

    def _write(self, context: ReadContext, threads: int | None, file: IO[bytes]) -> bool:
        rows, done, kinds = self.selection.rows, 0, 2
        notes: Counts = {}

        def pass_over(count: int) -> None:
            for start in range(0, count, 1 << 20):
                file.write(np.ones(min(1 << 20, count - start), self.dtype).tobytes())

        with closing(self._scan(context, threads, notes)) as scanned:
            for first, found in scanned:
                pass_over(first - done)
                codes = np.zeros(found.num_rows, self.dtype) if isinstance(found, LostRows) else found
                file.write(codes.astype(self.dtype, copy=False).tobytes())
                done, kinds = first + len(codes), max(kinds, int(codes.max()) + 1)
        pass_over(rows - done)

        cells = max(1, min(_MAX_CELLS, MAX_TABLE_ENTRIES // kinds) // 2)
        edges = np.append(np.arange(0, rows, max(MIN_CELL_ROWS, -(-rows // cells))), rows)
        if len(starts := unit_starts(self.selection)[1]) <= cells:
            edges = np.union1d(edges, starts)
        before, digest = np.zeros((len(edges), kinds), np.int64), hashlib.blake2b(digest_size=8)
        file.seek(0)
        for cell, size in enumerate(np.diff(edges).tolist()):
            digest.update(stored := file.read(size * self.dtype.itemsize))
            before[cell + 1] = before[cell] + np.bincount(np.frombuffer(stored, self.dtype), minlength=kinds)
        notes |= {"edges": edges, "before": before, "digest": np.array(digest.hexdigest())}
        np.savez(archive := io.BytesIO(), **notes)  # type: ignore[arg-type]
        file.write(archive.getbuffer())
        return not before[-1, 0]  # Each run must report damage.
