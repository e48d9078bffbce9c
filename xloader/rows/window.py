"""The rows of `window`: sliding windows over neighbouring rows. They are not the windows of a shuffle."""

from contextlib import closing
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from xloader._native import rows as native
from xloader.columns.buffers import export, import_batch
from xloader.columns.nested import null_mask
from xloader.formats.arrow_types import storage
from xloader.formats.base import Footprint, LostRows
from xloader.rows.base import OVERLAPS_IN_A_PART
from xloader.rows.count_cache import Counts
from xloader.rows.regrouped import GROUP_BYTES, Inputs, Regrouped
from xloader.rows.row_map import plain_columns
from xloader.storage.context import ReadContext
from xloader.utils.properties import cached_property
from xloader.utils.ranges import Ranges, bounds_of, counting_up, lengths_of, one_range, ranges_of, union

_VIEW_BYTES = 8
_MIN_CELL_ROWS = 16


@dataclass(frozen=True)
class SlidingWindows(Regrouped):
    """Windows of `size` rows, every `stride` rows.

    They are held as one column of list views, so that neighbours share their rows.
    """

    size: int
    stride: int

    @property
    def verb(self) -> str:
        return f"window({self.size}, stride={self.stride})"

    @property
    def counted_columns(self) -> tuple[str, ...]:
        return ()

    def held_schema(self, schema: pa.Schema) -> pa.Schema:
        return pa.schema([("window", pa.list_view(pa.struct(schema)))])

    def footprint(self, columns: tuple[str, ...]) -> Footprint:
        stored = self.selection.footprint(columns)
        held = stored.row_bytes * self._covered_rows // max(1, self.rows)
        reader = self.selection.footprint(self._input_columns(columns)).reader_bytes
        return Footprint(
            held + _VIEW_BYTES, reader + max(GROUP_BYTES, OVERLAPS_IN_A_PART * self.batch_row_bytes(columns))
        )

    def batch_row_bytes(self, columns: tuple[str, ...]) -> int:
        return self.selection.footprint(columns).row_bytes * self.size

    def overlap_bytes(self, columns: tuple[str, ...]) -> int:
        return max(0, self.batch_row_bytes(columns) - self.footprint(columns).row_bytes)

    def place(self, row: int, context: ReadContext, within: int = 0) -> str:
        spans = self._spans(wanted := one_range(row, row + 1))
        keys = plain_columns(self.reader, self.counted_columns)
        batches = list(self.selection.read(spans, keys, context)) if keys else []
        (start,) = self._starts(wanted, Inputs(spans, spans - spans[0, 0], batches))
        return self.selection.place(int(spans[0, 0] + start) + within, context)

    @property
    def _covered_rows(self) -> int:
        """The selected rows that lie in some window."""
        return int(self._covered_by(np.array([self.rows])))

    @property
    def _spare_rows(self) -> int:
        return 0  # The overlap is held for each block, however far a read goes.

    def _count(self, context: ReadContext, threads: int | None) -> Counts:
        return {}

    def _windows_in(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.maximum((rows - self.size) // self.stride + 1, 0)

    def _covered_by(self, windows: NDArray[np.int64]) -> np.int64:
        """The rows in the windows of runs that have so many each."""
        return ((windows[windows > 0] - 1) * min(self.stride, self.size) + self.size).sum()

    def _made_before(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.minimum(-(-rows // self.stride), self._windows_in(np.array(self.selection.rows)))

    def _marks(self, selected: int, made: int) -> NDArray[np.int64]:
        known, selected = self.__dict__.setdefault("_known_marks", {}), max(selected, OVERLAPS_IN_A_PART * self.size)
        if selected not in known:
            rows = np.append(np.arange(0, self.selection.rows, selected), self.selection.rows)
            known[selected] = np.unique(self._made_before(rows))
        return known[selected]

    def _spans(self, ranges: Ranges) -> Ranges:
        return ranges_of(ranges[:, 0] * self.stride, (ranges[:, 1] - 1) * self.stride + self.size)

    def _columns_in(self, held: pa.Schema) -> tuple[str, ...]:
        return tuple(field.name for field in held.field(0).type.value_type)

    def _input_columns(self, columns: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(columns + self.counted_columns))

    def _starts(self, ranges: Ranges, inputs: Inputs) -> NDArray[np.int64]:
        """Where each window of `ranges` starts among the rows of `inputs`."""
        counts = lengths_of(ranges)
        return counting_up(np.zeros_like(counts), counts) * self.stride + np.repeat(inputs.places[:, 0], counts)

    def _build(self, ranges: Ranges, inputs: Inputs, schema: pa.Schema) -> pa.RecordBatch:
        kind, starts = schema.field(0).type, self._starts(ranges, inputs)
        covered, places = union(ranges_of(starts, starts + self.size))
        columns = list(range(kind.value_type.num_fields))
        rows = _take_ranges([batch.select(columns) for batch in inputs.batches], covered)
        values = pa.StructArray.from_arrays(rows.columns, fields=list(kind.value_type))
        offsets, sizes = places[:, 0].astype(np.int32), np.full(len(starts), self.size, np.int32)
        return pa.record_batch([pa.ListViewArray.from_arrays(offsets, sizes, values, type=kind)], schema=schema)


class _Keys(NamedTuple):
    """A chunk's keys in brief: its `first` and `last`, and the later rows at which they change."""

    first: pa.RecordBatch
    last: pa.RecordBatch
    changes: NDArray[np.int64]


@dataclass(frozen=True)
class WindowsInRuns(SlidingWindows):
    """Windows within each run of rows that are equal in the columns `by`.

    The counts have the `edges` of cells, the `bounds` of the windows that start in each, and its `phases`: how many
    rows after its edge the run that it begins with would start its next window.
    """

    by: tuple[str, ...]

    @property
    def verb(self) -> str:
        return f"window({self.size}, stride={self.stride}, by={self.by[0] if len(self.by) == 1 else list(self.by)!r})"

    @property
    def counted_columns(self) -> tuple[str, ...]:
        return self.by

    @property
    def _covered_rows(self) -> int:
        return int(self._counts["covered"])

    @cached_property
    def _spare_rows(self) -> int:
        return self.selection.rows // len(self._counts["edges"])

    def _count(self, context: ReadContext, threads: int | None) -> Counts:
        edges, lost = self._even_edges(_MIN_CELL_ROWS), []
        bounds, phases = np.zeros_like(edges), np.zeros_like(edges)
        run_start = total = covered = 0

        def end_runs(stops: NDArray[np.int64]) -> None:
            nonlocal run_start, total, covered
            starts = np.append(run_start, stops[:-1])
            windows = self._windows_in(stops - starts)
            before = bounds_of(windows) + total
            reached = slice(*edges.searchsorted([run_start, stops[-1]]))
            run = starts.searchsorted(edges[reached], "right") - 1
            begun, phases[reached] = np.divmod(starts[run] - edges[reached], self.stride)
            bounds[reached] = before[run] + np.minimum(-begun, windows[run])
            run_start, total, covered = int(stops[-1]), int(before[-1]), covered + int(self._covered_by(windows))

        latest = None
        with closing(self._scan(self._in_brief, context, threads)) as chunks:
            for row, keys in chunks:
                if isinstance(keys, LostRows):  # They lengthen the run before, so windows are marked in their stead.
                    lost.append((row, row + keys.num_rows))
                    latest = None
                    continue
                begins_a_run = row and (latest is None or self._changes([latest, keys.first]).size)
                if len(changes := np.append(0, keys.changes) if begins_a_run else keys.changes):
                    end_runs(changes + row)
                latest = keys.last
        end_runs(np.array([self.selection.rows]))
        bounds[-1] = total
        counts = {"edges": edges, "bounds": bounds, "phases": phases, "covered": np.array(covered)}
        return counts | ({"lost": np.array(lost, np.int64)} if lost else {})

    def _in_brief(self, chunk: pa.RecordBatch) -> _Keys:
        ends = chunk.take([0, chunk.num_rows - 1])
        return _Keys(ends[:1], ends[1:], self._changes([chunk]))

    def _changes(self, batches: list[pa.RecordBatch]) -> NDArray[np.int64]:
        """The rows whose keys differ from those of the row before."""
        keys = (pa.concat_arrays([storage(batch.column(name)) for batch in batches]) for name in self.by)
        return np.flatnonzero(reduce(np.logical_or, map(_differs_from_last, keys))) + 1

    def _made_before(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        return Regrouped._made_before(self, rows)

    def _spans(self, ranges: Ranges) -> Ranges:
        spans = self._counts["edges"][self._cells(ranges)] + [0, self.size - 1]
        return np.minimum(spans, self.selection.rows)

    def _starts(self, ranges: Ranges, inputs: Inputs) -> NDArray[np.int64]:
        cells, (spans, places, batches) = self._cells(ranges), inputs
        seams = np.append(True, spans[1:, 0] > spans[:-1, 1])  # Before these, rows were passed over.
        edges = np.union1d(places[seams, 0], self._changes(batches))
        firsts = edges.copy()
        firsts[edges.searchsorted(places[seams, 0])] += self._counts["phases"][cells[seams, 0]]
        counts = self._windows_in(np.append(edges[1:], places[-1, 1]) - firsts)
        found = counting_up(np.zeros_like(counts), counts) * self.stride + np.repeat(firsts, counts)
        in_cells = self._counts["edges"][cells] + (places[:, 0] - spans[:, 0])[:, None]
        shifts = found.searchsorted(in_cells) - self._counts["bounds"][cells]
        for wrong in np.flatnonzero(lengths_of(shifts))[:1]:
            raise self._changed(int(spans[wrong, 0]))
        return found[counting_up(ranges[:, 0] + shifts[:, 0], lengths_of(ranges))]


def _take_ranges(batches: list[pa.RecordBatch], ranges: Ranges) -> pa.RecordBatch:
    schema, rows = batches[0].schema, native.ChunkedRows([export(batch) for batch in batches])
    return import_batch(schema, native.copy(schema.__arrow_c_schema__(), rows, [ranges], None)[0].capsule())


def _differs_from_last(keys: pa.Array) -> NDArray[np.bool_]:
    """For each key but the first. A null equals a null, and a NaN a NaN."""
    is_null = null_mask(keys)
    if is_null.all():
        return is_null[1:] != is_null[:-1]
    if is_float := pa.types.is_floating(keys.type):
        keys = keys.cast(pa.float64())
    differs = pc.not_equal(keys[1:], keys[:-1])
    if is_float:
        differs = pc.and_not(differs, pc.and_(pc.is_nan(keys[1:]), pc.is_nan(keys[:-1])))
    return differs.fill_null(False).to_numpy(zero_copy_only=False) | (is_null[1:] != is_null[:-1])
