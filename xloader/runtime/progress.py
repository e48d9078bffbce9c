"""Adds up the work that many threads have done, for whoever shows it."""

import threading
from collections.abc import Callable

# Told how much is done and how much there is in all, from any thread but by one at a time.
ProgressCallback = Callable[[int, int], None]


def progress_counter(total: int, progress: ProgressCallback | None) -> Callable[[int], None]:
    """A function that adds to the work done, from any thread."""
    lock, done = threading.Lock(), 0

    def add(count: int) -> None:
        nonlocal done
        with lock:
            done += count
            if progress:
                progress(done, total)

    return add
