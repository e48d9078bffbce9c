"""The one file of a backup. It is replaced whole, so a kill at any moment leaves the old one or the new one."""

import os
import posixpath
import tempfile
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from xloader.keras import ranks
from xloader.storage import File
from xloader.storage.context import ReadContext
from xloader.storage.schemes import locate

NAME = "backup.weights.h5"
_DRAFT = ".{}." + NAME


class BackupFile:
    """A backup in a local or remote folder, which only the first rank touches."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._store, self._folder = locate(os.fspath(folder), None)
        self._path = posixpath.join(self._folder, NAME)
        self.url = self._store.url(self._path)

    def fetch(self, scratch: Path) -> Path | None:
        """A copy in the folder `scratch`, on every rank, if there is a backup."""
        content = b""
        if ranks.placement().rank == 0 and (entry := self._store.stat(self._path)) and entry.size:
            content = File(self._store, entry.path, entry.size, entry.version).read(ReadContext())
        if not (content := ranks.broadcast(content)):
            return None
        (scratch / NAME).write_bytes(content)
        return scratch / NAME

    def replace(self, write: Callable[[Path], None]) -> None:
        """`write` makes the new backup at a local path."""
        if ranks.placement().rank:
            return
        if self._store.remote:
            with tempfile.TemporaryDirectory() as scratch:
                write(draft := Path(scratch, NAME))
                self._store.write(self._path, draft.read_bytes())
            return
        Path(self._folder).mkdir(parents=True, exist_ok=True)
        draft = Path(self._folder, _DRAFT.format(uuid.uuid4().hex))
        try:
            write(draft)
            with draft.open("rb+") as written:
                os.fsync(written.fileno())  # Or a crash of the machine could keep the new name without the bytes.
            draft.replace(self._path)
        finally:
            draft.unlink(missing_ok=True)

    def delete(self) -> None:
        """Also deletes the drafts of killed runs, and the folder if nothing else is in it."""
        if ranks.placement().rank == 0 and self._store.remote:
            self._store.delete(self._path)
        elif ranks.placement().rank == 0:
            for path in (Path(self._path), *Path(self._folder).glob(_DRAFT.format("*"))):
                path.unlink(missing_ok=True)
            with suppress(OSError):
                if not Path.cwd().samefile(self._folder):
                    Path(self._folder).rmdir()
        ranks.gather(None)  # No rank returns while the backup is still there.
