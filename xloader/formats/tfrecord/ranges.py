"""Reads ranges of one file's rows by the shortest way that is known: from marks, from seek points or from its start."""

from contextlib import AbstractContextManager, closing

import numpy as np

from xloader.formats.base import HEAD_BYTES, Chunks
from xloader.formats.tfrecord.compression import ByteSource, compression_of
from xloader.formats.tfrecord.frontier import Fetcher, Walked
from xloader.formats.tfrecord.lazy import LazyOutlines
from xloader.formats.tfrecord.marks import FIRST_BYTE, LAST_BYTE, UNKNOWN, MarkedRanges, at_stride, between
from xloader.formats.tfrecord.outline import Outline
from xloader.formats.tfrecord.rows import RowParser
from xloader.formats.tfrecord.seek_points import OFFSET, ROW, STORED_OFFSET, SeekPoints
from xloader.formats.tfrecord.stream import PIECE_BYTES, Stream, open_bytes
from xloader.storage import File
from xloader.storage.context import ReadContext
from xloader.utils.ranges import Ranges

_MIN_PIECE_BYTES = 32 << 10
_SLACK_BYTES = 64 << 10  # Fetched beyond a guess at where rows end.


def from_marks(
    file: File, rows: int, outline: Outline | None, ranges: Ranges, context: ReadContext
) -> tuple[str, MarkedRanges]:
    """The file's compression, and the marks that need no seek point."""
    compression = outline.compression if outline else compression_of(file.read(context, 0, HEAD_BYTES))
    if outline and compression == "none":
        return compression, at_stride(ranges, outline.stride, outline.marks, (outline.rows, file.size))
    end = (outline.rows if outline else rows), (file.size if compression == "none" else UNKNOWN)
    return compression, between(ranges, (0, 0), end)


def open_marked(file: File, marked: MarkedRanges, context: ReadContext) -> AbstractContextManager[ByteSource]:
    if not file.remote:
        return open_bytes(file, context, [])
    _, stop, first_row, first_byte, last_row, last_byte = marked[-1].tolist()
    spans = marked[:, [FIRST_BYTE, LAST_BYTE]]
    # After the last mark there may be far more than is wanted.
    end, share = (file.size if last_byte == UNKNOWN else last_byte), (stop - first_row) / max(1, last_row - first_row)
    guess = first_byte + int((end - first_byte) * share * 1.05) + _SLACK_BYTES
    spans[spans[:, 0] == first_byte, 1] = end if end - guess < PIECE_BYTES // 2 else guess
    return open_bytes(file, context, spans.tolist())


