"""Reads ranges of rows from a set of TFRecord files."""

import math
from collections.abc import Generator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import pyarrow as pa

from xloader._native import records
from xloader.context import ReadContext
from xloader.errors import SchemaError
from xloader.formats.base import Chunks, Footprint, Lost, Ranges, Source, Units
from xloader.formats.tfrecord import faults
from xloader.formats.tfrecord.columns import Column, Reader
from xloader.formats.tfrecord.compression import COMPRESSED_PIECE_BYTES, HEAD_BYTES, compression_of
from xloader.formats.tfrecord.deferred import DeferredOutlines
from xloader.formats.tfrecord.marks import LAST_ROW, STOP, UNKNOWN, MarkedRanges, between
from xloader.formats.tfrecord.outline import Outline
from xloader.formats.tfrecord.stream import LOCAL_PIECE_BYTES, PIECE_BYTES, Stream, open_stream
from xloader.storage import File
from xloader.waiting import check_stopped

_REQUEST_BYTES = 1 << 20  # What could be fetched in the time that a request takes to start.
_MIN_SEEK_BYTES = 4 << 10
_SAMPLED_FILES = 3
_SAMPLE_BYTES = 256 << 10
_SAMPLE_READS = 8  # A bad record ends a read.


class TFRecordSource(Source):
    """One unit for each file. `refusals` say why a column cannot be read, and matter only if it is selected."""

    def __init__(
        self,
        format: str,
        files: Sequence[File],
        schema: pa.Schema,
        columns: Mapping[str, Column],
        refusals: Mapping[str, str],
        outlines: Sequence[Outline] | DeferredOutlines,
        rows: Sequence[int],
    ) -> None:
        self.format = format
        self.files = files
        self.schema = schema
        self._columns = columns
        self._refusals = refusals
        self._outlines = outlines
        # What a cache happens to know of deferred files must not change the order.
        known = [None] * len(files) if isinstance(outlines, DeferredOutlines) else outlines
        seekable = [outline is None or outline.compression == "none" for outline in known]
        self.units = Units(
            np.arange(len(files), dtype=np.int64), np.array(rows, np.int64), np.array(seekable, np.bool_)
        )
        self._raw_sizes = [one.raw_size if one else file.size for file, one in zip(files, known, strict=True)]
        self._readers: dict[tuple[str, ...], Reader] = {}
        self._footprints: dict[tuple[str, ...], Footprint] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_readers": {}}

    def place(self, unit: int, row: int) -> str:
        return faults.place(self.files[unit], row)

    def read(self, unit: int, start: int, stop: int, columns: Sequence[str], context: ReadContext) -> Chunks:
        ranges = np.array([(start, stop)] if start < stop else [], np.int64).reshape(-1, 2)
        return self.read_ranges(unit, ranges, columns, context)

    def read_ranges(self, unit: int, ranges: Ranges, columns: Sequence[str], context: ReadContext) -> Chunks:
        reader, rows = self._reader(columns), int(self.units.rows[unit])
        if not len(ranges):
            return
        outline = self._known_outline(unit)
        if outline is None and ranges[-1, 0] and isinstance(self._outlines, DeferredOutlines):
            outline = self._outlines.get(unit, context)
        if outline and outline.rows != rows:
            self._miscount(unit, "more" if outline.rows > rows else "fewer", context)
        marked, opening = self._open(unit, outline, ranges, context)
        with opening as stream:
            last = yield from self._read_rows(stream, reader, unit, int((ranges[:, 1] - ranges[:, 0]).sum()), context)
            # Before the last rows are handed over, as nothing need resume the read after them.
            if marked[-1, STOP] == marked[-1, LAST_ROW]:
                has_more = not stream.framer.at_end()
                stream.check_unchanged()
                if has_more:
                    self._miscount(unit, "more", context)
                else:
                    stream.report_compression(int(marked[-1, STOP]))
        yield last

    def _open(
        self, unit: int, outline: Outline | None, ranges: Ranges, context: ReadContext
    ) -> tuple[MarkedRanges, AbstractContextManager[Stream]]:
        file, rows = self.files[unit], int(self.units.rows[unit])
        if outline:
            marked = outline.mark(ranges)
            return marked, open_stream(file, outline.compression, context, marked)
        compression = compression_of(file.read(context, 0, HEAD_BYTES))
        marked = between(ranges, (0, 0), (rows, file.size if compression == "none" else UNKNOWN))
        return marked, open_stream(file, compression, context, marked, ranges[-1, 1] / rows)

    def _read_rows(
        self, stream: Stream, reader: Reader, unit: int, left: int, context: ReadContext
    ) -> Generator[pa.RecordBatch | Lost, None, pa.RecordBatch | Lost]:
        """Yields all chunks but the last, which it returns."""
        while True:
            batch, _, _, fault = reader.read(stream.framer, left, context.verify)
            stream.count_bytes()
            stream.check_unchanged()
            left -= batch.num_rows
            if not left:
                return batch
            if batch.num_rows:
                yield batch
                del batch  # A suspended read should not keep alive what its consumer has let go.
                if not fault:
                    continue
            if lost := self._tolerate(stream, reader, unit, fault, context):
                left -= lost
                if not left:
                    return Lost(lost)
                yield Lost(lost)

    def _tolerate(
        self, stream: Stream, reader: Reader, unit: int, fault: records.Fault | None, context: ReadContext
    ) -> int:
        """Reports whatever ended a chunk early, and returns how many wanted rows it costs."""
        framer = stream.framer
        if fault is None:
            check_stopped()
            if not framer.at_end():  # Only a step on a long way to a range.
                return 0
            if not stream.report_compression(framer.row):
                self._miscount(unit, "fewer", context)
            return framer.abandon_range()
        if fault.reason == "more_records":
            self._miscount(unit, "more", context)
            return 0
        row = framer.row - 1
        if fault.column < 0:
            stream.report(fault, row)
        else:
            error = faults.misfit(stream.file, row, fault, reader.schema.field(fault.column))
            context.tolerate(error, self.place(unit, row))
        return 0 if framer.is_skipping else 1

    def seek_rows(self, columns: Sequence[str]) -> int:
        costs = np.array([self._seek_rows(unit) for unit in range(len(self.files))])
        return max(1, math.ceil(costs @ self.units.rows.astype(float) / max(1, self.units.rows.sum())))

    def _seek_rows(self, unit: int) -> float:
        file, rows, outline = self.files[unit], int(self.units.rows[unit]), self._known_outline(unit)
        rows_per_byte = rows / max(1, file.size)
        if outline is None:
            between_marks = rows if file.remote else _MIN_SEEK_BYTES * rows_per_byte
        else:
            between_marks = outline.stride - 1 if outline.compression == "none" else rows
        return min(rows, between_marks) + (_REQUEST_BYTES if file.remote else _MIN_SEEK_BYTES) * rows_per_byte

    def _miscount(self, unit: int, found: str, context: ReadContext) -> None:
        file = self.files[unit]
        context.tolerate(faults.miscount(file, int(self.units.rows[unit]), found), file.url)

    def footprint(self, columns: Sequence[str]) -> Footprint:
        key = tuple(columns)
        if key not in self._footprints:
            self._reader(columns)  # Refuses a column that cannot be read, before any pass starts.
            row_bytes = sum(self._columns[name].fixed_bytes() for name in columns)
            record_bytes = sum(self._raw_sizes) / max(1, int(self.units.rows.sum()))
            if varying := [name for name in columns if self._columns[name].varies()]:
                row_bytes += math.ceil(record_bytes * self._expansion(varying))
            piece = LOCAL_PIECE_BYTES if self.units.seekable.all() else PIECE_BYTES + 2 * COMPRESSED_PIECE_BYTES
            self._footprints[key] = Footprint(max(1, row_bytes), piece + math.ceil(record_bytes))
        return self._footprints[key]

    def _expansion(self, columns: Sequence[str]) -> float:
        """The bytes that these columns' values take for each stored byte, in the first records of a few files."""
        reader, fixed = self._reader(columns), sum(self._columns[name].fixed_bytes() for name in columns)
        filled = np.flatnonzero(self.units.rows).tolist()
        decoded = stored = 0
        for unit in filled[:: len(filled) // _SAMPLED_FILES + 1]:
            outline, rows = self._known_outline(unit), int(self.units.rows[unit])
            wanted = min(rows, _SAMPLE_BYTES * rows // max(1, self._raw_sizes[unit]) + 1)
            with self._open(unit, outline, np.array([(0, wanted)], np.int64), ReadContext())[1] as stream:
                for _ in range(_SAMPLE_READS):
                    chunk = reader.read(stream.framer, wanted, verify=True)
                    decoded += chunk.decoded_bytes - fixed * chunk.batch.num_rows
                    stored += chunk.stored_bytes
                    wanted -= chunk.batch.num_rows
                    if not wanted:
                        break
        return decoded / stored if stored else 1.0

    def _known_outline(self, unit: int) -> Outline | None:
        return self._outlines.known(unit) if isinstance(self._outlines, DeferredOutlines) else self._outlines[unit]

    def _reader(self, columns: Sequence[str]) -> Reader:
        key = tuple(columns)
        if key not in self._readers:
            for name in self._refusals.keys() & set(columns):
                raise SchemaError(self._refusals[name])
            schema = pa.schema([self.schema.field(name) for name in columns])
            self._readers[key] = Reader(schema, [self._columns[name] for name in columns], self.format == "records")
        return self._readers[key]
