"""Walks a file once, to learn what its format does not store: the count, the offsets and the features."""

import hashlib
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace

from xloader._native import records
from xloader.errors import DataError, PayloadError
from xloader.formats.base import HEAD_BYTES
from xloader.formats.tfrecord import faults
from xloader.formats.tfrecord.compression import compression_of
from xloader.formats.tfrecord.features import Traits, traits_of
from xloader.formats.tfrecord.marks import UNKNOWN, everything, most_marks
from xloader.formats.tfrecord.seek_points import PointWriter, SeekPoints, Subject
from xloader.formats.tfrecord.stream import Stream, open_bytes
from xloader.limits import limits
from xloader.storage import File
from xloader.storage.context import ReadContext

_NO_STOP = 2**64 - 1
_MIN_BYTES_FOR_POINTS = 1 << 20
# Seek points are at least this many marks' spacing apart in the file, which bounds their directories' memory.
_MARKS_PER_POINT = 4
_PASSING_MARK_SPACING = 2 << 10  # In a compressed file, marks serve only to find the first record after each point.
_MAX_PASSING_MARKS = 1 << 20


@dataclass(frozen=True, slots=True)
class Outline:
    size: int
    stamp: str
    fingerprint: str  # Recognises a copy of the file, whose stamp differs. Empty if that is all the outline rests on.
    compression: str
    rows: int
    raw_size: int  # Uncompressed.
    stride: int
    marks: bytes  # In a plain file, the offset of every `stride`-th record, as little-endian uint64.
    traits: Traits | None  # None if the payloads were not looked at, or none could be used.
    damaged: bool = False  # Such an outline is never stored, so that each open meets the damage again.
    flaw: DataError | None = None  # Why a payload could not be used.
    # Beside the data: where the file was, and so where a new stamp is no copy's. In the cache: its store's identity.
    home: str = ""
    # A compressed file's seek points, if the cache had no room for them.
    held_points: SeekPoints | None = field(default=None, compare=False)

    @property
    def needs_points(self) -> bool:
        return self.compression != "none" and self.raw_size > _MIN_BYTES_FOR_POINTS

    @property
    def subject(self) -> Subject:
        return Subject(self.size, self.rows, self.raw_size, self.fingerprint, self.stamp)

    def is_coarse(self, spacing: int) -> bool:
        """Whether a walk would find more marks."""
        return self.stride > 1 and -(-self.rows // (self.stride // 2)) <= most_marks(self.size, spacing)


def fingerprint(file: File, context: ReadContext, head: bytes | None = None) -> str:
    head = file.read(context, 0, HEAD_BYTES) if head is None else head
    tail = file.read(context, max(HEAD_BYTES, file.size - HEAD_BYTES))
    return hashlib.blake2b(head + tail, digest_size=8).hexdigest()


def walk_file(file: File, context: ReadContext, parse: bool, spacing: int, on_bytes: Callable[[int], None]) -> Outline:
    """A broken frame goes to `context.tolerate`. A bad payload is left for the read that wants it.

    A compressed file's seek points go to the cache.
    """
    head = file.read(context, 0, HEAD_BYTES)
    compression = compression_of(head)
    is_plain = compression == "none"
    passing_marks = min(file.size // _PASSING_MARK_SPACING + 1, _MAX_PASSING_MARKS)
    walk = records.Walk(max(most_marks(file.size, spacing), 0 if is_plain else passing_marks))
    survey = records.Survey(limits.features, limits.nesting) if parse else None
    with closing(PointWriter(file)) as points:
        with open_bytes(file, context, [(0, file.size)]) as source:
            stream = Stream(file, source, compression, everything(file.size if is_plain else UNKNOWN), context)
            if stream.inflater:
                stream.inflater.note_points(_MARKS_PER_POINT * spacing)
            damaged = _walk_stream(stream, walk, survey, points, on_bytes)
        traits = traits_of(survey) if survey and survey.examples else None
        if survey and survey.strangers and not traits:
            raise PayloadError(
                f"The records of {file.url} are not tf.train.Example or SequenceExample. {faults.USE_RECORDS}"
            )
        outline = Outline(
            size=file.size,
            stamp=file.version,
            fingerprint=fingerprint(file, context, head),
            compression=compression,
            rows=walk.rows,
            raw_size=stream.framer.offset,
            stride=walk.stride if is_plain else 1,
            marks=walk.marks if is_plain else b"",
            traits=traits,
            damaged=damaged or walk.flaw is not None,
            flaw=faults.damage(file, walk.flaw_row, walk.flaw) if walk.flaw else None,
        )
        if not outline.needs_points:
            return outline
        return replace(outline, held_points=points.finish(walk, outline.subject))


def _walk_stream(
    stream: Stream,
    walk: records.Walk,
    survey: records.Survey | None,
    points: PointWriter,
    on_bytes: Callable[[int], None],
) -> bool:
    """Returns whether a frame or the compression is damaged."""
    damaged = False
    while not stream.framer.at_end():
        fault = stream.advance(walk, survey, _NO_STOP)
        on_bytes(stream.settle())
        if stream.inflater and stream.framer.offset > _MIN_BYTES_FOR_POINTS:
            points.add(stream.inflater.take_points())
        if fault and fault.reason == "too_many_features":
            raise faults.damage(stream.file, walk.rows - 1, fault)
        if fault:
            damaged = True
            stream.report(fault, walk.rows - 1)
    on_bytes(stream.settle())
    return stream.report_compression(walk.rows) or damaged