class RangeReader:
    """One read."""

    def __init__(self, parser: RowParser, outlines: LazyOutlines, unit: int) -> None:
        self._parser, self._outlines, self._unit = parser, outlines, unit
        self._file, self._rows, self._context = parser.file, parser.rows, parser.context

    def read(self, ranges: Ranges) -> Chunks:
        outline = self._outlines.known(self._unit)
        if not outline and self._file.remote:
            outline = self._outlines.find(self._unit, self._context)
            return self._read_outlined(outline, ranges) if outline else self._read_walking(ranges)
        if not outline and ranges[-1, 0]:
            outline = self._outlines.get(self._unit, self._context)
        return self._read_outlined(outline, ranges) if outline else self._read_from_marks(None, ranges)

    def _read_outlined(self, outline: Outline, ranges: Ranges) -> Chunks:
        outline = self._outlines.for_seeking(self._unit, outline, ranges, self._context)
        if outline.rows != self._rows:
            self._parser.miscount("more" if outline.rows > self._rows else "fewer")
        if not outline.needs_points:
            return self._read_from_marks(outline, ranges)
        is_whole = not ranges[-1, 0] and ranges[0, 1] == outline.rows
        points = None if is_whole else self._outlines.points(self._unit, outline, self._context)
        return self._read_from_points(outline, points, ranges) if points else self._read_from_marks(outline, ranges)

    def _read_from_marks(self, outline: Outline | None, ranges: Ranges) -> Chunks:
        return self._read_marked(*from_marks(self._file, self._rows, outline, ranges, self._context))

    def _read_marked(self, compression: str, marked: MarkedRanges) -> Chunks:
        with open_marked(self._file, marked, self._context) as source:
            stream = Stream(self._file, source, compression, marked, self._context)
            last = yield from self._parser.chunks(stream, marked)
        yield last

    def _read_from_points(self, outline: Outline, points: SeekPoints, ranges: Ranges) -> Chunks:
        """One stream for each run of ranges that have no seek point between them."""
        directory = points.directory
        lines = np.searchsorted(directory[:, ROW], ranges[:, 0], "right") - 1
        cuts = np.flatnonzero(directory[lines[1:], ROW] > ranges[:-1, 1]) + 1
        runs, lines = np.split(ranges, cuts), lines[np.append(0, cuts)]
        starts, stops = directory[lines, STORED_OFFSET], np.array([run[-1, 1] for run in runs])
        known = np.append(directory[:, ROW], outline.rows), np.append(directory[:, STORED_OFFSET], outline.size)
        ends = np.minimum(np.interp(stops, *known).astype(np.int64) + _SLACK_BYTES, outline.size)
        fetched = points.fetch(lines.tolist()) or [b""] * len(runs)
        done, last = 0, None
        with open_bytes(self._file, self._context, np.column_stack([starts, ends]).tolist()) as source:
            for run, line, stored, size in zip(runs, lines.tolist(), fetched, (ends - starts).tolist(), strict=True):
                if (point := points.unpack(line, stored)) is None:
                    break
                marked = between(run, (directory[line, ROW], directory[line, OFFSET]), (outline.rows, UNKNOWN))
                piece = min(max(size // 16, _MIN_PIECE_BYTES), PIECE_BYTES)
                stream = Stream(self._file, source, outline.compression, marked, self._context, point, piece)
                if line and not outline.damaged and not stream.framer.at_header():
                    break
                if last is not None:
                    yield last
                    last = None
                last = yield from self._parser.chunks(stream, marked)
                done += len(run)
        if last is not None:
            yield last
        if done < len(ranges):
            self._outlines.discard_points(self._unit)
            yield from self._read_from_marks(outline, ranges[done:])

    def _read_walking(self, ranges: Ranges) -> Chunks:
        frontier = self._outlines.frontier(self._unit, self._rows)
        wanted = int((ranges[:, 1] - ranges[:, 0]).sum())
        before = frontier.walked.rows
        with closing(Fetcher(self._file, int(ranges[-1, 1]), self._context)) as fetcher:
            while len(ranges):
                step = frontier.advance(int(ranges[0, 0]), fetcher)
                self._outlines.note_frontier(self._unit)
                self._check_count(walked := frontier.walked)
                if step:
                    now, ranges = _split(ranges, step[1].rows)
                    marked = between(now, step[0][:2], step[1][:2])
                    stream = Stream(self._file, fetcher.read_kept, "none", marked, self._context, counts=False)
                    yield (yield from self._parser.chunks(stream, marked))
                    continue
                fetcher.close()
                if not walked.rows or walked.offset == self._file.size:
                    yield from self._read_outlined(self._outlines.get(self._unit, self._context), ranges)
                    return
                now, ranges = _split(ranges, walked.rows)
                yield from self._read_marked("none", at_stride(now, walked.stride, walked.marks, walked[:2]))
            # A rank skips most rows, and seldom wants the last. A little more completes the outline for later runs.
            skipped, left = frontier.walked.rows - before - wanted, self._rows - frontier.walked.rows
            if 0 < left < skipped // 4:
                fetcher.stop = self._rows
                frontier.advance(self._rows, fetcher)
                self._outlines.note_frontier(self._unit)

    def _check_count(self, walked: Walked) -> None:
        if (walked.rows == self._rows) != (walked.offset == self._file.size):
            self._parser.miscount("more" if walked.rows == self._rows else "fewer")


def _split(ranges: Ranges, row: int) -> tuple[Ranges, Ranges]:
    return np.minimum(ranges[ranges[:, 0] < row], row), np.maximum(ranges[ranges[:, 1] > row], row)
