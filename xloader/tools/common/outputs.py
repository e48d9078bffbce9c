"""Checks the places that the commands are told to write, before any work is done."""

import os
from collections.abc import Sequence
from pathlib import Path

from xloader.errors import UsageError
from xloader.storage import File
from xloader.storage.filenames import is_hidden_name
from xloader.storage.paths.globs import matches, split_pattern
from xloader.storage.schemes import locate
from xloader.storage.urls import split_url


def output_file(name: str | os.PathLike[str], suffix: str, what: str) -> Path:
    path = Path(name).expanduser()
    if path.suffix.lower() != suffix or path.is_dir() or not path.parent.is_dir():
        raise UsageError(f"The {what} must be a {suffix} file in a local folder that exists, not {os.fspath(name)!r}.")
    return path


def local_folder(folder: str | os.PathLike[str]) -> Path:
    text = os.fsdecode(folder)
    if not text or ((url := split_url(text)) and url[0].scheme != "file"):
        raise UsageError("convert writes to a local folder. Name one, and copy it to the store afterwards.")
    return Path(locate(text, None)[1]).resolve()


def check_apart(paths: Sequence[str], files: Sequence[File], shard: Path) -> None:
    """Refuses to replace the `files` that are being read, or to write a `shard` that their `paths` would match."""
    target = shard.parent
    local = [file for file in files if not file.remote]
    for file in local:
        if Path(file.path).resolve().is_relative_to(target):
            raise UsageError(f"{target} holds {file.url}, which is being read. Name another folder.")
    for store, path in (locate(text, None) for text in paths if local):
        if store.remote:
            continue
        root, patterns = (path, []) if store.stat_if_allowed(path) else split_pattern(store, path)
        if shard.is_relative_to(real := Path(root).resolve()):
            names = shard.relative_to(real).parts
            ends = (end for end in range(len(names) + 1) if not any(map(is_hidden_name, names[end:])))
            if any(matches(names[:end], patterns) for end in ends):
                raise UsageError(f"{target} lies inside {path}, which would then hold each row twice. Name another.")
