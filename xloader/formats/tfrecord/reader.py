"""Reads ranges of rows from a set of TFRecord files."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from xloader.errors import SchemaError
from xloader.formats.base import Chunks, Footprint, FormatReader, Units
from xloader.formats.tfrecord import faults
from xloader.formats.tfrecord.columns import Column, Reader
from xloader.formats.tfrecord.lazy import LazyOutlines
from xloader.formats.tfrecord.outline import Outline
from xloader.formats.tfrecord.ranges import RangeReader, from_marks, open_marked
from xloader.formats.tfrecord.rows import RowParser
from xloader.formats.tfrecord.stream import LOCAL_PIECE_BYTES, PIECE_BYTES, Stream
from xloader.storage import File
from xloader.storage.context import ReadContext
from xloader.utils.ranges import Ranges

# What a seek costs besides the way from the mark, as the bytes that could be read meanwhile.
_LOCAL_SEEK_BYTES = 4 << 10
_INFLATER_START_BYTES = 48 << 10
_REQUEST_BYTES = 1 << 20
_USUAL_POINT_SPACING = 1 << 20
_SAMPLED_FILES = 3
_SAMPLE_BYTES = 256 << 10
_SAMPLE_READS = 8  # A bad record ends a read.


class TFRecordReader(FormatReader):
    """One unit for each file. `refusals` say why a column cannot be read, and matter only if it is selected.

    Without `outlines`, the files are taken to be plain, and have not been walked.
    """

    def __init__(
        self,
        parse: bool,
        files: Sequence[File],
        schema: pa.Schema,
        columns: Mapping[str, Column],
        refusals: Mapping[str, str],
        outlines: Sequence[Outline] | None,
        rows: Sequence[int],
    ) -> None:
        self.format = "tfrecord" if parse else "records"
        self.stores_nulls = not parse
        self._parse = parse
        self.files = files
        self.schema = schema
        self._columns = columns
        self._refusals = refusals
        self._outlines = LazyOutlines(files, outlines)
        # What a cache happens to know of deferred files must not change the order.
        known = [None] * len(files) if outlines is None else outlines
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

    def read_ranges(self, unit: int, ranges: Ranges, columns: Sequence[str], context: ReadContext) -> Chunks:
        parser = RowParser(self.files[unit], int(self.units.rows[unit]), self._reader(columns), context)
        if len(ranges):
            yield from RangeReader(parser, self._outlines, unit).read(ranges)

    def seek_rows(self, columns: Sequence[str], ranges: int = 1) -> int:
        filled = np.flatnonzero(self.units.rows)
        if not len(filled):
            return 1
        spacing = self._point_spacing()
        costs = [self._seek_rows(unit, spacing) for unit in filled.tolist()]
        return math.ceil(np.average(costs, weights=self.units.rows[filled]))

    def _point_spacing(self) -> float:
        """In uncompressed bytes. The largest compressed file stands for all."""
        known = enumerate(map(self._outlines.known, range(len(self.files))))
        if not (with_points := [(unit, one) for unit, one in known if one and one.needs_points]):
            return math.inf
        unit, outline = max(with_points, key=lambda pair: pair[1].raw_size)
        if points := self._outlines.points(unit, outline, ReadContext()):
            return outline.raw_size / len(points.directory)
        return math.inf if self.files[unit].remote else _USUAL_POINT_SPACING

    def _seek_rows(self, unit: int, point_spacing: float) -> float:
        file, rows, outline = self.files[unit], int(self.units.rows[unit]), self._outlines.expected(unit)
        rows_per_byte = rows / max(1, file.size)
        if outline and outline.compression != "none":
            way = (min(point_spacing, outline.raw_size) / 2 + _INFLATER_START_BYTES) * rows / max(1, outline.raw_size)
            way = rows if point_spacing == math.inf else way
        elif file.remote:
            way = outline.stride - 1 if outline else rows
        elif outline and not outline.is_coarse(self._outlines.spacing):
            way = outline.stride - 1
        else:  # Seeks will soon have it walked.
            way = min(rows, 1.5 * self._outlines.spacing * rows_per_byte)
        return way + (_REQUEST_BYTES if file.remote else _LOCAL_SEEK_BYTES) * rows_per_byte

    def footprint(self, columns: Sequence[str]) -> Footprint:
        key = tuple(columns)
        if key not in self._footprints:
            self._reader(columns)  # Refuses a column that cannot be read, before any pass starts.
            row_bytes = sum(self._columns[name].fixed_bytes() for name in columns)
            record_bytes = sum(self._raw_sizes) / max(1, int(self.units.rows.sum()))
            if varying := [name for name in columns if self._columns[name].varies()]:
                row_bytes += math.ceil(record_bytes * self._expansion(varying))
            piece = LOCAL_PIECE_BYTES if self.units.seekable.all() else PIECE_BYTES + 2 * LOCAL_PIECE_BYTES
            self._footprints[key] = Footprint(max(1, row_bytes), piece + math.ceil(record_bytes))
        return self._footprints[key]

    def _expansion(self, columns: Sequence[str]) -> float:
        """The bytes that these columns' values take for each stored byte, in the first records of a few files."""
        reader, fixed = self._reader(columns), sum(self._columns[name].fixed_bytes() for name in columns)
        filled = np.flatnonzero(self.units.rows).tolist()
        decoded = stored = 0
        for unit in filled[:: len(filled) // _SAMPLED_FILES + 1]:
            outline, rows = self._outlines.known(unit), int(self.units.rows[unit])
            wanted = min(rows, _SAMPLE_BYTES * rows // max(1, self._raw_sizes[unit]) + 1)
            file, context = self.files[unit], ReadContext()
            compression, marked = from_marks(file, rows, outline, np.array([(0, wanted)], np.int64), context)
            with open_marked(file, marked, context) as opened:
                stream = Stream(file, opened, compression, marked, context)
                for _ in range(_SAMPLE_READS):
                    chunk = reader.read(stream.framer, wanted, verify=True)
                    decoded += chunk.decoded_bytes - fixed * chunk.batch.num_rows
                    stored += chunk.stored_bytes
                    wanted -= chunk.batch.num_rows
                    if not wanted:
                        break
        return decoded / stored if stored else 1.0

    def _reader(self, columns: Sequence[str]) -> Reader:
        key = tuple(columns)
        if key not in self._readers:
            for name in self._refusals.keys() & set(columns):
                raise SchemaError(self._refusals[name])
            schema = pa.schema([self.schema.field(name) for name in columns])
            self._readers[key] = Reader(schema, [self._columns[name] for name in columns], not self._parse)
        return self._readers[key]
