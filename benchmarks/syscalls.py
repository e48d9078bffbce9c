"""Counts a command's reads and writes in each folder, from the system calls that strace sees."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

_CALLS = "read,pread64,readv,preadv,preadv2,write,pwrite64,writev,pwritev,pwritev2"
# Such as: pread64(3<\x2f\x61>, ""..., 4096, 0) = 4096
_LINE = re.compile(r"p?(read|write)\w*\(\d+<((?:\\x\w\w)+)>.* = (\d+)$")


def tracer(logs: Path) -> list[str]:
    """What to put before a command. Each of its threads gets a log in `logs`, with paths in hexadecimal."""
    return ["strace", "--seccomp-bpf", "-ff", "-y", "-xx", "-s0", "-e", f"trace={_CALLS}", "-o", str(logs / "thread")]


def count(logs: Path, folders: Mapping[str, Path]) -> Counter[str]:
    """For each name in `folders`: "NAME read bytes", "NAME read calls", and the same for "write"."""
    starts = {
        name: "".join(f"\\x{byte:02x}" for byte in os.fsencode(folder.resolve()) + b"/")
        for name, folder in folders.items()
    }
    totals: Counter[str] = Counter()
    for log in logs.iterdir():
        with log.open() as lines:
            for call in filter(None, map(_LINE.match, lines)):
                action, path, size = call.groups()
                for name, start in starts.items():
                    if path.startswith(start):
                        totals[f"{name} {action} bytes"] += int(size)
                        totals[f"{name} {action} calls"] += 1
    return totals
