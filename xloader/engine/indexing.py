"""`Dataset.rows`: a batch of rows that are named by their numbers, made by the stages of any other batch."""

from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xloader.columns.values import Batch
from xloader.engine.read.windows import ListedWindow, Window, WindowSlice
from xloader.engine.recipe import Recipe, Source
from xloader.engine.stages import Stages
from xloader.engine.stages.source import SourceStages
from xloader.errors import UsageError
from xloader.rows.counting import count_parts
from xloader.rows.picking import HeldRows
from xloader.runtime.threads import Task
from xloader.utils.ranges import merged, ranges_of, runs_of


class RowIndexError(UsageError, IndexError):
    """An index names no row."""


def rows_at(recipe: Recipe, indices: Any) -> Batch:
    source = replace(recipe.sources[0], balanced=None)
    numbers = _row_numbers(indices, source.row_set.count(source.new_context(), recipe.threads))
    with closing(Stages(Recipe((source,)), keep_arrow=False, text_as_bytes=False)) as stages:
        (own,) = stages.sources
        window = _PickedWindow(source, own, numbers, recipe.threads)
        task: Task[Window] = Task(lambda: window, 0, urgent=True)
        task.result, task.done = window, True
        gathered = own.gatherer.gather([WindowSlice(0, task, slice(0, len(numbers)))], len(numbers), len(numbers))
        return own.mapper.apply(own.decode(gathered), (0, 0, 0), measures=False)


def _row_numbers(indices: Any, rows: int) -> NDArray[np.int64]:
    if isinstance(indices, slice):
        return np.arange(*indices.indices(rows))
    given = np.asarray(indices)
    if given.ndim != 1 or (len(given) and given.dtype.kind not in "iub"):
        raise RowIndexError(f"rows takes a list of whole numbers, such as [0, 5, -1], not {indices!r:.200}.")
    if given.dtype.kind == "b":
        if len(given) != rows:
            raise RowIndexError(f"The mask has {len(given):,} entries, and there are {rows:,} rows.")
        return np.flatnonzero(given)
    for index in map(int, (given.min(), given.max())) if len(given) else ():
        if not -rows <= index < rows:
            raise RowIndexError(f"There is no row {index} in a dataset of {rows:,} rows.")
    return given.astype(np.int64) % max(1, rows)


class _PickedWindow(ListedWindow):
    """A window that has the rows `numbers`, in that order."""

    def __init__(self, source: Source, stages: SourceStages, numbers: NDArray[np.int64], threads: int | None) -> None:
        row_set = source.row_set
        wanted, places = np.unique(numbers, return_inverse=True)
        parts = [wanted[run] for run in runs_of(row_set.row_map.unit[row_set.row_map.holding(wanted)])]

        def read(rows: NDArray[np.int64]) -> list[Any]:
            return list(stages.early.read(row_set, merged(ranges_of(rows, rows + 1)), stages.context))

        read_parts = count_parts("Reading rows", row_set.reader, read, parts, list(map(len, parts)), threads)
        self._held, held_places = HeldRows.of_chunks([chunk for chunks in read_parts for chunk in chunks])
        self._numbers, self._file = numbers, row_set.files_of(numbers).astype(np.int32)
        self._index = held_places[places].astype(np.uint32)
        self.intact = None if (held_places >= 0).all() else held_places[places] >= 0
