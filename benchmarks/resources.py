"""The memory, threads and descriptors that this process holds, and the page cache, on Linux."""

import multiprocessing
import os
import re
from pathlib import Path


def _mib(file: str, field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+) kB", Path(file).read_text())[0]) / 1024


def resident_mib() -> float:
    return _mib("/proc/self/status", "VmRSS")


def peak_mib() -> float:
    """This process's high-water mark, plus what its worker processes now hold for themselves."""
    workers = multiprocessing.active_children()
    private = sum(_mib(f"/proc/{worker.pid}/smaps_rollup", "Private_Dirty") for worker in workers)
    return _mib("/proc/self/status", "VmHWM") + private


def threads() -> int:
    return len(os.listdir("/proc/self/task"))


def descriptors() -> int:
    return len(os.listdir("/proc/self/fd"))


def evict(files: list[str]) -> None:
    """Drops `files` from the page cache."""
    for path in files:
        with open(path, "rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def bytes_read() -> int:
    """What this process's system calls have read so far, from any file."""
    return int(Path("/proc/self/io").read_text().split()[1])
