"""The folder that is written. It opens whole or not at all, and only what xloader wrote is ever removed."""

import hashlib
import os
import posixpath
import re
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from xloader.errors import UsageError
from xloader.formats.tfrecord.index.store import INDEX_NAME
from xloader.layouts.metadata.manifest import (
    JOB_PREFIX,
    MANIFEST_NAME,
    RECEIPT_NAME,
    UNFINISHED_NAME,
    Manifest,
    is_shard_name,
    read_manifest,
)
from xloader.layouts.partitions import table_folder
from xloader.runtime.ranks import find_job
from xloader.storage import File, Store
from xloader.storage.context import ReadContext
from xloader.storage.filenames import is_hidden_name
from xloader.storage.paths.globs import matches, split_pattern
from xloader.storage.schemes import locate

DRAFT_NAME = re.compile(r"\.[0-9a-f]{32}\.draft")  # What a killed `Store.write` leaves.
SIGNAL_NAME = re.compile(rf"_xloader\.(?P<plan>{JOB_PREFIX}[0-9a-f]{{32}})\.(?P<kind>[0-9a-z-]+)")
# The marker's text. With the first, a manifest beside it is of the unfinished write, and of no earlier one.
WRITING, REPLACING = (f"xloader has not finished {verb} this folder.\n".encode() for verb in ("writing", "replacing"))
ONE_WRITER = (
    "Ranks that share a folder must each write a dataset with .shard(), or in one job a generator that loops over it."
)


class Part(NamedTuple):
    """One rank's part of a folder. Parts belong together if they have one `plan`."""

    rank: int
    world_size: int
    plan: str

    @property
    def is_of_a_job(self) -> bool:
        """Whether the ranks run at once, and so can wait for each other."""
        return self.plan.startswith(JOB_PREFIX)


class Shard(NamedTuple):
    """A file that is written. `seen` is that of its `SchemaTracker`, and `features` are those of its Examples."""

    name: str
    rows: int
    size: int
    schema: pa.Schema
    seen: pa.Schema
    features: pa.Schema


class Folder(NamedTuple):
    """A folder in a store."""

    store: Store
    path: str

    @staticmethod
    def of(folder: str | os.PathLike[str]) -> "Folder":
        if not isinstance(folder, str | os.PathLike) or not (text := os.fsdecode(folder)) or "\0" in text:
            raise UsageError("The folder to write must be a path or a URL, as text or a Path. Name one.")
        store, path = locate(text, None)
        store.check_writable(path)
        return Folder(store, path if store.remote else os.path.realpath(path))

    @property
    def url(self) -> str:
        return self.store.url(self.path)

    def child(self, name: str) -> str:
        return posixpath.join(self.path, name)

    def names(self) -> list[str]:
        return sorted(entry.name for entry in self.store.children(self.path))

    def read(self, name: str) -> bytes | None:
        return file.read(ReadContext()) if (file := self.store.find(self.child(name))) else None

    def manifest(self) -> Manifest | None:
        return read_manifest(side, ReadContext()) if (side := self.store.find(self.child(MANIFEST_NAME))) else None


class Destination(ABC):
    """A folder that is being written by one process."""

    def __init__(self, folder: Folder, rank: int = 0) -> None:
        self.folder, self.rank, self.token = folder, rank, uuid.uuid4().hex[:8]

    def name_for(self, number: int, extension: str) -> str:
        """A name that sorts by rank and number, and that no other write has used."""
        return f"part-{self.rank:05}-{number:05}-{self.token}.{extension}"

    @abstractmethod
    def create(self, name: str) -> AbstractContextManager[BinaryIO]:
        """A new file, which is stored if the block ends well."""

    @abstractmethod
    def find(self, name: str) -> File:
        """A file that was created."""

    def gather(self, shards: list[Shard]) -> list[Shard] | None:
        """Given this process's shards, those of all ranks. None if it falls to another rank to commit them."""
        return shards

    @abstractmethod
    def commit(self, manifest: Manifest) -> None:
        """Makes the files that `manifest` lists the folder's content."""


def rewritten_name(name: str) -> str:
    """The name for a shard that is written again. Two ranks that finish together must come to the same."""
    return f"{name.rpartition('-')[0]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}.{name.partition('.')[2]}"


def job_rank() -> int | None:
    """This process's rank, if it is one of several that run the same program."""
    with suppress(UsageError):  # Only `shard()` needs the job's variables to be right.
        return job.rank if (job := find_job()) and job.trains_together else None
    return None


