"""An open TFRecord file, read forward."""

import io
import os
from bisect import bisect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from xloader._native import records
from xloader.errors import RecordError, StorageError
from xloader.formats.tfrecord import errors
from xloader.formats.tfrecord.compression import ByteSource, inflater_for
from xloader.formats.tfrecord.seek_table import SeekTable
from xloader.limits import limits
from xloader.runtime.blocking import check_stopped
from xloader.storage import File
from xloader.storage.context import ReadContext
from xloader.storage.local import LOCAL

# A local buffer is checked and parsed while it is still in the core's own cache. Any other costs a turn at the GIL.
LOCAL_BUFFER_BYTES = 256 << 10
BUFFER_BYTES = 1 << 20
_STEP_BYTES = 16 << 20


class RecordStream:
    """The records that a seek `table` names, read forward from `source`, `buffer_bytes` at a time.

    A compressed file is inflated from `point`, or from its start. Without `counts`, the source counts its own bytes.
    """

    def __init__(
        self,
        file: File,
        source: ByteSource,
        compression: str,
        table: SeekTable,
        context: ReadContext,
        point: bytes = b"",
        buffer_bytes: int = BUFFER_BYTES,
        counts: bool = True,
    ) -> None:
        self.file = file
        self._source = source
        self._compression = compression
        self._context = context
        self._counts, self._counted = counts, 0
        self.inflater = None
        if compression != "none":
            self.inflater = inflater_for(source, compression, min(buffer_bytes, LOCAL_BUFFER_BYTES), point)
        elif isinstance(source, int):
            buffer_bytes = LOCAL_BUFFER_BYTES
        self.framer = records.Framer(self.inflater or source, table.tobytes(), buffer_bytes, limits.record_bytes)

    def count_and_check(self) -> int:
        """Counts the stored bytes read since the last call, and returns them. Raises if the file has changed.

        Call it after reading, and before trusting what was read.
        """
        fresh = (self.inflater or self.framer).fetched - self._counted
        self._counted += fresh
        self._context.count_bytes(fresh if self._counts else 0)
        if isinstance(self._source, int):  # A remote file is checked with each request.
            status = os.fstat(self._source)
            self.file.check_unchanged(status.st_size, str(status.st_mtime_ns))
        return fresh

    def advance(
        self, scanner: records.Scanner, collector: records.FeatureCollector | None, stop_row: int
    ) -> records.Fault | None:
        """One step of a scan, short enough that a stop or a Ctrl-C between two is prompt."""
        check_stopped()
        return scanner.advance(self.framer, collector, _STEP_BYTES, stop_row)

    def report(self, fault: records.Fault, row: int) -> None:
        """Raises, or counts against `max_errors`, a fault that is about no one column."""
        if fault.reason != "truncated" or not self.report_compression(row):
            self._context.tolerate(errors.damage(self.file, row, fault), errors.place(self.file, row))

    def report_compression(self, row: int) -> bool:
        """To call where the records end. Returns whether they end because the compressed stream is broken."""
        if not (self.inflater and self.inflater.fault):
            return False
        error = RecordError(
            f"{self.file.url} cannot be read from record {row:,} on: its {self._compression} stream is "
            f"{self.inflater.fault}. {errors.REPLACE_OR_SKIP}"
        )
        self._context.tolerate(error, self.file.url)
        return True


@contextmanager
def open_bytes(file: File, context: ReadContext, byte_ranges: Sequence[Sequence[int]]) -> Iterator[ByteSource]:
    """Opens a file as a `ByteSource`. A remote one fetches `byte_ranges` ahead, which ascend."""
    opened: pa.NativeFile | io.FileIO
    if file.store == LOCAL and os.name == "posix":
        opened = LOCAL.open_raw(file)
    else:
        opened = file.open(context, [(start, stop) for start, stop in byte_ranges])

    def read_at(target: memoryview, offset: int) -> int:
        check_stopped()
        # To run over a byte range's end would cost a request for bytes that may not be needed.
        place = bisect(byte_ranges, offset, key=lambda byte_range: byte_range[0]) - 1
        left = byte_ranges[place][1] - offset if place >= 0 else 0
        opened.seek(offset)
        return opened.readinto(target[:left] if left > 0 else target) or 0

    with opened:
        try:
            yield opened.fileno() if isinstance(opened, io.FileIO) else read_at
        except OSError as error:
            if not error.errno:
                raise
            raise StorageError(f"Cannot read {file.url}: {os.strerror(error.errno)}.") from error
