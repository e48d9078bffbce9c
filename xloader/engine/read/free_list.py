"""The free gaps in a file. Neighbours are joined, so what was freed in one size serves any other."""

from bisect import bisect_left, insort


class FreeList:
    """A best-fit allocator of byte ranges."""

    def __init__(self) -> None:
        self._by_size: list[tuple[int, int]] = []
        self._stop_of: dict[int, int] = {}
        self._start_of: dict[int, int] = {}

    def take(self, size: int) -> int | None:
        """The start of `size` bytes in the smallest gap that has them."""
        best = bisect_left(self._by_size, (size, 0))
        if best == len(self._by_size):
            return None
        room, start = self._by_size[best]
        self._remove(start, start + room)
        if room > size:
            self.add(start + size, start + room)
        return start

    def add(self, start: int, stop: int) -> None:
        if (before := self._start_of.get(start)) is not None:
            self._remove(before, start)
            start = before
        if (after := self._stop_of.get(stop)) is not None:
            self._remove(stop, after)
            stop = after
        self._stop_of[start], self._start_of[stop] = stop, start
        insort(self._by_size, (stop - start, start))

    def _remove(self, start: int, stop: int) -> None:
        del self._stop_of[start], self._start_of[stop]
        del self._by_size[bisect_left(self._by_size, (stop - start, start))]
