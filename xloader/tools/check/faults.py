"""The faults that `xloader check` finds, and the log that gathers them."""

import posixpath
import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from xloader.errors import DataError, Error, StorageError
from xloader.layouts.metadata.manifest import MANIFEST_NAME
from xloader.layouts.partitions import table_folder
from xloader.storage import File
from xloader.storage.context import ReadContext
from xloader.storage.filenames import natural_key

FAULT_KINDS = ("damaged", "unreadable", "mismatched", "missing")

_MAX_LISTED_PER_FILE = 100
_METADATA_NAMES = ("dataset_info.json", "features.json", "_common_metadata", MANIFEST_NAME)


@dataclass(frozen=True)
class FileFault:
    """Something wrong with a file. `kind` is one of `FAULT_KINDS`. `problem` names the file and the place."""

    file: str
    kind: str
    problem: str


class FaultLog:
    """The faults met so far, from any thread. Each place in a file counts once."""

    def __init__(self) -> None:
        self._listed: list[FileFault] = []
        self._places: dict[str, set[str]] = defaultdict(set)
        self._lock = threading.Lock()

    def __contains__(self, url: str) -> bool:
        return url in self._places

    def __len__(self) -> int:
        return len(self._listed)

    @property
    def faults(self) -> list[FileFault]:
        return sorted(self._listed, key=lambda fault: natural_key(fault.file))

    @property
    def unlisted(self) -> int:
        return sum(map(len, self._places.values())) - len(self._listed)

    def add(self, url: str, problem: object, kind: str = "damaged", place: str | None = None) -> None:
        with self._lock:
            places, place = self._places[url], place or str(problem)
            if place not in places and len(places) < _MAX_LISTED_PER_FILE:
                self._listed.append(FileFault(url, kind, str(problem)))
            places.add(place)

    def add_error(self, url: str, error: Error) -> None:
        self.add(url, error, "unreadable" if isinstance(error, StorageError) else "damaged")

    def add_once(self, url: str, error: Error) -> None:
        """Notes a file or folder that is missing or cannot be listed, unless it has a fault already."""
        if url not in self:
            self.add(url, error, "unreadable" if isinstance(error, StorageError) else "missing")

    def add_if_in_metadata(self, error: Error, files: Sequence[File]) -> bool:
        """Notes an error that names a metadata file of `files`, and says whether it does."""
        if any(url.endswith(".labels.txt") and url in str(error) for url in self._places):  # Listed as unreadable.
            return True
        for store, folder in dict.fromkeys((file.store, file.folder) for file in files):
            for name in _METADATA_NAMES:
                for url in (store.url(posixpath.join(place, name)) for place in (folder, table_folder(folder))):
                    if url in str(error):
                        self.add_error(url, error)
                        return True
        return False


class FaultLoggingContext(ReadContext):
    """A context that logs every fault, and lets the read go on."""

    def __init__(self, log: FaultLog, files: Sequence[File]) -> None:
        super().__init__(max_errors=1 << 62)
        self._log, self._urls = log, {file.url for file in files}

    def tolerate(self, error: DataError, place: str) -> None:
        url = place
        while url not in self._urls and ", " in url:  # A place is a file, and then what narrows it down.
            url = url.rpartition(", ")[0]
        self._log.add(url, error, place=place)
