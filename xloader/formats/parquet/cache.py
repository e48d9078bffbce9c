"""A cache for what is costly to find out about files, within a fixed amount of memory for the whole process."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")

ENTRY_BYTES = 400  # A key, its place in the table, and the objects around the value.


class SizedCache(Generic[T]):
    """An LRU cache of `capacity` bytes, as `weigh` counts them. The latest value is kept whatever its size."""

    def __init__(self, capacity: int, weigh: Callable[[T], int]) -> None:
        self.capacity, self._weigh = capacity, weigh
        self.clear()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.clear)  # Another thread may hold the lock at the fork.

    def clear(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()
        self.weight = 0

    def find(self, key: Hashable) -> T | None:
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def put(self, key: Hashable, value: T) -> T:
        """Returns the value that is kept, which is another if that came first."""
        weight = ENTRY_BYTES + self._weigh(value)
        with self._lock:
            if key not in self._entries:
                self._entries[key] = value, weight
                self.weight += weight
            kept = self._entries[key][0]
            self._evict()
        return kept

    def grow(self, key: Hashable, more: T) -> None:
        """Counts what has been added to a value."""
        with self._lock:
            if (entry := self._entries.get(key)) is not None:
                self._entries[key] = entry[0], entry[1] + (weight := self._weigh(more))
                self.weight += weight
                self._evict()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        found = self.find(key)
        return self.put(key, make()) if found is None else found

    def _evict(self) -> None:
        while self.weight > self.capacity and len(self._entries) > 1:
            self.weight -= self._entries.popitem(last=False)[1][1]
