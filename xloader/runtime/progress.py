"""Adds up the work that many threads have done, and shows it."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

QUIET_SECONDS = 2.0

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


@contextmanager
def progress_bar(title: str, total: int, progress: ProgressCallback | None = None) -> Iterator[Callable[[int], None]]:
    """Gives a function that adds to the work done. Without `progress`, a terminal gets a bar once it takes a while."""
    with ExitStack() as cleanup:
        yield progress_counter(total, progress or _terminal_bar(title, cleanup))


def _terminal_bar(title: str, cleanup: ExitStack) -> ProgressCallback:
    due = time.monotonic() + QUIET_SECONDS
    show: Callable[[int], None] | None = None

    def report(done: int, total: int) -> None:
        nonlocal show
        if show is None and time.monotonic() >= due and sys.stderr and sys.stderr.isatty():
            show = _start_bar(title, cleanup, total)
        if show:
            show(done)

    return report


def _start_bar(title: str, cleanup: ExitStack, total: int) -> Callable[[int], None]:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn(title),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = cleanup.enter_context(bar).add_task("", total=total)
    return lambda done: bar.update(task, completed=done)
