"""The cores that Linux's control groups allow this process, as a container's limit on CPU time."""

import math
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_MEMBERSHIP = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")


@cache  # Each epoch asks.
def quota_cores() -> int | None:
    """The lowest quota of the process's group and those above it. A container sees its own group as the topmost."""
    try:
        lines = _MEMBERSHIP.read_text().splitlines()
    except OSError:
        return None
    quotas = []
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            group = PurePosixPath(path.lstrip("/"))
            # Version 2 has one tree. Version 1 has one for each set of controllers, and usually a link named "cpu".
            for tree in {controllers, "cpu"} if controllers else {""}:
                quotas += [_quota(_MOUNT / tree / each) for each in (group, *group.parents)]
    return min(filter(None, quotas), default=None)


def _quota(group: Path) -> int | None:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # No such file, or "max".
            quota, period = (int(word) for name in names for word in (group / name).read_text().split())
            return math.ceil(quota / period) if quota > 0 else None
    return None
