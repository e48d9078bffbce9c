"""An Iceberg table's snapshots. Importing it imports `pyiceberg`."""

import json
import posixpath
import zlib
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pyiceberg.manifest import DataFileContent, FileFormat, read_manifest_list
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.metadata import TableMetadataUtil
from pyiceberg.table.puffin import PuffinFile

from xloader.errors import DataError, printable
from xloader.layouts.tables.base import TableLog, TableSnapshot, sorting_key
from xloader.layouts.tables.iceberg_metadata import current_metadata, read_metadata
from xloader.layouts.tables.iceberg_schema import table_fields
from xloader.layouts.tables.iceberg_storage import CatalogStorage, StoreIO
from xloader.layouts.tables.locations import Place, TableFolder, live_files
from xloader.storage import File
from xloader.storage.context import ReadContext
from xloader.storage.filenames import natural_key
from xloader.storage.parallel import REMOTE_THREADS, map_in_threads
from xloader.utils.ranges import runs_of

_COMPACT = "Have the table rewrite its data files, as Spark's rewrite_data_files does, and read the new snapshot."


class IcebergLog(TableLog):
    """The metadata of a table. A subclass says where it and the table's files are."""

    name, title = "iceberg", "Iceberg"

    def read(self, version: int | None, context: ReadContext) -> TableSnapshot:
        """As in pyiceberg, a chosen snapshot has the schema of its time, and the latest has today's."""
        metadata, place = self._metadata(context, is_sure=version is not None)
        snapshot = metadata.current_snapshot() if version is None else self._snapshot(metadata, version)
        schema = metadata.current_schema_id if version is None or snapshot.schema_id is None else snapshot.schema_id
        return self._read(metadata, place, snapshot, schema, context)

    def read_again(self, identity: Mapping[str, Any], context: ReadContext) -> TableSnapshot:
        metadata, place = self._metadata(context, is_sure=True)
        self.check_same_table(identity, str(metadata.table_uuid))
        snapshot = None if identity["version"] is None else self._snapshot(metadata, identity["version"])
        return self._read(metadata, place, snapshot, identity["schema"], context)

    @abstractmethod
    def _metadata(self, context: ReadContext, *, is_sure: bool) -> tuple[Any, Callable[[str], Place]]:
        """The library's `TableMetadata`, and the way from its locations to files."""

    def _snapshot(self, metadata: Any, version: int) -> Any:
        if snapshot := metadata.snapshot_by_id(version):
            return snapshot
        raise DataError(
            f"The table {self.url} has no snapshot {version}: it has expired, or is later than the metadata that was "
            f"opened. The current one is {metadata.current_snapshot_id}."
        )

    def _read(
        self, metadata: Any, place: Callable[[str], Place], snapshot: Any, schema: int, context: ReadContext
    ) -> TableSnapshot:
        version = snapshot.snapshot_id if snapshot else None
        label = f"snapshot {version} of the table {self.url}"
        io = StoreIO(place, label, context)
        if (columns := metadata.schema_by_id(schema)) is None:
            raise DataError(f"The table {self.url} no longer has its schema {schema}. Read a later snapshot.")
        with self.library_errors(f"snapshot {version}"):
            entries = self._entries(snapshot, io) if snapshot else []
            data = sorted((one for one in entries if one.data_file.content == DataFileContent.DATA), key=_file_order)
            files = [entry.data_file for entry in data]
            places, sizes = [place(file.file_path) for file in files], [file.file_size_in_bytes for file in files]
            if len(set(places)) < len(places):
                raise self.refusal("a data file that it lists twice", _COMPACT)
            live = live_files(places, sizes, place(metadata.location.rstrip("/") + "/"), label)
            deletes = [entry for entry in entries if entry.data_file.content != DataFileContent.DATA]
            deleted, fields = _deleted(data, deletes, io, context), table_fields(metadata, columns, files)
        identity = {"table": str(metadata.table_uuid), "version": version, "schema": schema}
        return TableSnapshot(identity, fields, live, deleted)

    def _entries(self, snapshot: Any, io: StoreIO) -> list[Any]:
        """Those of the live data files and delete files."""
        manifests = list(read_manifest_list(io.new_input(snapshot.manifest_list)))
        if any(manifest.key_metadata for manifest in manifests):
            raise self.refusal("encrypted files", "Write a decrypted copy.")
        with closing(map_in_threads(lambda one: one.fetch_manifest_entry(io), manifests, REMOTE_THREADS)) as listed:
            entries = [entry for some in listed for entry in some]
        for file in (entry.data_file for entry in entries):
            is_data = file.content == DataFileContent.DATA
            if not is_data and file.content != DataFileContent.POSITION_DELETES:
                raise self.refusal("equality deletes", _COMPACT)
            if file.file_format != FileFormat.PARQUET and (is_data or file.file_format != FileFormat.PUFFIN):
                kind = f"{'data' if is_data else 'delete'} files in {FileFormat(file.file_format).value}"
                raise self.refusal(kind, f"Set its format to Parquet. {_COMPACT}")
            if file.key_metadata:
                raise self.refusal("encrypted files", "Write a decrypted copy.")
        return entries


