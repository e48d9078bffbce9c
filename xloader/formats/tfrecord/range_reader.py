"""One read of one file, which finds its rows by the shortest way that is known."""

from contextlib import AbstractContextManager, closing

import numpy as np

from xloader.formats.base import HEAD_BYTES, Chunks
from xloader.formats.tfrecord.chunks import ChunkReader
from xloader.formats.tfrecord.compression import ByteSource, compression_of
from xloader.formats.tfrecord.index.dataset_index import DatasetIndex
from xloader.formats.tfrecord.index.file_index import FileIndex
from xloader.formats.tfrecord.index.incremental_scan import ScanBuffer, ScanProgress
from xloader.formats.tfrecord.index.seek_points import OFFSET, ROW, STORED_OFFSET, SeekPoints
from xloader.formats.tfrecord.seek_table import FIRST_BYTE, LAST_BYTE, UNKNOWN, SeekTable, at_stride, between
from xloader.formats.tfrecord.stream import BUFFER_BYTES, RecordStream, open_bytes
from xloader.storage import File
from xloader.storage.context import ReadContext
from xloader.utils.ranges import Ranges, lengths_of

_MIN_BUFFER_BYTES = 32 << 10
_SLACK_BYTES = 64 << 10  # Fetched beyond a guess at where rows end.


def seek_table_for(
    file: File, rows: int, index: FileIndex | None, ranges: Ranges, context: ReadContext
) -> tuple[str, SeekTable]:
    """The file's compression, and a seek table for `ranges` that needs no seek point."""
    compression = index.compression if index else compression_of(file.read(context, 0, HEAD_BYTES))
    if index and compression == "none":
        return compression, at_stride(ranges, index.stride, index.offsets, (index.rows, file.size))
    end = (index.rows if index else rows), (file.size if compression == "none" else UNKNOWN)
    return compression, between(ranges, (0, 0), end)


def open_table_bytes(file: File, table: SeekTable, context: ReadContext) -> AbstractContextManager[ByteSource]:
    """Opens a file. A remote one fetches ahead the bytes that `table` is likely to need."""
    if not file.remote:
        return open_bytes(file, context, [])
    _, stop, first_row, first_byte, last_row, last_byte = table[-1].tolist()
    byte_ranges = table[:, [FIRST_BYTE, LAST_BYTE]]
    # After the last known offset there may be far more than is wanted.
    end, share = (file.size if last_byte == UNKNOWN else last_byte), (stop - first_row) / max(1, last_row - first_row)
    guess = first_byte + int((end - first_byte) * share * 1.05) + _SLACK_BYTES
    byte_ranges[byte_ranges[:, 0] == first_byte, 1] = end if end - guess < BUFFER_BYTES // 2 else guess
    return open_bytes(file, context, byte_ranges.tolist())


