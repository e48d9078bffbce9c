"""Walks a remote plain file only as far as reads need, and hands them the bytes, so that each is fetched once."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from xloader._native import records
from xloader.context import ReadContext
from xloader.formats.tfrecord.marks import UNKNOWN, between
from xloader.formats.tfrecord.stream import Stream
from xloader.storage import File
from xloader.waiting import check_stopped, waiting

MAX_KEPT_BYTES = 32 << 20
_MIN_FETCH_BYTES = 32 << 10
# Threads start neighbouring reads at once, in no order. One that would skip far gives the others this long to come.
_GRACE_SECONDS = 0.5
_FAR_BYTES = 1 << 20


class Walked(NamedTuple):
    """The first `rows` of a file, which end at `offset`."""

    rows: int = 0
    offset: int = 0
    stride: int = 1
    marks: bytes = b""
    damaged: bool = False


@dataclass
class Kept:
    """The bytes of the rows between two marks."""

    first: tuple[int, int] = (0, 0)
    last: tuple[int, int] = (0, 0)
    pieces: deque[tuple[int, bytes]] = field(default_factory=deque)

    def drop_before(self, offset: int) -> None:
        while self.pieces and self.pieces[0][0] + len(self.pieces[0][1]) <= offset:
            self.pieces.popleft()

    def read_at(self, target: memoryview, offset: int) -> int:
        self.drop_before(offset)
        if not self.pieces:
            return 0
        start, piece = self.pieces[0]
        part = memoryview(piece)[offset - start :][: len(target)]
        target[: len(part)] = part
        return len(part)


class Frontier:
    """For a file that is said to have `rows`. `walked` only grows, and any thread may look at it."""

    def __init__(self, file: File, rows: int, most_marks: int) -> None:
        self.walked = Walked()
        self._file, self._rows, self._most_marks = file, rows, most_marks
        self._record_bytes = file.size / max(1, rows)  # Of the latest rows.
        self._turn = threading.Condition()
        self._is_busy = False
        self._idle_since = 0.0

    def advance(self, start: int, stop: int, context: ReadContext) -> Kept | None:
        """Walks up to `start`, and on towards `stop` while it keeps the bytes. None if `start` was passed before.

        It stays at row 0 of a file that does not start with a record, and which may be compressed.
        """
        with self._taking_turn(start):
            before = self.walked
            if before.rows > start or before.rows == stop or before.offset == self._file.size:
                return None
            walk, kept = records.Walk(self._most_marks, before.rows, before.stride, before.marks), Kept()
            with ExitStack() as opened:
                fetcher = _Fetcher(self._file, context, opened, walk, stop, self._record_bytes, kept)
                everything = np.array([(before.rows, UNKNOWN)], np.int64)
                marked = between(everything, before[:2], (UNKNOWN, self._file.size))
                stream = Stream(self._file, fetcher.read_at, "none", marked, context)
                if not before.rows and not stream.framer.at_header():
                    return None
                damaged = before.damaged
                while walk.rows < start and stream.framer.offset < self._file.size:
                    damaged |= _step(stream, walk, start)
                    kept.drop_before(stream.framer.offset)
                kept.first = walk.rows, stream.framer.offset
                while walk.rows < stop and stream.framer.offset < min(self._file.size, kept.first[1] + MAX_KEPT_BYTES):
                    damaged |= _step(stream, walk, stop)
                kept.last = walk.rows, stream.framer.offset
            self.walked = Walked(*kept.last, walk.stride, walk.marks, damaged)
            self._record_bytes = (kept.last[1] - before.offset) / max(1, walk.rows - before.rows)
            return kept if kept.last != kept.first else None

    @contextmanager
    def _taking_turn(self, start: int) -> Iterator[None]:
        arrived = time.monotonic()
        with ExitStack() as on_exit:
            with waiting(), self._turn:
                while self._is_busy or (
                    (start - self.walked.rows) * self._record_bytes > _FAR_BYTES
                    and time.monotonic() < max(arrived, self._idle_since) + _GRACE_SECONDS
                ):
                    check_stopped()
                    self._turn.wait(_GRACE_SECONDS / 4)
                self._is_busy = True
                on_exit.callback(self._end_turn)
            yield

    def _end_turn(self) -> None:
        with self._turn:
            self._is_busy, self._idle_since = False, time.monotonic()
            self._turn.notify_all()


def _step(stream: Stream, walk: records.Walk, stop: int) -> bool:
    """Returns whether it met damage."""
    if fault := stream.advance(walk, None, stop):
        stream.report(fault, walk.rows - 1)
        stream.framer.at_end()  # Moves on to the next sound header.
    stream.settle()
    return fault is not None


class _Fetcher:
    """Nothing says where row `stop` starts, so it fetches what the rows so far suggest, and then more if need be."""

    def __init__(
        self,
        file: File,
        context: ReadContext,
        opened: ExitStack,
        walk: records.Walk,
        stop: int,
        record_bytes: float,
        kept: Kept,
    ) -> None:
        self._file, self._context, self._exits, self._walk, self._kept = file, context, opened, walk, kept
        self._stop, self._record_bytes = stop, record_bytes
        self._first: tuple[int, int] | None = None
        self._end, self._slack = 0, _MIN_FETCH_BYTES

    def read_at(self, target: memoryview, offset: int) -> int:
        if offset >= self._end:
            self._fetch_from(offset)
        piece = self._opened.read(min(len(target), self._end - offset))
        self._kept.pieces.append((offset, piece))
        target[: len(piece)] = piece
        return len(piece)

    def _fetch_from(self, offset: int) -> None:
        self._first = self._first or (self._walk.rows, offset)
        if rows := self._walk.rows - self._first[0]:
            self._record_bytes = (offset - self._first[1]) / rows
        expected = int((self._stop - self._walk.rows) * self._record_bytes * 1.02)
        self._end = min(self._file.size, offset + min(expected + self._slack, MAX_KEPT_BYTES))
        self._slack *= 2
        self._exits.close()
        self._opened = self._exits.enter_context(self._file.open(self._context, [(offset, self._end)]))
        self._opened.seek(offset)
