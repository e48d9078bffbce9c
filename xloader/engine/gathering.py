"""Takes the rows of a few steps out of their windows, and finds stand-ins for rows that are padding or damaged."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader._native import rows as native
from xloader.arrays import import_batch
from xloader.columns import batches
from xloader.context import ReadContext
from xloader.engine.direct import Picks, Shortcut
from xloader.engine.windows import Part, hold
from xloader.errors import DataError
from xloader.formats.base import Lost
from xloader.plan.keys import key_for, row_keys
from xloader.ranges import one_range
from xloader.selection import Selection
from xloader.values import Batch

# In place of a file's index, for a row that is no row of the data.
PADDING = -1
DAMAGED = -2


@dataclass
class Gathered:
    """`files` gives each row's file. `numbers` gives the selected row that it holds, once someone has asked.

    `finished` has the outputs of the columns that took a shortcut, which are null in `batch`.
    """

    batch: pa.RecordBatch
    files: NDArray[np.int32]
    parts: Sequence[Part]
    numbers: NDArray[np.int64] | None = None
    finished: dict[str, Batch] = field(default_factory=dict)

    def row_numbers(self) -> NDArray[np.int64]:
        if self.numbers is None:
            self.numbers = np.concatenate([part.window.result.row_numbers(part.places) for part in self.parts])
        return self.numbers

    def split(self, steps: int) -> list["Gathered"]:
        """Only for the rows of one epoch. Each piece shares `files` with the whole."""
        rows, numbers = len(self.files) // steps, self.row_numbers()
        pieces = (slice(step * rows, (step + 1) * rows) for step in range(steps))
        return [
            Gathered(self.batch[piece], self.files[piece], self.parts[:1], numbers[piece], finished)
            for piece, finished in zip(pieces, batches.split(self.finished, steps), strict=True)
        ]

    def keys(self, seed: int) -> NDArray[np.uint64]:
        """Random bits that follow a row through an epoch, whichever rank and step it lands in."""
        numbers = self.row_numbers()
        keys = row_keys(key_for("rows", seed, self.parts[0].epoch), numbers)
        start = 0
        for part in self.parts:
            stop = start + part.places.stop - part.places.start
            if part.epoch != self.parts[0].epoch:
                keys[start:stop] = row_keys(key_for("rows", seed, part.epoch), numbers[start:stop])
            start = stop
        return keys


class Gatherer:
    def __init__(
        self, selection: Selection, schema: pa.Schema, context: ReadContext, shortcuts: Mapping[str, Shortcut]
    ) -> None:
        self._selection, self._schema, self._context = selection, schema, context
        self._shortcuts = {} if context.max_errors else shortcuts  # Stand-ins are made in Arrow.
        self._unfinished = pa.schema([pa.field(f.name, pa.null()) if f.name in shortcuts else f for f in schema])

    def gather(self, parts: Sequence[Part], valid: int, rows: int, steps: int = 1) -> Gathered:
        """The first `valid` rows of `parts`, then copies of them up to `rows`."""
        windows = [(part.window.result, part.places) for part in parts]
        files = np.concatenate([window.files(places) for window, places in windows], dtype=np.int32)
        if all(window.intact is None for window, _ in windows):
            picks = [pick for window, places in windows for pick in window.picks(places)]
            finished = self._finish(picks, steps) if valid == rows else {}
            gathered = Gathered(self._take(picks, self._unfinished if finished else None), files, parts, None, finished)
        else:
            gathered = self._gather_damaged(parts, files)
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

    def _gather_damaged(self, parts: Sequence[Part], files: NDArray[np.int32]) -> Gathered:
        masks = []
        taken: Picks = []
        for _, task, places in parts:
            window = task.result
            masks.append(
                np.ones(places.stop - places.start, np.bool_) if window.intact is None else window.intact[places]
            )
            taken += window.picks(places)
        intact = np.concatenate(masks)
        files[~intact] = DAMAGED
        gathered = Gathered(self._take(taken), files, parts)
        if intact.any():
            gathered.numbers = gathered.row_numbers()[intact]
            self._rearrange(gathered, np.maximum(np.cumsum(intact) - 1, 0))
        else:
            self._fill_with_spare(gathered, set())
        return gathered

    def _rearrange(self, gathered: Gathered, order: NDArray[np.int64]) -> None:
        gathered.numbers = gathered.row_numbers()[order]
        gathered.batch = self._take([(hold(gathered.batch), order.astype(np.uint32))])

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
        for chunk in self._selection.read(one_range(0, self._selection.rows), self._schema, self._context):
            if not isinstance(chunk, Lost):
                yield from ((number + row, chunk.slice(row, 1)) for row in range(chunk.num_rows))
            number += chunk.num_rows

    def _finish(self, picks: Picks, steps: int) -> dict[str, Batch]:
        finished = {}
        for name, shortcut in self._shortcuts.items():
            if (outputs := shortcut(picks, steps)) is None:
                return {}
            finished[name] = outputs
        return finished

    def _take(self, picks: Picks, schema: pa.Schema | None = None) -> pa.RecordBatch:
        schema = self._schema if schema is None else schema
        try:
            return import_batch(schema, native.gather(schema.__arrow_c_schema__(), picks))
        except OverflowError as error:
            raise DataError(f"The batch is too large: {error}. Use a smaller batch.") from None
