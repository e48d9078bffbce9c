"""The progress bar of a long scan."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from xloader.runtime.progress import ProgressCallback, progress_counter

QUIET_SECONDS = 2.0


@contextmanager
def progress_bar(total: int, progress: ProgressCallback | None) -> Iterator[Callable[[int], None]]:
    """Gives a function that adds to the bytes done. Without `progress`, a terminal gets a bar once it takes a while."""
    with ExitStack() as cleanup:
        yield progress_counter(total, progress or _terminal_bar(cleanup))


def _terminal_bar(cleanup: ExitStack) -> ProgressCallback:
    due = time.monotonic() + QUIET_SECONDS
    show: Callable[[int], None] | None = None

    def report(done: int, total: int) -> None:
        nonlocal show
        if show is None and time.monotonic() >= due and sys.stderr and sys.stderr.isatty():
            show = _start_bar(cleanup, total)
        if show:
            show(done)

    return report


def _start_bar(cleanup: ExitStack, total: int) -> Callable[[int], None]:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("Indexing TFRecord files"),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = cleanup.enter_context(bar).add_task("", total=total)
    return lambda done: bar.update(task, completed=done)
