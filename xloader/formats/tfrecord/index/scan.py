"""Scans a file once, to learn what its format does not store: the count, the offsets and the features."""

import hashlib
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace

from xloader._native import records
from xloader.errors import DataError, PayloadError
from xloader.formats.base import HEAD_BYTES
from xloader.formats.tfrecord import errors
from xloader.formats.tfrecord.compression import compression_of
from xloader.formats.tfrecord.index.seek_points import FileIdentity, SeekPoints, SeekPointWriter
from xloader.formats.tfrecord.inference import FeatureInfos, features_of
from xloader.formats.tfrecord.seek_table import UNKNOWN, max_offsets, whole_file
from xloader.formats.tfrecord.stream import RecordStream, open_bytes
from xloader.limits import limits
from xloader.storage import File
from xloader.storage.context import ReadContext

_NO_STOP = 2**64 - 1
_MIN_BYTES_FOR_POINTS = 1 << 20
# Seek points are at least this many record offsets' spacing apart in the file, which bounds their directories' memory.
_OFFSETS_PER_POINT = 4
_TEMPORARY_OFFSET_SPACING = (
    2 << 10
)  # In a compressed file, record offsets serve only to find the first record after each point.
_MAX_TEMPORARY_OFFSETS = 1 << 20


@dataclass(frozen=True, slots=True)
class FileIndex:
    size: int
    stamp: str
    fingerprint: str  # Recognises a copy of the file, whose stamp differs. Empty if that is all the index rests on.
    compression: str
    rows: int
    uncompressed_size: int  # Uncompressed.
    stride: int
    offsets: bytes  # In a plain file, the offset of every `stride`-th record, as little-endian uint64.
    features: FeatureInfos | None  # None if the payloads were not looked at, or none could be used.
    damaged: bool = False  # Such an index is never stored, so that each open meets the damage again.
    payload_fault: DataError | None = None  # Why a payload could not be used.
    # Beside the data: where the file was, and so where a new stamp is no copy's. In the cache: its store's identity.
    origin: str = ""
    # A compressed file's seek points, if the cache had no room for them.
    held_points: SeekPoints | None = field(default=None, compare=False)

    @property
    def needs_points(self) -> bool:
        return self.compression != "none" and self.uncompressed_size > _MIN_BYTES_FOR_POINTS

    @property
    def identity(self) -> FileIdentity:
        return FileIdentity(self.size, self.rows, self.uncompressed_size, self.fingerprint, self.stamp)

    def is_coarse(self, spacing: int) -> bool:
        """Whether a scan would find more record offsets."""
        return self.stride > 1 and -(-self.rows // (self.stride // 2)) <= max_offsets(self.size, spacing)


def fingerprint(file: File, context: ReadContext, head: bytes | None = None) -> str:
    head = file.read(context, 0, HEAD_BYTES) if head is None else head
    tail = file.read(context, max(HEAD_BYTES, file.size - HEAD_BYTES))
    return hashlib.blake2b(head + tail, digest_size=8).hexdigest()


def scan_file(
    file: File, context: ReadContext, parse: bool, spacing: int, on_bytes: Callable[[int], None]
) -> FileIndex:
    """A broken frame goes to `context.tolerate`. A bad payload is left for the read that wants it.

    A compressed file's seek points go to the cache.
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
        index = FileIndex(
            size=file.size,
            stamp=file.version,
            fingerprint=fingerprint(file, context, head),
            compression=compression,
            rows=scanner.rows,
            uncompressed_size=stream.framer.offset,
            stride=scanner.stride if is_plain else 1,
            offsets=scanner.offsets if is_plain else b"",
            features=features,
            damaged=damaged or scanner.payload_fault is not None,
            payload_fault=errors.damage(file, scanner.payload_fault_row, scanner.payload_fault)
            if scanner.payload_fault
            else None,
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
    """Returns whether a frame or the compression is damaged."""
    damaged = False
    while not stream.framer.at_end():
        fault = stream.advance(scanner, collector, _NO_STOP)
        on_bytes(stream.account())
        if stream.inflater and stream.framer.offset > _MIN_BYTES_FOR_POINTS:
            points.add(stream.inflater.take_seek_points())
        if fault and fault.reason == "too_many_features":
            raise errors.damage(stream.file, scanner.rows - 1, fault)
        if fault:
            damaged = True
            stream.report(fault, scanner.rows - 1)
    on_bytes(stream.account())
    return stream.report_compression(scanner.rows) or damaged
