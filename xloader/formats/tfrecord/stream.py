"""An open TFRecord file, read forward."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import pyarrow as pa

from xloader._native import records
from xloader.context import ReadContext
from xloader.errors import DataError, StorageError
from xloader.formats.tfrecord import faults
from xloader.formats.tfrecord.compression import Inflater
from xloader.formats.tfrecord.marks import FIRST_BYTE, LAST_BYTE, MarkedRanges
from xloader.limits import limits
from xloader.storage import File
from xloader.storage.local import LOCAL
from xloader.waiting import check_stopped

# A local piece is checked and parsed while it is still in the core's own cache. Any other costs a turn at the GIL.
LOCAL_PIECE_BYTES = 256 << 10
PIECE_BYTES = 1 << 20
_STEP_BYTES = 16 << 20


class Stream:
    def __init__(
        self,
        file: File,
        opened: pa.NativeFile | io.FileIO,
        compression: str,
        marked: MarkedRanges,
        context: ReadContext,
    ) -> None:
        self.file = file
        self._opened = opened
        self._context = context
        self._counted = 0
        self._inflater = None
        source: int | Callable[[memoryview, int], int]
        if compression != "none":
            inflater = self._inflater = Inflater(opened.read, compression)
            source, piece = lambda target, _: inflater.readinto(target), PIECE_BYTES
        elif isinstance(opened, io.FileIO) and os.name == "posix":
            source, piece = opened.fileno(), LOCAL_PIECE_BYTES
        else:
            source, piece = partial(_read_at, opened), PIECE_BYTES
        self.framer = records.Framer(source, marked.tobytes(), piece, limits.record_bytes)

    def check_unchanged(self) -> None:
        """To call after reading, and before trusting what was read. A remote file is checked with each request."""
        if isinstance(self._opened, io.FileIO):
            status = os.fstat(self._opened.fileno())
            self.file.check_unchanged(status.st_size, str(status.st_mtime_ns))

    def count_bytes(self) -> int:
        """Adds the stored bytes read since the last call to the context's count, and returns them."""
        fresh = (self._inflater.consumed if self._inflater else self.framer.fetched) - self._counted
        self._counted += fresh
        self._context.count_bytes(fresh)
        return fresh

    def advance(self, walk: records.Walk, survey: records.Survey | None, stop_row: int) -> records.Fault | None:
        """One step of a walk, short enough that a stop or a Ctrl-C between two is prompt."""
        check_stopped()
        fault = walk.advance(self.framer, survey, _STEP_BYTES, stop_row)
        self.check_unchanged()
        return fault

    def report(self, fault: records.Fault, row: int) -> None:
        """Raises, or counts against `max_errors`, a fault that is about no one column."""
        if fault.reason != "truncated" or not self.report_compression(row):
            self._context.tolerate(faults.damage(self.file, row, fault), faults.place(self.file, row))

    def report_compression(self, row: int) -> bool:
        """To call where the records end. Returns whether they end because the compressed stream is broken."""
        if not (self._inflater and self._inflater.fault):
            return False
        error = DataError(
            f"{self.file.url} cannot be read from record {row:,} on: {self._inflater.fault}. {faults.REPLACE_OR_SKIP}"
        )
        self._context.tolerate(error, self.file.url)
        return True


def _read_at(opened: pa.NativeFile | io.FileIO, target: memoryview, offset: int) -> int:
    opened.seek(offset)
    return opened.readinto(target) or 0


@contextmanager
def open_stream(
    file: File, compression: str, context: ReadContext, marked: MarkedRanges, share: float = 1
) -> Iterator[Stream]:
    """About `share` of the bytes between the marks will be read."""
    if file.store == LOCAL:
        opened = LOCAL.open_raw(file)
    else:
        spans = marked[:, [FIRST_BYTE, LAST_BYTE]].tolist() if compression == "none" else [(0, file.size)]
        ahead = [(start, min(stop, start + int((stop - start) * share) + PIECE_BYTES)) for start, stop in spans]
        opened = file.open(context, ahead)
    with opened:
        stream = Stream(file, opened, compression, marked, context)
        try:
            yield stream
        except OSError as error:
            if not error.errno:
                raise
            raise StorageError(f"Cannot read {file.url}: {os.strerror(error.errno)}.") from error
        finally:
            stream.count_bytes()
