"""A scan of a remote plain file that goes only as far as reads need, on the bytes that they fetch anyway."""

import threading
import time
from bisect import bisect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import pyarrow as pa

from xloader._native import records
from xloader.formats.tfrecord.seek_table import UNKNOWN, between
from xloader.formats.tfrecord.stream import RecordStream
from xloader.runtime.blocking import check_stopped, waiting
from xloader.storage import File
from xloader.storage.context import ReadContext
from xloader.utils.ranges import one_range

STEP_BYTES = 4 << 20
_MIN_FETCH_BYTES = 32 << 10
# Threads start neighbouring reads at once, in no order. One that would skip far waits until the scan has stood so long.
_GRACE_SECONDS = 0.5
_FAR_BYTES = 1 << 20


class ScanProgress(NamedTuple):
    """How far a scan has come: past the first `rows` of a file, which end at `offset`."""

    rows: int = 0
    offset: int = 0
    stride: int = 1
    offsets: bytes = b""
    damaged: bool = False


class ScanBuffer:
    """The bytes that one read has fetched, kept so that they can be scanned and then parsed.

    Nothing says where the row `stop` starts, so it fetches what the latest rows suggest, and then more if need be.
    """

    def __init__(self, file: File, stop: int, context: ReadContext) -> None:
        self.stop, self.context = stop, context
        self.scanned_rows = 0  # By this read, and not by others meanwhile.
        self._file = file
        self._pieces: list[tuple[int, bytes]] = []
        self._opened: pa.NativeFile | None = None
        self._end, self._slack = 0, _MIN_FETCH_BYTES

    @property
    def has_started(self) -> bool:
        return self._end > 0

    def close(self) -> None:
        self._pieces.clear()
        if self._opened:
            self._opened.close()
        self._opened, self._slack = None, _MIN_FETCH_BYTES

    def drop_before(self, offset: int) -> None:
        self._pieces = [(start, piece) for start, piece in self._pieces if start + len(piece) > offset]

    def read_kept(self, target: memoryview, offset: int) -> int:
        if not (place := bisect(self._pieces, offset, key=lambda piece: piece[0])):
            return 0
        start, piece = self._pieces[place - 1]
        part = memoryview(piece)[offset - start :][: len(target)]
        target[: len(part)] = part
        return len(part)

    def read(self, target: memoryview, offset: int, expected: int) -> int:
        """`expected` is a guess at the bytes that are still to come."""
        if count := self.read_kept(target, offset):
            return count
        if not self._opened or not self._opened.tell() == offset < self._end:
            if self._opened:
                self._opened.close()
            self._end = min(self._file.size, offset + expected + self._slack)
            self._slack *= 2
            self._opened = self._file.open(self.context, [(offset, self._end)])
            self._opened.seek(offset)
        self._pieces.append((offset, self._opened.read(min(len(target), self._end - offset))))
        self.context.count_bytes(len(self._pieces[-1][1]))
        return self.read_kept(target, offset)


class IncrementalScan:
    """The scan of a file that is said to have `rows`, which its reads advance in turns.

    `progress` only grows, and any thread may look at it.
    """

    def __init__(self, file: File, rows: int, max_offsets: int) -> None:
        self.progress = ScanProgress()
        self._file, self._max_offsets = file, max_offsets
        self._record_bytes = file.size / max(1, rows)  # Of the latest rows.
        self._turn = threading.Condition()
        self._is_busy = False
        self._idle_since = 0.0

    def advance(self, start: int, buffer: ScanBuffer) -> tuple[ScanProgress, ScanProgress] | None:
        """Scans up to `start`, and a step further. Returns both places, between which `buffer` has the bytes.

        None if `start` was passed before, or the file ends first. The scan never leaves row 0 of a file that does not
        start with a record, and so may be compressed.
        """
        with self._taking_turn(start, may_be_early=not buffer.has_started):
            if self.progress.rows > start:
                return None
            while self.progress.rows < start and self._step(start, buffer):
                pass
            first = self.progress
            return (first, self.progress) if start < buffer.stop and self._step(buffer.stop, buffer) else None

    def _step(self, stop: int, buffer: ScanBuffer) -> bool:
        """Returns whether it moved."""
        before, size = self.progress, self._file.size
        scanner = records.Scanner(self._max_offsets, before.rows, before.stride, before.offsets)

        def read_at(target: memoryview, offset: int) -> int:
            if scanner.rows > before.rows:
                self._record_bytes = (offset - before.offset) / (scanner.rows - before.rows)
            return buffer.read(target, offset, int((buffer.stop - scanner.rows) * self._record_bytes * 1.02))

        buffer.drop_before(before.offset)
        table = between(one_range(before.rows, UNKNOWN), before[:2], (UNKNOWN, size))
        stream = RecordStream(self._file, read_at, "none", table, buffer.context)
        if before.offset == size or not (before.rows or stream.framer.at_header()):
            return False
        check_stopped()
        if fault := scanner.advance(stream.framer, None, STEP_BYTES, stop):
            stream.report(fault, scanner.rows - 1)
            stream.framer.at_end()  # Moves on to the next sound header.
        self.progress = ScanProgress(
            scanner.rows, stream.framer.offset, scanner.stride, scanner.offsets, before.damaged or bool(fault)
        )
        self._record_bytes = (self.progress.offset - before.offset) / (scanner.rows - before.rows)
        buffer.scanned_rows += scanner.rows - before.rows
        return True

    @contextmanager
    def _taking_turn(self, start: int, may_be_early: bool) -> Iterator[None]:
        arrived = time.monotonic()
        with ExitStack() as on_exit:
            with waiting(), self._turn:
                while start >= self.progress.rows and (
                    self._is_busy or (may_be_early and self._is_early(start, arrived))
                ):
                    check_stopped()
                    self._turn.wait(_GRACE_SECONDS / 4)
                if start >= self.progress.rows:
                    self._is_busy = True
                    on_exit.callback(self._end_turn)
            yield

    def _is_early(self, start: int, arrived: float) -> bool:
        is_far = (start - self.progress.rows) * self._record_bytes > _FAR_BYTES
        return is_far and time.monotonic() < max(arrived, self._idle_since) + _GRACE_SECONDS

    def _end_turn(self) -> None:
        with self._turn:
            self._is_busy, self._idle_since = False, time.monotonic()
            self._turn.notify_all()
