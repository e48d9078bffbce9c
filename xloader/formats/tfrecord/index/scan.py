"""The scan: one read through a whole file, which makes its index."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from xloader._native import records
from xloader.errors import PayloadError
from xloader.formats.base import HEAD_BYTES
from xloader.formats.tfrecord import errors
from xloader.formats.tfrecord.compression import compression_of
from xloader.formats.tfrecord.index.file_index import MIN_BYTES_FOR_POINTS, FileIndex, fingerprint
from xloader.formats.tfrecord.index.seek_points import SeekPointWriter
from xloader.formats.tfrecord.inference import features_of
from xloader.formats.tfrecord.seek_table import UNKNOWN, max_offsets, whole_file
from xloader.formats.tfrecord.stream import RecordStream, open_bytes
from xloader.limits import limits
from xloader.storage import File
from xloader.storage.context import ReadContext

_NO_STOP = 2**64 - 1
# Seek points are at least this many times as far apart as offsets would be, which bounds their directories' memory.
_OFFSETS_PER_POINT = 4
# A compressed file's offsets serve only to find the first record after each seek point.
_TEMPORARY_OFFSET_SPACING = 2 << 10
_MAX_TEMPORARY_OFFSETS = 1 << 20


def scan_file(
    file: File, context: ReadContext, parse: bool, spacing: int, on_bytes: Callable[[int], None]
) -> FileIndex:
    """Indexes a file, with offsets at least `spacing` bytes apart, and with its features if `parse` is set.

    A broken frame goes to `context.tolerate`. A bad payload is left for the read that wants it. A compressed file's
    seek points go to the cache.
    """
    head = file.read(context, 0, HEAD_BYTES)
    compression = compression_of(head)
    is_plain = compression == "none"
    temporary_offsets = min(file.size // _TEMPORARY_OFFSET_SPACING + 1, _MAX_TEMPORARY_OFFSETS)
    scanner = records.Scanner(max(max_offsets(file.size, spacing), 0 if is_plain else temporary_offsets))
    collector = records.FeatureCollector(limits.features, limits.nesting) if parse else None
    with closing(SeekPointWriter(file)) as points:
        with open_bytes(file, context, [(0, file.size)]) as source:
            stream = RecordStream(file, source, compression, whole_file(file.size if is_plain else UNKNOWN), context)
            if stream.inflater:
                stream.inflater.start_seek_points(_OFFSETS_PER_POINT * spacing)
            damaged = _scan_stream(stream, scanner, collector, points, on_bytes)
        features = features_of(collector) if collector and collector.examples else None
        if collector and collector.non_examples and not features:
            raise PayloadError(
                f"The records of {file.url} are not tf.train.Example or SequenceExample. {errors.USE_RECORDS}"
            )
        fault = scanner.payload_fault
        index = FileIndex(
            size=file.size,
            file_version=file.version,
            fingerprint=fingerprint(file, context, head),
            compression=compression,
            rows=scanner.rows,
            uncompressed_size=stream.framer.offset,
            stride=scanner.stride if is_plain else 1,
            offsets=scanner.offsets if is_plain else b"",
            features=features,
            damaged=damaged or fault is not None,
            payload_fault=errors.damage(file, scanner.payload_fault_row, fault) if fault else None,
        )
        if not index.needs_points:
            return index
        return replace(index, held_points=points.finish(scanner, index.identity))


def _scan_stream(
    stream: RecordStream,
    scanner: records.Scanner,
    collector: records.FeatureCollector | None,
    points: SeekPointWriter,
    on_bytes: Callable[[int], None],
) -> bool:
    """Scans to the end. Returns whether a frame or the compression is damaged."""
    damaged = False
    while not stream.framer.at_end():
        fault = stream.advance(scanner, collector, _NO_STOP)
        on_bytes(stream.count_and_check())
        if stream.inflater and stream.framer.offset > MIN_BYTES_FOR_POINTS:
            points.add(stream.inflater.take_seek_points())
        if fault and fault.reason == "too_many_features":
            raise errors.damage(stream.file, scanner.rows - 1, fault)
        if fault:
            damaged = True
            stream.report(fault, scanner.rows - 1)
    on_bytes(stream.count_and_check())
    return stream.report_compression(scanner.rows) or damaged
