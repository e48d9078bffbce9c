"""Turns the byte ranges that a read needs into requests of a good size."""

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
# Each range that is being read holds a block. With many long ranges, their blocks shrink to share this much.
_INTERLEAVED_BYTES = 16 << 20
_SMALLEST_CUT = 256 << 10
_SMALLEST_MAPPED = 64 << 10
_spare_maps: deque[mmap.mmap] = deque(maxlen=16)  # Pages that have been touched fill ten times faster than new ones.


@dataclass(slots=True)
class RangeRequest:
    """One request."""

    start: int
    stop: int
    due: float  # The part of its range that is read before this block is needed.
    ends: list[int] = field(default_factory=list)  # Where each stretch of wanted bytes in it ends.
    follows: "RangeRequest | None" = None  # The block before it in the same range.


def read_fully(part_at: Fetch, start: int, stop: int) -> Bytes:
    """The bytes from `start` to `stop`, of which `part_at` gives at least the first."""
    parts = []
    while start < stop:
        parts.append(part_at(start, stop))
        start += len(parts[-1])
    return parts[0] if len(parts) == 1 else b"".join(parts)


def plan_requests(ranges: ByteRanges, size: int) -> list[RangeRequest]:
    """Blocks that cover `ranges`, in the file's order. Long ranges are cut, and short neighbours share a block."""
    wanted = _without_overlap(ranges, size)
    total = sum(stop - start for start, stop in wanted)
    bridged = _gaps_to_bridge(wanted, total)
    blocks: list[RangeRequest] = []
    can_grow = False
    for place, (start, stop) in enumerate(wanted):
        length = stop - start
        longest = min(MAX_REQUEST_BYTES, max(_SMALLEST_CUT, _INTERLEAVED_BYTES * length // total))
        if length > longest:
            count, previous = -(-length // longest), None
            for cut in range(count):
                end = start + length * (cut + 1) // count
                previous = RangeRequest(start + length * cut // count, end, cut / count, [end], previous)
                blocks.append(previous)
        elif can_grow and place in bridged and stop - blocks[-1].start <= MAX_REQUEST_BYTES:
            blocks[-1].stop = stop
            blocks[-1].ends.append(stop)
        else:
            blocks.append(RangeRequest(start, stop, 0, [stop]))
        can_grow = length <= longest
    return blocks


def _without_overlap(ranges: ByteRanges, size: int) -> list[tuple[int, int]]:
    wanted: list[tuple[int, int]] = []
    for start, stop in sorted((max(0, int(start)), min(int(stop), size)) for start, stop in ranges):
        if wanted and start < wanted[-1][1]:
            wanted[-1] = (wanted[-1][0], max(stop, wanted[-1][1]))
        elif start < stop:
            wanted.append((start, stop))
    return wanted


def _gaps_to_bridge(wanted: list[tuple[int, int]], total: int) -> set[int]:
    """The ranges worth joining to the one before: the narrowest gaps, until they add a quarter to the bytes."""
    bridged, spare = set(), total // 4
    for gap, place in sorted((wanted[place][0] - wanted[place - 1][1], place) for place in range(1, len(wanted))):
        if (spare := spare - gap) < 0:
            break
        bridged.add(place)
    return bridged


def allocate(count: int) -> memoryview:
    """Room for a block. What `malloc` frees in dozens of threads stays with the process, so large ones are mapped."""
    if count < _SMALLEST_MAPPED:
        return memoryview(bytearray(count))
    if not MAX_REQUEST_BYTES // 2 <= count <= MAX_REQUEST_BYTES:
        return memoryview(mmap.mmap(-1, count, mmap.MAP_PRIVATE))
    try:
        mapped = _spare_maps.pop()
    except IndexError:
        mapped = mmap.mmap(-1, MAX_REQUEST_BYTES, mmap.MAP_PRIVATE)
    room = np.frombuffer(mapped, np.uint8)
    weakref.finalize(room, _spare_maps.append, mapped).atexit = False  # Once the last view of it has gone.
    return room.data[:count]
