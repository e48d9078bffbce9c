"""Walks a file once, to learn what its format does not store: the count, the offsets and the features."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

from xloader._native import records
from xloader.context import ReadContext
from xloader.errors import DataError
from xloader.formats.base import Ranges
from xloader.formats.tfrecord import faults
from xloader.formats.tfrecord.compression import HEAD_BYTES, compression_of
from xloader.formats.tfrecord.features import Traits, traits_of
from xloader.formats.tfrecord.marks import UNKNOWN, MarkedRanges, at_stride, between, everything, most_marks
from xloader.formats.tfrecord.stream import open_stream
from xloader.limits import limits
from xloader.storage import File

_NO_STOP = 2**64 - 1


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
    flaw: str | None = None  # Why a payload could not be used.
    # Beside the data: where the file was, and so where a new stamp is no copy's. In the cache: its store's identity.
    home: str = ""

    def mark(self, ranges: Ranges) -> MarkedRanges:
        if self.compression != "none":
            return between(ranges, (0, 0), (self.rows, UNKNOWN))
        return at_stride(ranges, self.stride, self.marks, (self.rows, self.size))


def fingerprint(file: File, context: ReadContext, head: bytes | None = None) -> str:
    head = file.read(context, 0, HEAD_BYTES) if head is None else head
    tail = file.read(context, max(HEAD_BYTES, file.size - HEAD_BYTES))
    return hashlib.blake2b(head + tail, digest_size=8).hexdigest()


def walk_file(file: File, context: ReadContext, parse: bool, spacing: int, on_bytes: Callable[[int], None]) -> Outline:
    """A broken frame goes to `context.tolerate`. A bad payload is left for the read that wants it."""
    head = file.read(context, 0, HEAD_BYTES)
    compression = compression_of(head)
    walk = records.Walk(most_marks(file.size, spacing) if compression == "none" else 1)
    survey = records.Survey(limits.features, limits.nesting) if parse else None
    damaged = False
    with open_stream(file, compression, context, everything(file.size if compression == "none" else UNKNOWN)) as stream:
        while not stream.framer.at_end():
            fault = stream.advance(walk, survey, _NO_STOP)
            on_bytes(stream.count_bytes())
            if fault and fault.reason == "too_many_features":
                raise faults.damage(file, walk.rows - 1, fault)
            if fault:
                damaged = True
                stream.report(fault, walk.rows - 1)
        damaged |= stream.report_compression(walk.rows)
        raw_size = stream.framer.offset
    traits = traits_of(survey) if survey and survey.examples else None
    if survey and survey.strangers and not traits:
        raise DataError(f"The records of {file.url} are not tf.train.Example or SequenceExample. {faults.USE_RECORDS}")
    return Outline(
        size=file.size,
        stamp=file.stamp,
        fingerprint=fingerprint(file, context, head),
        compression=compression,
        rows=walk.rows,
        raw_size=raw_size,
        stride=walk.stride if compression == "none" else 1,
        marks=walk.marks if compression == "none" else b"",
        traits=traits,
        damaged=damaged or walk.flaw is not None,
        flaw=str(faults.damage(file, walk.flaw_row, walk.flaw)) if walk.flaw else None,
    )
