"""Stores reached through a filesystem object of pyarrow's or fsspec's."""

import os
import posixpath
import threading
import uuid
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import pyarrow.fs as pafs

from xloader.storage import azure, forks
from xloader.storage.base import Entry, File
from xloader.storage.byte_ranges import Bytes, allocate
from xloader.storage.filenames import is_hidden_name
from xloader.storage.filesystem_options import constructor_options
from xloader.storage.remote import fsspec_listings
from xloader.storage.remote.error_kinds import ErrorKind, classify_error
from xloader.storage.remote.store import RemoteStore, Result
from xloader.storage.remote.versions import is_next_second, unknown_version, version_of_fsspec, version_of_second
from xloader.storage.urls import Address


class ClientStore(RemoteStore):
    """The client knows the file at "/a/b" as `anchor + "a/b"`."""

    def __init__(self, address: Address, filesystem: Any, anchor: str) -> None:
        self.anchor = anchor
        super().__init__(address, filesystem)

    def _start_afresh(self) -> None:
        super()._start_afresh()
        self._rounds_up = False
        self._rounding_locks: dict[int, threading.Lock] = {}

    @abstractmethod
    def _describe(self, path: str) -> Entry | None: ...

    @abstractmethod
    def _listing(self, folder: str, recursive: bool) -> list[Entry]: ...

    @abstractmethod
    def _get(self, file: File, start: int, stop: int) -> Bytes: ...

    @abstractmethod
    def _put(self, path: str, data: bytes) -> None: ...

    @abstractmethod
    def _remove(self, path: str) -> None: ...

    def url(self, path: str) -> str:
        return super().url("/" + path if self.anchor == "/" and not self.address.host else path)

    def stat(self, path: str) -> Entry | None:
        entry = self._retry("look at", path, lambda: self._call(lambda: self._describe(path)))
        self._note_found([entry])
        if entry and not entry.is_folder and not entry.size and self.children_if_allowed(path):
            return Entry(path, is_folder=True)  # The empty object only marks the folder.
        return entry

    def children(self, folder: str) -> list[Entry]:
        return self._entries(folder, recursive=False)

    def walk(self, folder: str) -> list[Entry]:
        return _data_files(folder, self._entries(folder, recursive=True))

    def write(self, path: str, data: bytes) -> None:
        self._retry("write", path, lambda: self._call(lambda: self._put(path, data)))

    def delete(self, path: str) -> None:
        def remove() -> None:
            try:
                self._remove(path)
            except Exception:
                if self._describe(path):  # Each client has its own words for a file that is gone.
                    raise

        self._retry("remove", path, lambda: self._call(remove))

    def _entries(self, folder: str, recursive: bool) -> list[Entry]:
        def listing() -> list[Entry]:
            try:
                return [entry for entry in self._listing(folder, recursive) if entry.path != folder]
            except (FileNotFoundError, NotADirectoryError) as error:
                if classify_error(error, folder) is ErrorKind.TRANSIENT:
                    raise
                return []

        entries = self._retry("list", folder, lambda: self._call(listing))
        self._note_found(entries)
        return entries

    def _read_some(self, file: File, start: int, stop: int) -> Bytes:
        def read() -> Bytes:
            try:
                data = self._get(file, start, stop)
            except Exception as error:
                if classify_error(error, file.path) is not ErrorKind.TRANSIENT:
                    self._check_version(file, self._describe(file.path))  # A change may be the cause.
                raise
            # These clients cannot ask for one version. But if it is still there after the read, it is what was read.
            self._check_version(file, self._describe(file.path))
            return data

        return self._call(read)

    def _check_version(self, file: File, now: Entry | None) -> None:
        if now and now.size == file.size and is_next_second(file.version, now.version) and self._is_rounding(file):
            return
        super()._check_version(file, now)

    def _is_rounding(self, file: File) -> bool:
        """Swift lists 12:00:00.4, but gives 12:00:01 for the file itself. After a change, the listing differs too.

        On such a store, the next second stands for a time before the end of this one, and no read starts before that.
        """
        with self._rounding_locks.setdefault(os.getpid(), threading.Lock()):
            if not self._rounds_up:
                listed = self._listing(file.folder, recursive=False)
                self._rounds_up = Entry(file.path, size=file.size, version=file.version) in listed
            return self._rounds_up

    def _classify(self, error: Exception, path: str) -> ErrorKind:
        return classify_error(error, path) or ErrorKind.TRANSIENT

    def _inner(self, path: str) -> str:
        return (self.anchor + path[1:]).rstrip("/") or self.anchor

    def _outer(self, inner: str) -> str:
        return "/" + (inner.strip("/") + "/").removeprefix(self.anchor.lstrip("/")).rstrip("/")

    def _draft(self, path: str) -> str:
        return self._inner(posixpath.join(posixpath.dirname(path), f".{uuid.uuid4().hex}.draft"))


