"""Where rows may wait on disk, and how many bytes of them."""

import math
import os
import tempfile
from pathlib import Path

from xloader.utils.arguments import parse_size


def scratch_folder() -> str:
    if chosen := os.environ.get("XLOADER_SCRATCH"):
        return os.path.expanduser(chosen)
    usual = tempfile.gettempdir()
    return "/var/tmp" if _is_in_memory(usual) else usual


def scratch_limit() -> float:
    limit = os.environ.get("XLOADER_SCRATCH_LIMIT", "").strip()
    return math.inf if not limit else 0 if limit == "0" else parse_size(limit, "XLOADER_SCRATCH_LIMIT")


def _is_in_memory(folder: str) -> bool:
    mounts = Path("/proc/self/mounts")
    lines = [line.split() for line in mounts.read_text(errors="replace").splitlines()] if mounts.exists() else []
    kinds = {point: kind for _, point, kind, *_ in lines}
    path = Path(folder).resolve()
    return next((kinds[str(each)] for each in (path, *path.parents) if str(each) in kinds), None) in ("tmpfs", "ramfs")