class RangeReader:
    """Reads ranges of one file's rows: from indexed offsets, from seek points, or while it is being scanned."""

    def __init__(self, chunk_reader: ChunkReader, indexes: DatasetIndex, unit: int) -> None:
        self._chunk_reader, self._index, self._unit = chunk_reader, indexes, unit
        self._file, self._rows, self._context = chunk_reader.file, chunk_reader.rows, chunk_reader.context

    def read(self, ranges: Ranges) -> Chunks:
        index = self._index.known(self._unit)
        if not index and self._file.remote:
            index = self._index.find(self._unit, self._context)
            return self._read_indexed(index, ranges) if index else self._read_while_scanning(ranges)
        if not index and ranges[-1, 0]:
            index = self._index.get(self._unit, self._context)
        return self._read_indexed(index, ranges) if index else self._read_from_offsets(None, ranges)

    def _read_indexed(self, index: FileIndex, ranges: Ranges) -> Chunks:
        index = self._index.for_seeking(self._unit, index, ranges, self._context)
        if index.rows != self._rows:
            self._chunk_reader.count_mismatch("more" if index.rows > self._rows else "fewer")
        if not index.needs_points:
            return self._read_from_offsets(index, ranges)
        is_whole = not ranges[-1, 0] and ranges[0, 1] == index.rows
        points = None if is_whole else self._index.points(self._unit, index, self._context)
        return self._read_from_points(index, points, ranges) if points else self._read_from_offsets(index, ranges)

    def _read_from_offsets(self, index: FileIndex | None, ranges: Ranges) -> Chunks:
        return self._read_table(*seek_table_for(self._file, self._rows, index, ranges, self._context))

    def _read_table(self, compression: str, table: SeekTable) -> Chunks:
        with open_table_bytes(self._file, table, self._context) as source:
            stream = RecordStream(self._file, source, compression, table, self._context)
            last = yield from self._chunk_reader.chunks(stream, table)
        yield last

    def _read_from_points(self, index: FileIndex, points: SeekPoints, ranges: Ranges) -> Chunks:
        """One stream for each run of ranges that have no seek point between them."""
        directory = points.directory
        lines = np.searchsorted(directory[:, ROW], ranges[:, 0], "right") - 1
        cuts = np.flatnonzero(directory[lines[1:], ROW] > ranges[:-1, 1]) + 1
        runs, lines = np.split(ranges, cuts), lines[np.append(0, cuts)]
        starts, stops = directory[lines, STORED_OFFSET], np.array([run[-1, 1] for run in runs])
        known = np.append(directory[:, ROW], index.rows), np.append(directory[:, STORED_OFFSET], index.size)
        ends = np.minimum(np.interp(stops, *known).astype(np.int64) + _SLACK_BYTES, index.size)
        fetched = points.fetch(lines.tolist()) or [b""] * len(runs)
        done, last = 0, None
        with open_bytes(self._file, self._context, np.column_stack([starts, ends]).tolist()) as source:
            for run, line, stored, size in zip(runs, lines.tolist(), fetched, (ends - starts).tolist(), strict=True):
                if (point := points.unpack(line, stored)) is None:
                    break
                table = between(run, (directory[line, ROW], directory[line, OFFSET]), (index.rows, UNKNOWN))
                buffer_bytes = min(max(size // 16, _MIN_BUFFER_BYTES), BUFFER_BYTES)
                stream = RecordStream(self._file, source, index.compression, table, self._context, point, buffer_bytes)
                if line and not index.damaged and not stream.framer.at_header():
                    break
                if last is not None:
                    yield last
                    last = None
                last = yield from self._chunk_reader.chunks(stream, table)
                done += len(run)
        if last is not None:
            yield last
        if done < len(ranges):
            self._index.discard_points(self._unit)
            yield from self._read_from_offsets(index, ranges[done:])

    def _read_while_scanning(self, ranges: Ranges) -> Chunks:
        """Reads a remote file that has no index yet, so that its bytes are fetched only once."""
        scan = self._index.scan(self._unit, self._rows)
        wanted = int(lengths_of(ranges).sum())
        with closing(ScanBuffer(self._file, int(ranges[-1, 1]), self._context)) as buffer:
            while len(ranges):
                step = scan.advance(int(ranges[0, 0]), buffer)
                self._index.keep_if_scanned(self._unit)
                self._check_count(progress := scan.progress)
                if step:
                    now, ranges = _split(ranges, step[1].rows)
                    table = between(now, step[0][:2], step[1][:2])
                    stream = RecordStream(self._file, buffer.read_kept, "none", table, self._context, counts=False)
                    yield (yield from self._chunk_reader.chunks(stream, table))
                    continue
                buffer.close()
                if not progress.rows or progress.offset == self._file.size:
                    yield from self._read_indexed(self._index.get(self._unit, self._context), ranges)
                    return
                now, ranges = _split(ranges, progress.rows)
                yield from self._read_table("none", at_stride(now, progress.stride, progress.offsets, progress[:2]))
            # A rank skips most rows, and seldom wants the last. A little more completes the index for later runs.
            skipped, left = buffer.scanned_rows - wanted, self._rows - scan.progress.rows
            if 0 < left < skipped // 4:
                buffer.stop = self._rows
                scan.advance(self._rows, buffer)
                self._index.keep_if_scanned(self._unit)

    def _check_count(self, progress: ScanProgress) -> None:
        if (progress.rows == self._rows) != (progress.offset == self._file.size):
            self._chunk_reader.count_mismatch("more" if progress.rows == self._rows else "fewer")


def _split(ranges: Ranges, row: int) -> tuple[Ranges, Ranges]:
    return np.minimum(ranges[ranges[:, 0] < row], row), np.maximum(ranges[ranges[:, 1] > row], row)