class IcebergInFolder(IcebergLog):
    """A table that was named by its folder, or by one metadata `file` in it."""

    def __init__(self, folder: TableFolder, file: File | None = None) -> None:
        self.url, self._folder, self._file = folder.url, folder, file

    def _metadata(self, context: ReadContext, *, is_sure: bool) -> tuple[Any, Callable[[str], Place]]:
        with self.library_errors("the metadata"):
            file = self._file or current_metadata(self._folder, context, is_sure=is_sure)
            metadata = TableMetadataUtil.parse_raw(json.dumps(read_metadata(file, context)))
        # Metadata that is kept elsewhere does not tell where the table's own folder is.
        is_at_home = "write.metadata.path" not in metadata.properties
        is_at_home &= posixpath.basename(file.folder) == "metadata"
        return metadata, partial(self._folder.place, home=metadata.location if is_at_home else None)


class IcebergInCatalog(IcebergLog):
    """A `pyiceberg` table, with its metadata as it is now."""

    def __init__(self, table: Any, filesystem: object) -> None:
        self._stored, self._storage = table.metadata.model_dump_json(), CatalogStorage(table.io, filesystem)
        store, path = self._storage.place(table.metadata.location)
        self.url = store.url(path)
        if table.catalog and table.catalog.supports_server_side_planning():  # Its server may hold rows back.
            raise self.refusal("server-side scan planning", 'Load its catalog with "scan-planning-mode": "client".')

    def _metadata(self, context: ReadContext, *, is_sure: bool) -> tuple[Any, Callable[[str], Place]]:
        return TableMetadataUtil.parse_raw(self._stored), self._storage.place


def _file_order(entry: Any) -> tuple[Any, ...]:
    """By partition, then as they were committed."""
    file = entry.data_file
    partition = [sorting_key(file.partition[place]) for place in range(len(file.partition))]
    return file.spec_id, partition, entry.sequence_number or 0, natural_key(file.file_path)


def _deleted(
    data: Sequence[Any], deletes: Sequence[Any], io: StoreIO, context: ReadContext
) -> dict[int, NDArray[np.int64]]:
    """A deletion vector holds all the deletes that it replaces, so those that linger beside it do no harm."""
    numbers = {entry.data_file.file_path: number for number, entry in enumerate(data)}
    # Each vector in a Puffin file has an entry of its own.
    files = {entry.data_file.file_path: entry for entry in sorted(deletes, key=lambda one: one.sequence_number or 0)}

    def read(entry: Any) -> list[tuple[int, NDArray[np.int64]]]:
        content = (file := io.find(entry.data_file.file_path)).read(context)
        try:
            found = list(_positions(content, entry.data_file.file_format))
        except (ValueError, OSError) as error:
            raise DataError(
                f"Cannot read the deleted rows in {file.url}: {printable(str(error)[:300]).rstrip('.')}. Restore the "
                "file, or read another snapshot."
            ) from error
        live = ((numbers[path], rows) for path, rows in found if path in numbers)
        return [pair for pair in live if (data[pair[0]].sequence_number or 0) <= (entry.sequence_number or 0)]

    parts: dict[int, list[NDArray[np.int64]]] = {}
    with closing(map_in_threads(read, files.values(), REMOTE_THREADS)) as results:
        for number, rows in (pair for pairs in results for pair in pairs):
            parts.setdefault(number, []).append(rows)
    return {number: np.unique(np.concatenate(some)) for number, some in parts.items()}


def _positions(content: bytes, format: FileFormat) -> Iterator[tuple[str, NDArray[np.int64]]]:
    """The data files that a delete file names, each with some places of rows."""
    if format == FileFormat.PUFFIN:
        puffin = PuffinFile(content)
        for blob in map(puffin.get_blob_payload, puffin.footer.blobs):  # The library does not check them.
            if blob != (len(inner := blob[4:-4])).to_bytes(4, "big") + inner + zlib.crc32(inner).to_bytes(4, "big"):
                raise ValueError("a deletion vector does not match its checksum")
        for vector in deletion_vectors_from_puffin_file(puffin):
            yield vector.referenced_data_file, vector.to_vector().cast(pa.int64()).to_numpy()
        return
    stored = pq.ParquetFile(pa.BufferReader(content), read_dictionary=["file_path"], page_checksum_verification=True)
    for batch in stored.iter_batches(columns=["file_path", "pos"], use_threads=False):
        paths, rows = pc.dictionary_encode(batch["file_path"]), batch["pos"].cast(pa.int64()).to_numpy()
        for run in runs_of(paths.indices.to_numpy()):
            yield paths[run.start].as_py(), rows[run]
