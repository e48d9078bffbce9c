"""Refuses to read the files of a Delta Lake, Iceberg or Hudi table without its log, which says which rows are live."""

import gzip
import json
import posixpath
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from xloader.errors import DataError
from xloader.layouts.base import MALFORMED
from xloader.layouts.partitions import table_folder
from xloader.storage import File, Store
from xloader.storage.base import Entry, suppress_refusals
from xloader.storage.context import ReadContext
from xloader.storage.filenames import natural_key

_DELTA, _HUDI, _ICEBERG = "a Delta Lake", "a Hudi", "an Iceberg"
_LOGS = {"_delta_log": _DELTA, ".hoodie": _HUDI}
_OPEN = "Open that folder alone. Choose its rows with .filter(), and join it to other data with xl.mix."
_EXPORT = (
    "Export a snapshot as plain Parquet, or, if no rows are deleted in place, pass the list of live files that the "
    "table's own library gives."
)
_MAX_REMOTE_FOLDERS = 8
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# With column mapping, Delta Lake puts its files in folders with short random names, and not in partitions.
_RANDOM_PREFIX = re.compile(r"[0-9A-Za-z]{1,3}")
_DELTA_OR_HUDI_DELETES = re.compile(r"deletion_vector_.*\.bin|\..*\.log\.[0-9].*")


class TableFolderError(DataError):
    """Files that were listed in a table's folder."""


def refuse_table_formats(files: Sequence[File], context: ReadContext) -> None:
    """Refuses a table's folder. Files named one by one pass, unless they may hold deleted rows."""
    for store, title, table in _tables_of(file for file in files if not file.named):
        raise TableFolderError(
            f"{store.url(table)} is {title} table. Its folder can hold replaced, deleted and uncommitted rows, which "
            f"only its log tells from live ones. {_EXPORT if title == _HUDI else _OPEN}"
        )
    # Such tables put a UUID in each file's name, so other files cost no look.
    named = [file for file in files if file.named and _UUID.search(file.name)]
    for store, title, table in _tables_of(named):
        with suppress_refusals():
            if deletes := _deletes(store, title, table, named, context):
                raise DataError(
                    f"{store.url(table)} is {title} table that has deleted or changed rows in place, as "
                    f"{store.url(deletes)} shows. Its data files still hold the old rows. "
                    + ("Export a snapshot as plain Parquet." if title == _HUDI else _OPEN)
                )


def _tables_of(files: Iterable[File]) -> Iterator[tuple[Store, str, str]]:
    """Each table's store, kind and folder."""
    listed = {(file.store, file.root, file.folder): file.name for file in files}
    folders: dict[tuple[Store, str], None] = {}
    for (store, root, parent), name in listed.items():
        has_prefix = _RANDOM_PREFIX.fullmatch(posixpath.basename(parent)) and _UUID.search(name)
        above = [posixpath.dirname(parent)] if has_prefix else []
        folders |= dict.fromkeys((store, table_folder(folder)) for folder in (root or parent, *above, parent))
    remote = any(store.remote for store, _ in folders)
    # Iceberg may spread its data over more folders than are looked at.
    likeliest_first = sorted(folders, key=lambda place: posixpath.basename(place[1]) != "metadata")
    for store, folder in islice(likeliest_first, _MAX_REMOTE_FOLDERS if remote else None):
        found = None
        # These places may lie outside what the user named, and so outside what they may read.
        with suppress_refusals():
            found = _table_at(store, folder)
        if found:
            yield store, *found


def _table_at(store: Store, folder: str) -> tuple[str, str] | None:
    for log, title in _LOGS.items():
        if store.stat(posixpath.join(folder, log)):
            return title, folder
    parent, name = posixpath.split(folder)
    return (_ICEBERG, parent) if name in ("data", "metadata") and _iceberg_versions(store, parent) else None


def _iceberg_versions(store: Store, table: str) -> list[Entry]:
    entries = store.children_if_allowed(posixpath.join(table, "metadata"))
    return [entry for entry in entries if entry.name.endswith((".metadata.json", ".metadata.json.gz"))]


def _deletes(store: Store, title: str, table: str, files: Sequence[File], context: ReadContext) -> str | None:
    """A file which shows that rows are deleted in place."""
    if title == _ICEBERG:
        return _iceberg_deletes(store, table, context)
    parents = {file.folder for file in files if file.store == store}
    partitions = sorted(folder for folder in parents if table_folder(folder) == table)
    folders = [table] if title == _DELTA else partitions
    entries: Iterable[Entry] = (entry for folder in folders for entry in store.children_if_allowed(folder))
    if title == _DELTA and len(partitions) < len(parents):  # Its deletion vectors may have random prefixes too.
        entries = store.walk(table)
    return next((entry.path for entry in entries if _DELTA_OR_HUDI_DELETES.fullmatch(entry.name)), None)


def _iceberg_deletes(store: Store, folder: str, context: ReadContext) -> str | None:
    latest = max(_iceberg_versions(store, folder), key=lambda entry: natural_key(entry.name))
    stored = File(store, latest.path, latest.size, latest.version).read(context)
    try:
        table = json.loads(gzip.decompress(stored) if stored.startswith(b"\x1f\x8b") else stored)
        summaries = {snapshot["snapshot-id"]: snapshot["summary"] for snapshot in table["snapshots"]}
        return latest.path if int(summaries[table["current-snapshot-id"]]["total-delete-files"]) else None
    except (*MALFORMED, EOFError, gzip.BadGzipFile, zlib.error):  # Version 1 has no deletes, and need not count them.
        return None
