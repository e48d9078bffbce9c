"""Lets one process on a machine do work that the others can then use."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def one_process(result: Path) -> Iterator[None]:
    """Makes others who want `result` wait. The lock only saves work, so it is done without if it must be."""
    from filelock import FileLock

    with ExitStack() as held:
        with suppress(OSError, NotImplementedError):
            held.enter_context(FileLock(f"{result}.lock"))
        yield
