"""Takes the rows of a few steps out of their windows, and finds stand-ins for rows that are padding or damaged."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader._native import rows as native
from xloader.columns import batches
from xloader.columns.buffers import import_batch
from xloader.columns.values import Batch
from xloader.engine.read.early import EarlyDecoder
from xloader.engine.read.windows import WindowSlice, hold
from xloader.engine.stages.fused import FusedGather
from xloader.errors import DataError
from xloader.formats.base import LostRows
from xloader.plan.keys import key_for, row_keys
from xloader.rows.base import GatherIndices, RowSet
from xloader.storage.context import ReadContext
from xloader.utils.ranges import one_range

# In place of a file's index, for a row that is no row of the data.
PADDING = -1
DAMAGED = -2


@dataclass
class Gathered:
    """The rows of some steps, as Arrow.

    `files` gives each row's file, and `numbers` its number among the selected rows, once someone has asked. `finished`
    has the outputs of the columns with a fused gather, which are null in `batch`.
    """

    batch: pa.RecordBatch
    files: NDArray[np.int32]
    slices: Sequence[WindowSlice]
    numbers: NDArray[np.int64] | None = None
    finished: dict[str, Batch] = field(default_factory=dict)

    def row_numbers(self) -> NDArray[np.int64]:
        if self.numbers is None:
            self.numbers = np.concatenate([each.window.result.row_numbers(each.places) for each in self.slices])
        return self.numbers

    def epoch_of(self, row: int) -> int:
        ends = np.cumsum([each.rows for each in self.slices[:-1]])
        return self.slices[int(ends.searchsorted(row, "right"))].epoch

    def split(self, steps: int) -> list["Gathered"]:
        """Only for the rows of one epoch. Each piece shares `files` with the whole."""
        rows, numbers = len(self.files) // steps, self.row_numbers()
        blocks = (slice(step * rows, (step + 1) * rows) for step in range(steps))
        return [
            Gathered(self.batch[piece], self.files[piece], self.slices[:1], numbers[piece], finished)
            for piece, finished in zip(blocks, batches.split(self.finished, steps), strict=True)
        ]

    def keys(self, seed: int) -> NDArray[np.uint64]:
        """Random bits that follow a row through an epoch, whichever rank and step it lands in."""
        numbers = self.row_numbers()
        keys = row_keys(key_for("rows", seed, self.slices[0].epoch), numbers)
        start = 0
        for each in self.slices:
            stop = start + each.rows
            if each.epoch != self.slices[0].epoch:
                keys[start:stop] = row_keys(key_for("rows", seed, each.epoch), numbers[start:stop])
            start = stop
        return keys


class Gatherer:
    """Copies one source's rows out of their windows."""

    def __init__(
        self, row_set: RowSet, early: EarlyDecoder, context: ReadContext, fused: Mapping[str, FusedGather]
    ) -> None:
        self._row_set, self._early, self._context = row_set, early, context
        self._schema = schema = early.held_schema
        self._fused = {} if context.max_errors else fused  # Stand-ins are made in Arrow.
        self._unfinished = pa.schema([pa.field(f.name, pa.null()) if f.name in fused else f for f in schema])

    def gather(self, slices: Sequence[WindowSlice], valid: int, rows: int, steps: int = 1) -> Gathered:
        """The first `valid` rows of `slices`, then copies of them up to `rows`."""
        windows = [(each.window.result, each.places) for each in slices]
        files = np.concatenate([window.files(places) for window, places in windows], dtype=np.int32)
        if all(window.intact is None for window, _ in windows):
            indices = [each for window, places in windows for each in window.indices(places)]
            finished = self._finish(indices, steps) if valid == rows else {}
            gathered = Gathered(
                self._take(indices, self._unfinished if finished else None), files, slices, None, finished
            )
        else:
            gathered = self._gather_damaged(slices, files)
        if valid < rows:
            self._rearrange(gathered, np.arange(rows) % len(files))
            gathered.files = np.where(np.arange(rows) < valid, np.resize(gathered.files, rows), PADDING).astype(
                np.int32
            )
        return gathered

    def replace(self, gathered: Gathered, bad: set[int]) -> None:
        """Puts a row that is not known to be `bad` in the place of each that is."""
        numbers = gathered.row_numbers()
        unfit = np.isin(numbers, list(bad))
        gathered.files[unfit & (gathered.files != PADDING)] = DAMAGED
        if unfit.all():
            self._fill_with_spare(gathered, bad)
        else:
            self._rearrange(gathered, np.where(unfit, unfit.argmin(), np.arange(len(unfit))))

    def _gather_damaged(self, slices: Sequence[WindowSlice], files: NDArray[np.int32]) -> Gathered:
        masks = []
        taken: GatherIndices = []
        for each in slices:
            window, places = each.window.result, each.places
            masks.append(np.ones(each.rows, np.bool_) if window.intact is None else window.intact[places])
            taken += window.indices(places)
        intact = np.concatenate(masks)
        files[~intact] = DAMAGED
        gathered = Gathered(self._take(taken), files, slices)
        if intact.any():
            gathered.numbers = gathered.row_numbers()[intact]
            self._rearrange(gathered, np.maximum(np.cumsum(intact) - 1, 0))
        else:
            self._fill_with_spare(gathered, set())
        return gathered

    def _rearrange(self, gathered: Gathered, order: NDArray[np.int64]) -> None:
        gathered.numbers = gathered.row_numbers()[order]
        schema, rows = gathered.batch.schema, [(hold(gathered.batch), order.astype(np.uint32))]
        gathered.batch = import_batch(schema, native.gather(schema.__arrow_c_schema__(), rows))

    def _fill_with_spare(self, gathered: Gathered, bad: set[int]) -> None:
        with closing(self._readable_rows()) as candidates:  # type: ignore[type-var]
            for number, row in candidates:
                if number not in bad:
                    gathered.batch = self._take([(hold(row), np.zeros(len(gathered.files), np.uint32))])
                    gathered.numbers = np.full(len(gathered.files), number)
                    return
        raise DataError("Every row of the dataset is damaged, so none can stand in for another. Run `xloader check`.")

    def _readable_rows(self) -> Iterator[tuple[int, pa.RecordBatch]]:
        number = 0
        for chunk in self._early.read(self._row_set, one_range(0, self._row_set.rows), self._context):
            if not isinstance(chunk, LostRows):
                yield from ((number + row, chunk.slice(row, 1)) for row in range(chunk.num_rows))
            number += chunk.num_rows

    def _finish(self, indices: GatherIndices, steps: int) -> dict[str, Batch]:
        finished = {}
        for name, gather_column in self._fused.items():
            if (outputs := gather_column(indices, steps)) is None:
                return {}
            finished[name] = outputs
        return finished

    def _take(self, indices: GatherIndices, schema: pa.Schema | None = None) -> pa.RecordBatch:
        schema = self._schema if schema is None else schema
        try:
            return self._row_set.gather(schema, indices)
        except OverflowError as error:
            raise DataError(f"The batch is too large: {error}. Use a smaller batch.") from None