def check_replaceable(
    folder: Folder, overwrite: bool, rank: int | None = None, plan: str | None = None
) -> tuple[list[str], Manifest | None]:
    """The names in a folder that may be written, and its manifest. A `rank` writes alone, and ranks share a `plan`."""
    if (entry := folder.store.stat(folder.path)) and not entry.is_folder:
        raise UsageError(f"{folder.url} is a file, but xloader writes a folder. Name one that is new or empty.")
    names = folder.names() if entry else []
    earlier = folder.manifest() if MANIFEST_NAME in names else None
    listed = set(filter(is_shard_name, earlier.rows if earlier else ()))
    is_under_way = UNFINISHED_NAME in names or any(map(RECEIPT_NAME.fullmatch, names))
    for name in names:
        is_unfinished = is_under_way and is_shard_name(name) and "-of-" not in name
        if not (name in listed or is_unfinished or is_side_name(name)) or (name == INDEX_NAME and not earlier):
            raise UsageError(
                f"{folder.url} holds {name!r}, which xloader did not write and will not remove. "
                "Name a folder that is new or empty."
            )
    if earlier and None not in (earlier.rank, rank) and earlier.rank != rank:
        raise UsageError(
            f"Rank {earlier.rank} wrote {folder.url}, and rank {rank} would replace its rows. {ONE_WRITER} "
            "Otherwise give each rank a folder of its own."
        )
    if earlier and not overwrite and not (UNFINISHED_NAME in names and folder.read(UNFINISHED_NAME) == WRITING):
        is_done = plan and earlier.plan == plan and UNFINISHED_NAME not in names
        raise UsageError(
            f"{folder.url} holds an earlier write{', which is whole and has this part already' if is_done else ''}. "
            "Pass overwrite=True to replace it."
        )
    if not overwrite:
        refuse_other_plans(folder, names, plan)
    return names, earlier


def refuse_other_plans(folder: Folder, names: Iterable[str], plan: str | None) -> None:
    """The parts that separate runs have finished are worth keeping. Those of a job that has died are not."""
    plans = {match["plan"] for match in map(RECEIPT_NAME.fullmatch, names) if match}
    if any(other != plan and not other.startswith(JOB_PREFIX) for other in plans):
        raise UsageError(
            f"{folder.url} holds a rank's part of another dataset. Separate runs need the same files, verbs, seed "
            "and world size, and maps with the same code that use the same values, such as a model's weights. "
            "To replace what an earlier run left, run every rank with overwrite=True."
        )


def is_side_name(name: str) -> bool:
    """Whether xloader gives this name to a file that it keeps beside the shards."""
    is_fixed = name in (MANIFEST_NAME, UNFINISHED_NAME, INDEX_NAME)
    return is_fixed or any(pattern.fullmatch(name) for pattern in (RECEIPT_NAME, SIGNAL_NAME, DRAFT_NAME))


def check_apart(files: Sequence[File], folder: Folder) -> None:
    """Refuses to replace the `files` that are being read, or to write inside a folder that was listed for them."""

    def place(store: Store, path: str) -> Path:
        return Path(store.url(path)) if store.remote else Path(path).resolve()

    target, alike = place(*folder), [file for file in files if file.remote == folder.store.remote]
    for file in alike:
        if place(file.store, file.path).is_relative_to(target):
            raise UsageError(f"{folder.url} holds {file.url}, which is being read. Name another folder.")
    listed = (file for file in alike if not file.named and not file.globbed)
    for store, parent, root in {(file.store, file.folder, file.root or "") for file in listed}:
        table = max(table_folder(parent), root, key=len)
        source = place(store, table)
        if target.is_relative_to(source) and not any(map(is_hidden_name, target.relative_to(source).parts)):
            raise _inside(folder, store.url(table))


def check_unmatched(paths: Sequence[str], folder: Folder, extension: str) -> None:
    """Refuses to write local shards that one of `paths`, which are being read, would match."""
    shard = Path(folder.child(f"part-00000-of-00001.{extension}"))
    for store, path in (locate(text, None) for text in paths if not folder.store.remote):
        if store.remote:
            continue
        root, patterns = (path, []) if store.stat_if_allowed(path) else split_pattern(store, path)
        if shard.is_relative_to(real := Path(root).resolve()):
            names = shard.relative_to(real).parts
            ends = (end for end in range(len(names) + 1) if not any(map(is_hidden_name, names[end:])))
            if any(matches(names[:end], patterns) for end in ends):
                raise _inside(folder, path)


def _inside(folder: Folder, source: str) -> UsageError:
    return UsageError(f"{folder.url} lies inside {source}, which would then hold each row twice. Name another.")
