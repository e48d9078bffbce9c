"""The store of local files."""

import io
import os
import stat
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from xloader.errors import StorageError, printable
from xloader.storage.base import DeniedError, Entry, File, Store
from xloader.storage.byte_ranges import ByteRanges
from xloader.storage.context import ReadContext
from xloader.storage.filenames import is_hidden_name


def absolute(path: str) -> str:
    """A path that means the same after a `chdir`. Links stay, as the names beside a link are not its target's."""
    parts = Path(os.path.expanduser(path)).absolute().parts
    if ".." not in parts:
        return os.path.join(*parts)
    end = len(parts) - parts[::-1].index("..")  # After a link, ".." is the parent of its target.
    return os.path.join(os.path.realpath(os.path.join(*parts[:end])), *parts[end:])


def sync(file: BinaryIO) -> None:
    """Called before a rename, since the new name must not reach the disk before the content does."""
    file.flush()
    os.fsync(file.fileno())


class LocalStore(Store):
    """The local filesystem. `LOCAL` is its one instance."""

    remote = False

    def __reduce__(self) -> str:
        return "LOCAL"

    def url(self, path: str) -> str:
        return printable(path)

    def stat(self, path: str) -> Entry | None:
        try:
            status = os.stat(path)
        except OSError as error:
            if os.path.islink(path):
                return Entry(path, fault=f"a link to {printable(os.readlink(path))}, which cannot be reached")
            if isinstance(error, FileNotFoundError | NotADirectoryError):
                return None
            raise self._storage_error("look at", path, error) from error
        if stat.S_ISREG(status.st_mode):
            return Entry(path, False, status.st_size, str(status.st_mtime_ns))
        if stat.S_ISDIR(status.st_mode):
            return Entry(path, is_folder=True)
        return Entry(path, fault="a pipe, socket or device")

    def home(self, file: File) -> str:
        try:  # Another machine may keep its copy under the same path.
            return f"{os.stat(os.path.dirname(file.path)).st_ino} {file.url}"
        except OSError:
            return ""

    def split_folder(self, folder: str) -> tuple[str, str] | None:
        real = os.path.realpath(folder)
        return None if os.path.ismount(real) else os.path.split(real)

    def children(self, folder: str) -> list[Entry]:
        try:
            names = os.listdir(folder)
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise self._storage_error("list", folder, error) from error
        prefix = os.path.join(folder, "")
        return [entry for name in names if (entry := self.stat(prefix + name))]

    def walk(self, folder: str) -> Iterator[Entry]:
        pending: list[tuple[str, tuple[Path, ...]]] = [(folder, ())]
        while pending:
            folder, above = pending.pop()
            real = Path(folder).resolve()
            if any(outer.is_relative_to(real) for outer in above):
                continue  # A link that leads back up would never end.
            for entry in self.children(folder):
                if is_hidden_name(entry.name):
                    continue
                if entry.is_folder:
                    pending.append((entry.path, (*above, real)))
                else:
                    yield entry

    def open(self, file: File, context: ReadContext, ranges: ByteRanges | None) -> pa.NativeFile:
        return self._open(file, pa.OSFile)

    def open_raw(self, file: File) -> io.FileIO:
        """For a caller that needs the descriptor, which an `OSFile` gives only in the latest releases of pyarrow."""
        return self._open(file, io.FileIO)

    def _open(self, file: File, opener: Callable[[bytes], Any]) -> Any:
        with ExitStack() as on_failure:
            try:
                opened = on_failure.enter_context(opener(os.fsencode(file.path)))
                status = os.stat(file.path)  # If it is still the same file now, it is the one that was opened.
            except FileNotFoundError as error:
                raise self.removed(file.path) from error
            except OSError as error:
                raise self._storage_error("open", file.path, error) from error
            file.check_unchanged(status.st_size, str(status.st_mtime_ns))
            on_failure.pop_all()
        return opened

    def write(self, path: str, data: bytes) -> None:
        temporary = Path(path).with_name(f".{uuid.uuid4().hex}.draft")
        try:
            temporary.parent.mkdir(parents=True, exist_ok=True)
            with temporary.open("wb") as file:
                file.write(data)
                sync(file)
            temporary.replace(path)
        except OSError as error:
            with suppress(OSError):
                temporary.unlink()
            raise self._storage_error("write", path, error) from error

    def delete(self, path: str) -> None:
        try:
            Path(path).unlink(missing_ok=True)
        except OSError as error:
            raise self._storage_error("remove", path, error) from error

    def _storage_error(self, action: str, path: str, error: OSError) -> StorageError:
        reason = os.strerror(error.errno) if error.errno else printable(error)
        kind = DeniedError if isinstance(error, PermissionError) else StorageError
        return kind(f"Cannot {action} {self.url(path)}: {reason}.")


@dataclass(frozen=True)
class TolerantLocalStore(LocalStore):
    """A local store that hands a folder which it cannot list to `on_fault`, and goes on with the others."""

    on_fault: Callable[[str, StorageError], None]

    def children(self, folder: str) -> list[Entry]:
        try:
            return super().children(folder)
        except StorageError as error:
            self.on_fault(self.url(folder), error)
            return []


LOCAL = LocalStore()
