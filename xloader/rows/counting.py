"""Reads through a dataset once, on all threads, for what must be known before its first batch."""

from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

from xloader.formats.base import FormatReader
from xloader.runtime.progress import progress_bar
from xloader.runtime.ranks import default_threads
from xloader.runtime.threads import NETWORK_WAITERS, ThreadPool

Part = TypeVar("Part")
Result = TypeVar("Result")


def count_parts(
    title: str,
    reader: FormatReader,
    count: Callable[[Part], Result],
    parts: Sequence[Part],
    rows: Sequence[int],
    threads: int | None,
) -> Generator[Result, None, None]:
    """Yields `count` of each of `parts` in turn. They have so many `rows`, by which a bar shows the progress."""
    threads, waiters = threads or default_threads(), NETWORK_WAITERS * any(file.remote for file in reader.files)
    pool = ThreadPool(threads, waiters)
    try:
        with progress_bar(title, sum(rows)) as on_rows:
            for result, done in zip(pool.in_order(count, parts, 2 * (threads + waiters)), rows, strict=True):
                on_rows(done)
                yield result
    finally:
        pool.stop()
