"""The folder that `convert` writes. It appears whole or not at all, and only what `convert` wrote is ever removed."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from xloader.errors import StorageError, UsageError
from xloader.formats.tfrecord.index.store import INDEX_NAME
from xloader.layouts.metadata.manifest import MANIFEST_NAME, is_shard_name, read_manifest
from xloader.storage import File
from xloader.storage.context import ReadContext
from xloader.storage.filenames import is_hidden_name
from xloader.storage.local import LOCAL
from xloader.storage.paths.globs import matches, split_pattern
from xloader.storage.schemes import locate
from xloader.storage.urls import split_url


def unfinished(folder: Path, name: str) -> Path:
    """Where to write a shard. Readers pass over such a name, even when they are pointed at the staging folder."""
    return folder / f".{name}"


@contextmanager
def staged(target: Path, overwrite: bool) -> Iterator[Path]:
    """Gives a hidden folder beside `target`, which takes its place if the block ends well."""
    from filelock import FileLock, Timeout

    _check_replaceable(target, overwrite)
    work = target.with_name(f".{target.name}.xloader-convert")
    new, old, lock = work / "new", work / "old", FileLock(work / "lock", timeout=0)
    try:
        work.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise UsageError(f"Another `xloader convert` is writing {target}. Wait for it, or stop it.") from None
    except OSError as error:
        raise StorageError(f"Cannot write in {target.parent}: {error.strerror}. Name a folder elsewhere.") from None
    try:
        _recover(target, old)
        _check_replaceable(target, overwrite)
        _remove(new)
        new.mkdir()
        yield new
        for path in list(new.iterdir()):
            path.rename(new / path.name.removeprefix("."))
        _check_replaceable(target, overwrite)
        if target.exists():
            target.rename(old)
        new.rename(target)
    finally:
        with suppress(OSError):
            _recover(target, old)
            _remove(new)
        lock.release()
        with suppress(OSError):
            (work / "lock").unlink(missing_ok=True)
            work.rmdir()


def _recover(target: Path, old: Path) -> None:
    """Puts back what was moved aside by a run that ended before its own folder was in place."""
    if old.exists() and not target.exists():
        old.rename(target)
    _remove(old)


def _check_replaceable(target: Path, overwrite: bool) -> None:
    if not target.exists():
        return
    if not target.is_dir():
        raise UsageError(f"{target} is a file, but convert writes a folder. Name one that is new or empty.")
    if target == Path.cwd():
        raise UsageError("convert replaces the folder that it writes, so it cannot be the current one. Name a new one.")
    if not (names := sorted(path.name for path in target.iterdir())):
        return
    own = {MANIFEST_NAME, INDEX_NAME}
    if side := LOCAL.find((target / MANIFEST_NAME).as_posix()):
        own |= set(filter(is_shard_name, read_manifest(side, ReadContext()).rows))
    if foreign := [name for name in names if not side or name not in own]:
        raise UsageError(
            f"{target} holds {foreign[0]!r}, which convert did not write and will not remove. "
            "Name a folder that is new or empty."
        )
    if not overwrite:
        raise UsageError(f"{target} holds an earlier conversion. Pass overwrite=True to replace it.")


def _remove(folder: Path) -> None:
    """Fails if the folder holds anything else."""
    if folder.exists():
        for path in list(folder.iterdir()):
            name = path.name.removeprefix(".")
            if name == MANIFEST_NAME or path.name == INDEX_NAME or is_shard_name(name):
                path.unlink()
        folder.rmdir()


def local_folder(folder: str | os.PathLike[str]) -> Path:
    """The absolute path of `folder`, which may be a `file://` URL, but no other."""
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
