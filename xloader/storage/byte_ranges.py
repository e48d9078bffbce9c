"""Byte ranges of a remote file: how they are split and coalesced into requests, and the memory for the answers."""

import mmap
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

ByteRanges = Sequence[tuple[int, int]]  # Each a start and a stop.
Bytes = bytes | memoryview
Fetch = Callable[[int, int], Bytes]  # Takes a start and a stop.

MAX_REQUEST_BYTES = 4 << 20
# Each range that is being read holds one answer. With many long ranges, their requests shrink to share this much.
_INTERLEAVED_BYTES = 16 << 20
_MIN_SPLIT_BYTES = 256 << 10
_MIN_MAPPED_BYTES = 64 << 10
_spare_maps: deque[mmap.mmap] = deque(maxlen=16)  # Pages that have been touched fill ten times faster than new ones.


@dataclass(slots=True)
class RangeRequest:
    """A planned request for the bytes from `start` to `stop`."""

    start: int
    stop: int
    due: float  # The part of its range that is read before this request is needed.
    ends: list[int] = field(default_factory=list)  # Where each unread range in it ends. Empty once it is done with.
    previous: "RangeRequest | None" = None  # The request before it in the same range.


def read_fully(part_at: Fetch, start: int, stop: int) -> Bytes:
    """The bytes from `start` to `stop`, from a function that may give only the first of them at each call."""
    parts = []
    while start < stop:
        parts.append(part_at(start, stop))
        start += len(parts[-1])
    return parts[0] if len(parts) == 1 else b"".join(parts)


def plan_requests(ranges: ByteRanges, size: int) -> list[RangeRequest]:
    """Requests that cover `ranges`, in the file's order. Long ranges are cut, and short neighbours share a request."""
    wanted = _without_overlap(ranges, size)
    total = sum(stop - start for start, stop in wanted)
    coalesced = _ranges_to_coalesce(wanted, total)
    requests: list[RangeRequest] = []
    can_grow = False
    for index, (start, stop) in enumerate(wanted):
        length = stop - start
        max_length = min(MAX_REQUEST_BYTES, max(_MIN_SPLIT_BYTES, _INTERLEAVED_BYTES * length // total))
        if length > max_length:
            count, previous = -(-length // max_length), None
            for cut in range(count):
                end = start + length * (cut + 1) // count
                previous = RangeRequest(start + length * cut // count, end, cut / count, [end], previous)
                requests.append(previous)
        elif can_grow and index in coalesced and stop - requests[-1].start <= MAX_REQUEST_BYTES:
            requests[-1].stop = stop
            requests[-1].ends.append(stop)
        else:
            requests.append(RangeRequest(start, stop, 0, [stop]))
        can_grow = length <= max_length
    return requests


def _without_overlap(ranges: ByteRanges, size: int) -> list[tuple[int, int]]:
    wanted: list[tuple[int, int]] = []
    for start, stop in sorted((max(0, int(start)), min(int(stop), size)) for start, stop in ranges):
        if wanted and start < wanted[-1][1]:
            wanted[-1] = (wanted[-1][0], max(stop, wanted[-1][1]))
        elif start < stop:
            wanted.append((start, stop))
    return wanted


def _ranges_to_coalesce(wanted: list[tuple[int, int]], total: int) -> set[int]:
    """The ranges worth joining to the one before: the narrowest gaps, until they add a quarter to the bytes."""
    coalesced, spare = set(), total // 4
    for gap, index in sorted((wanted[index][0] - wanted[index - 1][1], index) for index in range(1, len(wanted))):
        if (spare := spare - gap) < 0:
            break
        coalesced.add(index)
    return coalesced


def allocate(count: int) -> memoryview:
    """A buffer for an answer. Large ones are mapped: what `malloc` frees in many threads stays with the process."""
    if count < _MIN_MAPPED_BYTES:
        return memoryview(bytearray(count))
    if not MAX_REQUEST_BYTES // 2 <= count <= MAX_REQUEST_BYTES:
        return memoryview(mmap.mmap(-1, count, mmap.MAP_PRIVATE))
    try:
        mapped = _spare_maps.pop()
    except IndexError:
        mapped = mmap.mmap(-1, MAX_REQUEST_BYTES, mmap.MAP_PRIVATE)
    memory = np.frombuffer(mapped, np.uint8)
    weakref.finalize(memory, _spare_maps.append, mapped).atexit = False  # Once the last view of it has gone.
    return memory.data[:count]