class ArrowStore(ClientStore):
    kind = "ArrowStore"

    def _identify(self) -> bytes:
        container = b""
        if self.address.scheme in azure.SCHEMES and self.anchor and not azure.is_in_public_cloud(self.address):
            # Such a URL may show a container without the account that it is in.
            container = repr(azure.account_and_container(self.address)).encode()
        if self.filesystem is not None:
            return super()._identify() + container
        endpoints = [os.environ.get(name) for name in ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "HADOOP_CONF_DIR")]
        return repr([self.address.query, endpoints]).encode() + container

    def _start_afresh(self) -> None:
        super()._start_afresh()
        self._handle = lru_cache(maxsize=256)(self._open_handle)
        self._lister = cache(self._connect_to_list)

    def _call(self, function: Callable[[], Result]) -> Result:
        return super()._call(lambda: forks.requests.run(function))

    def _connect(self) -> pafs.FileSystem:
        address = self.address
        if address.scheme in ("gs", "gcs") and "retry_limit_seconds" not in address.query:
            # Left alone, Google's client tries for 15 minutes before it reports anything.
            address = replace(address, query=f"{address.query}&retry_limit_seconds=5".lstrip("&"))
        if address.scheme in ("s3a", "s3n"):
            address = replace(address, scheme="s3")
        if address.scheme in azure.SCHEMES:
            address = azure.for_pyarrow(address)
        client = pafs.FileSystem.from_uri(address.with_credentials("/"))[0]
        if client.type_name != "s3":
            return client
        # From a URL, S3's client makes dozens of tries, and an exit waits for them all.
        return _with_tries(client, 1)

    def _connect_to_list(self, process: int) -> pafs.FileSystem:
        """Without a second try of the client's own, one bad page would restart a long listing."""
        client = self.client()
        return _with_tries(client, 2) if self.filesystem is None and client.type_name == "s3" else client

    def _describe(self, path: str) -> Entry | None:
        if wrapped := self._wrapped_fsspec():
            fsspec_listings.forget_file(wrapped, self._inner(path))
        info = self.client().get_file_info(self._inner(path))
        return None if info.type == pafs.FileType.NotFound else self._entry(path, info)

    def _listing(self, folder: str, recursive: bool) -> list[Entry]:
        if wrapped := self._wrapped_fsspec():
            fsspec_listings.forget_folder(wrapped, self._inner(folder), recursive)
        selector = pafs.FileSelector(self._inner(folder), allow_not_found=True, recursive=recursive)
        return [self._entry(self._outer(info.path), info) for info in self._lister(os.getpid()).get_file_info(selector)]

    def _wrapped_fsspec(self) -> Any:
        handler = getattr(self.client(), "handler", None)
        return handler.fs if isinstance(handler, pafs.FSSpecHandler) else None

    def _entry(self, path: str, info: pafs.FileInfo) -> Entry:
        if info.type == pafs.FileType.Directory:
            return Entry(path, is_folder=True)
        if info.size is None:
            return Entry(path, fault="not a file of a known size")
        version = unknown_version() if info.mtime_ns is None else version_of_second(info.mtime_ns // 10**9)
        return Entry(path, size=info.size, version=version)

    def _get(self, file: File, start: int, stop: int) -> Bytes:
        if self.client().type_name in ("s3", "abfs"):
            # Such a handle costs a request to make and, unlike the others, holds no connection.
            return _read_range(self._handle(os.getpid(), file.path, file.size, file.version), start, stop)
        with self.client().open_input_file(self._inner(file.path)) as opened:
            return _read_range(opened, start, stop)

    def _open_handle(self, process: int, path: str, size: int, version: str) -> Any:
        return self.client().open_input_file(self._inner(path))

    def _put(self, path: str, data: bytes) -> None:
        client = self.client()
        # Azure shows an empty file until the write ends, but most of its accounts cannot move one.
        whole_or_not_at_all = client.type_name in ("s3", "gcs", "abfs")
        target = self._inner(path) if whole_or_not_at_all else self._draft(path)
        with client.open_output_stream(target, compression=None) as output:
            output.write(data)
        if not whole_or_not_at_all:
            client.move(target, self._inner(path))

    def _remove(self, path: str) -> None:
        self.client().delete_file(self._inner(path))


class FsspecStore(ClientStore):
    kind = "FsspecStore"

    def _connect(self) -> Any:
        raise NotImplementedError("An fsspec store is always given its filesystem.")

    def _describe(self, path: str) -> Entry | None:
        try:
            return self._entry(path, fsspec_listings.fresh_info(self.client(), self._inner(path)))
        except (FileNotFoundError, NotADirectoryError) as error:
            if classify_error(error, path) is ErrorKind.TRANSIENT:
                raise
            return None

    def _listing(self, folder: str, recursive: bool) -> list[Entry]:
        client, inner = self.client(), self._inner(folder)
        is_flat = recursive and fsspec_listings.lists_flat(client)
        fsspec_listings.forget_folder(client, inner, is_flat)
        if is_flat:
            infos = [info | {"name": name} for name, info in client.find(inner, detail=True).items()]
        else:
            infos = client.ls(inner, detail=True)
        entries = [self._entry(self._outer(info["name"]), info) for info in infos]
        if recursive and not is_flat:
            inner_folders = [entry.path for entry in entries if entry.is_folder and entry.path != folder]
            entries += (entry for path in inner_folders for entry in self._listing(path, recursive))
        return entries

    def _entry(self, path: str, info: dict[str, Any]) -> Entry:
        if info["type"] == "directory":
            return Entry(path, is_folder=True)
        if info.get("size") is None:
            return Entry(path, fault="not a file of a known size")
        return Entry(path, size=info["size"], version=version_of_fsspec(info))

    def _get(self, file: File, start: int, stop: int) -> Bytes:
        data = self.client().cat_file(self._inner(file.path), start=start, end=stop)
        if len(data) > stop - start:
            raise NotImplementedError("this filesystem cannot read part of a file")
        return data

    def _put(self, path: str, data: bytes) -> None:
        draft = self._draft(path)
        self.client().pipe_file(draft, data)
        self.client().mv(draft, self._inner(path))

    def _remove(self, path: str) -> None:
        self.client().rm_file(self._inner(path))


def _with_tries(client: pafs.S3FileSystem, tries: int) -> pafs.S3FileSystem:
    """A copy of the client that makes so many tries, which no URL can ask for. Failing that, the client itself."""
    if options := constructor_options(client):
        with suppress(TypeError):
            return pafs.S3FileSystem(**options | {"retry_strategy": pafs.AwsStandardS3RetryStrategy(tries)})
    return client


def _read_range(opened: Any, start: int, stop: int) -> Bytes:
    room = allocate(stop - start)
    return room[: opened.get_stream(start, stop - start).readinto(room)]


def _data_files(folder: str, entries: list[Entry]) -> list[Entry]:
    """What `Store.walk` keeps of a flat listing of everything under `folder`."""
    folders = {entry.path[:end] for entry in entries for end, letter in enumerate(entry.path) if letter == "/"}
    return [
        entry
        for entry in entries
        if not entry.is_folder
        and (entry.size or entry.path not in folders)  # Some writers mark a folder with an empty object of its name.
        and not any(map(is_hidden_name, entry.path[len(folder) :].split("/")))
    ]
