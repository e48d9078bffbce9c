"""`File` and `Store`, the interface of storage. Within a store, paths are absolute and separated by "/"."""

import posixpath
import sys
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import ClassVar, Final

import pyarrow as pa

from xloader.errors import PathError, StorageError
from xloader.storage.byte_ranges import ByteRanges
from xloader.storage.context import ReadContext


class DeniedError(StorageError):
    """A store's refusal of access. To those who may not list them, object stores also refuse what is not there."""


class OutageError(StorageError):
    """A store that keeps failing. Unlike a refusal, it may answer another rank, or the next run."""


@contextmanager
def suppress_refusals() -> Iterator[None]:
    """Ignores storage errors in a look at what the user did not name. Not an outage: the file may be there."""
    try:
        yield
    except OutageError:
        raise
    except StorageError:
        pass


# These two are not `frozen`, which is slow to make: a listing makes one for each file.
@dataclass(slots=True, unsafe_hash=True)
class Entry:
    """A file or folder, as its store describes it."""

    path: Final[str]
    is_folder: Final[bool] = False
    size: Final[int] = 0
    version: Final[str] = ""
    fault: Final[str | None] = None  # Why it is neither, as in "a link to a file that does not exist".
    is_web_page: Final[bool] = False  # Some servers answer any path with their home page.

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


@dataclass(slots=True, unsafe_hash=True)
class File:
    """One version of a file. `size` and `version` (from its modification time or ETag) are as when it was found."""

    store: Final["Store"]
    path: Final[str]
    size: Final[int]
    version: Final[str]
    root: Final[str | None] = None  # The folder that the user named, or the fixed start of their glob.
    named: Final[bool] = False  # The user named this very file, or its set as `name@N`.
    globbed: Final[bool] = False  # A glob picked this very file, and perhaps not its neighbours.
    folder: str = field(init=False, compare=False, repr=False)
    name: str = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        folder, _, self.name = self.path.rpartition("/")
        self.folder = sys.intern(folder if folder and folder[-1] != "/" else posixpath.dirname(self.path))

    @property
    def url(self) -> str:
        """For messages. Holds no credentials."""
        return self.store.url(self.path)

    @property
    def remote(self) -> bool:
        return self.store.remote

    def open(self, context: ReadContext, ranges: ByteRanges | None = None) -> pa.NativeFile:
        """A seekable file. `ranges` are the (start, stop) bytes to be read, each forward, perhaps interleaved."""
        return self.store.open(self, context, ranges)

    def read(self, context: ReadContext, start: int = 0, stop: int | None = None) -> bytes:
        """The bytes from `start` to `stop`, or to the file's end if that comes first."""
        stop = self.size if stop is None else min(stop, self.size)
        if start >= stop:
            return b""
        with self.open(context, [(start, stop)]) as opened:
            opened.seek(start)
            return opened.read(stop - start)

    def changed(self, how: str) -> StorageError:
        return StorageError(
            f"{self.url} has changed since the dataset was opened: {how}. "
            "Leave the files alone during a run, or open the dataset again."
        )

    def check_unchanged(self, size: int, version: str) -> None:
        if size != self.size:
            raise self.changed(f"it had {self.size:,} bytes and now has {size:,}")
        if version != self.version:
            raise self.changed("it has been written again")


class Store(ABC):
    """A filesystem. Hashable and picklable, and usable from any thread and after a fork."""

    remote: ClassVar[bool]
    identity = ""  # Tells a store from another with the same URLs, such as one bucket name at two endpoints.

    @abstractmethod
    def url(self, path: str) -> str:
        """Names a path in a message. Holds no credentials."""

    @abstractmethod
    def stat(self, path: str) -> Entry | None:
        """What is at `path`, if anything."""

    @abstractmethod
    def children(self, folder: str) -> list[Entry]:
        """The files and folders directly in `folder`, hidden ones too, in no order. Empty if it is not a folder."""

    @abstractmethod
    def walk(self, folder: str) -> Iterable[Entry]:
        """The files at any depth under `folder`, in no order, without hidden files and hidden folders."""

    @abstractmethod
    def open(self, file: File, context: ReadContext, ranges: ByteRanges | None) -> pa.NativeFile: ...

    @abstractmethod
    def write(self, path: str, data: bytes) -> None:
        """Makes or replaces a file. Others see all of it or none."""

    @abstractmethod
    def delete(self, path: str) -> None:
        """Removes a file, if it is there."""

    def check_writable(self, path: str) -> None:  # noqa: B027
        """Raises if nothing can ever be written here, so that a writer need not start."""

    def home(self, file: File) -> str:
        """A file's place, which none of its copies has. There, a new version means a new writing. Empty if unknown."""
        return ""

    def split_folder(self, folder: str) -> tuple[str, str] | None:
        """The folder that holds `folder` on the same volume or bucket, and its name there. None at the top of one."""
        parent, name = posixpath.split(folder)
        return (parent, name) if name else None

    def stat_each(self, paths: Iterable[str]) -> Generator[Entry | None, None, None]:
        return (self.stat(path) for path in paths)

    def stat_if_allowed(self, path: str) -> Entry | None:
        """`stat`, or None if this user may not ask: for a guess at a path that the user did not name."""
        try:
            return self.stat(path)
        except DeniedError:
            return None

    def find(self, path: str) -> File | None:
        """The file at `path`, if there is one that this user may see."""
        entry = self.stat_if_allowed(path)
        if entry is None or entry.is_folder or entry.fault or entry.is_web_page:
            return None
        return File(self, entry.path, entry.size, entry.version)

    def children_if_allowed(self, folder: str) -> list[Entry]:
        """The `children` of `folder`, or none if this user may not list it."""
        try:
            return self.children(folder)
        except DeniedError:
            return []

    def removed(self, path: str) -> PathError:
        return PathError(f"{self.url(path)} has been removed since the dataset was opened.")
