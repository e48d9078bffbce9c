"""What pyarrow's and fsspec's clients say, and what they keep in their caches."""

import json
import re
import urllib.error
import urllib.request
from email.utils import formatdate

import fsspec
import pyarrow.fs as pafs
import pytest
from aiohttp import web as aioweb
from fsspec.asyn import AsyncFileSystem
from fsspec.implementations.dirfs import DirFileSystem
from support.proxy import Proxy
from support.servers import HOST, http_server

from xloader.errors import PathError, StorageError, UsageError
from xloader.storage import azure, resolve
from xloader.storage.context import ReadContext
from xloader.storage.remote.error_kinds import ErrorKind, classify_error, retry_after
from xloader.storage.urls import split_url

MISLEADING = [
    "status=NOT_FOUND/ACCESS_DENIED/HTTP status 400/NETWORK_CONNECTION",
    "AWS Error ACCESS_DENIED during GetObject operation: no",
    "Azure Error: [BlobNotFound] 404",
]


def read(file):
    return file.read(ReadContext())


def azure_client(port):
    endpoints = {f"{api}_storage_authority": f"{HOST}:{port}" for api in ("blob", "dfs")}
    schemes = {f"{api}_storage_scheme": "http" for api in ("blob", "dfs")}
    return pafs.AzureFileSystem("account", account_key="a2V5", **endpoints, **schemes)


@pytest.mark.parametrize("key", MISLEADING)
def test_a_key_has_no_say_in_what_an_error_means(s3, key):
    s3.put(key, b"data")
    faults = iter(["503", "reset"])
    s3.proxy.spoil = lambda request: next(faults, None)
    (file,) = resolve(s3.url(key))
    faults = iter(["503", "500"])
    assert read(file) == b"data"
    s3.proxy.spoil = lambda request: "403"
    with pytest.raises(StorageError, match="Check the credentials"):
        read(file)
    s3.proxy.spoil = lambda request: None
    s3.remove(key)
    with pytest.raises(PathError, match="has been removed"):
        read(file)


@pytest.mark.parametrize(
    ("status", "fault"), [(403, ErrorKind.DENIED), (400, ErrorKind.PERMANENT), (503, ErrorKind.TRANSIENT)]
)
@pytest.mark.parametrize("cloud", ["google", "azure"])
def test_the_errors_of_the_other_clouds(tmp_path, cloud, status, fault):
    @aioweb.middleware
    async def fail(request, handler):
        about = json.dumps({"error": {"code": status, "message": f"not {request.path}"}})
        return aioweb.Response(status=status, text=about, headers={"retry-after-ms": "1"})

    path = f"box/{MISLEADING[0]}"
    with http_server(tmp_path, [fail]) as port:
        google = f"gs://anonymous@box?endpoint_override={HOST}:{port}&scheme=http&retry_limit_seconds=1"
        client = azure_client(port) if cloud == "azure" else pafs.FileSystem.from_uri(google)[0]
        with pytest.raises((OSError, ValueError)) as caught:
            client.open_input_file(path)
    assert classify_error(caught.value, path) is fault


def test_a_status_is_found_behind_another_error(tmp_path):
    import botocore.exceptions
    import requests

    @aioweb.middleware
    async def busy(request, handler):
        return aioweb.Response(status=503, headers={"Retry-After": "7"})

    with http_server(tmp_path, [busy]) as port:
        url = f"http://{HOST}:{port}/a"
        with pytest.raises(FileNotFoundError) as of_fsspec:
            fsspec.filesystem("http").info(url)
        with pytest.raises(requests.HTTPError) as of_requests:
            requests.get(url).raise_for_status()
        with pytest.raises(urllib.error.HTTPError) as of_urllib:
            urllib.request.urlopen(url)
    about = {"HTTPStatusCode": 503, "HTTPHeaders": {"retry-after": "7"}}
    of_botocore = botocore.exceptions.ClientError({"ResponseMetadata": about}, "GetObject")
    for error in (of_fsspec.value, of_requests.value, of_urllib.value, of_botocore):
        assert (classify_error(error, "a"), retry_after(error)) == (ErrorKind.TRANSIENT, 7)


def show_times(s3, listed, described):
    """Makes every object's time `listed[0]` seconds after 1970 in a listing, and `described[0]` elsewhere."""

    def edit(headers, body):
        for name in [name for name in headers if name.lower() == "last-modified"]:
            headers[name] = formatdate(described[0], usegmt=True)
        return re.sub(rb"(?<=<LastModified>)[^<]*", b"1970-01-01T00:00:%06.3fZ" % listed[0], body)

    s3.proxy.spoil = lambda request: setattr(request, "edit", edit)


def test_a_store_that_rounds_times_up_is_read_and_its_changes_are_noticed(s3):
    for name in "abc":
        s3.put(f"d/{name}", name.encode())
    listed, described = [10.4], [11]
    show_times(s3, listed, described)
    files = resolve(s3.url("d"))
    s3.proxy.requests.clear()
    assert list(map(read, files)) == [b"a", b"b", b"c"]
    assert sum("list-type" in request.path for request in s3.proxy.requests) == 1
    listed[0], described[0] = 11.1, 12
    with pytest.raises(StorageError, match="written again"):
        read(files[0])


def test_a_change_in_the_next_second_is_not_taken_for_rounding(s3):
    s3.put("d/a", b"a")
    listed, described = [10.4], [10]
    show_times(s3, listed, described)
    (file,) = resolve(s3.url("d"))
    assert read(file) == b"a"
    listed[0], described[0] = 11.1, 11
    with pytest.raises(StorageError, match="written again"):
        read(file)


@pytest.mark.parametrize(
    "url",
    [
        "abfs://box/data/a",
        "abfss://account@box/data/a",
        "abfs://box@account.dfs.core.windows.net/data/a",
        "abfs://box@account.blob.core.chinacloudapi.cn/data/a",
        "abfs://account.blob.core.windows.net/box/data/a",
        "abfs://account@127.0.0.1:1/box/data/a",
    ],
)
def test_each_form_of_azures_urls_reaches_its_container(url):
    with Proxy(None) as proxy:
        proxy.spoil = lambda request: "403"
        with pytest.raises(StorageError, match="Check the credentials"):
            resolve(url, azure_client(proxy.port))
    assert {re.match(r"/account/(\w+)", request.path)[1] for request in proxy.requests} == {"box"}


@pytest.mark.parametrize(
    ("url", "given", "message"),
    [
        ("abfs://box/a", False, r"abfs://box@account\.dfs"),
        ("abfs://other@box/a", True, "another storage account"),
        ("abfs://box@other.dfs.core.windows.net/a", True, "another storage account"),
    ],
)
def test_a_container_is_never_looked_for_in_the_wrong_account(url, given, message):
    with pytest.raises(UsageError, match=message):
        resolve(url, azure_client(1) if given else None)


def test_pyarrow_is_told_the_endpoints_of_azures_other_clouds():
    address = azure.for_pyarrow(split_url("abfss://box@me.dfs.core.chinacloudapi.cn/a?sig=x")[0])
    options = ["blob_storage_authority=.blob.core.chinacloudapi.cn", "dfs_storage_authority=.dfs.core.chinacloudapi.cn"]
    assert address.with_credentials("/") == f"abfss://me.blob.core.windows.net/?{'&'.join(options)}&sig=x"


class Listed(fsspec.AbstractFileSystem):
    """Like FTP's, it describes a file from the cached listing of its folder."""

    cachable, protocol = False, "listed"

    def __init__(self):
        super().__init__()
        self.files, self.listings = {"top/d/a": b"a", "top/other/b": b"b"}, []

    def facts(self, path):
        if data := self.files.get(path):
            return {"name": path, "type": "file", "size": len(data), "etag": data.hex(), "mtime": data[0]}
        return {"name": path, "type": "directory", "size": 0}

    def ls(self, path, detail=True, **options):
        if path not in self.dircache:
            self.listings.append(path)
            inside = {match[0] for name in self.files if (match := re.match(f"{path}/?[^/]+", name))}
            self.dircache[path] = list(map(self.facts, inside))
        return self.dircache[path]

    def invalidate_cache(self, path=None):
        self.dircache.pop(path, None) if path else self.dircache.clear()

    def cat_file(self, path, start=None, end=None, **options):
        return self.files[path][start:end]


class Refreshing(Listed):
    """Like those of S3, Azure and the Hugging Face Hub, it can ask about one file. There it quotes the ETag."""

    def info(self, path, refresh=False, **options):
        facts = self.facts(path) if refresh else super().info(path)
        return facts | {"etag": f'"{facts.get("etag")}"'}


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("kind", [Listed, Refreshing])
def test_a_read_sees_changes_and_leaves_other_listings_cached(kind, is_wrapped):
    client = kind()
    client.ls("top/other")
    (file,) = resolve("d", DirFileSystem("top", client)) if is_wrapped else resolve("top/d", client)
    client.listings.clear()
    assert read(file) == b"a"
    assert "top/other" in client.dircache
    assert client.listings == ([] if kind is Refreshing else ["top/d"])
    client.files["top/d/a"] = b"z"
    with pytest.raises(StorageError, match="written again"):
        read(file)


class Walked(AsyncFileSystem):
    """Asynchronous, but with no listing of a whole tree. Its second folder fails once."""

    cachable, protocol = False, "walked"

    def __init__(self):
        super().__init__()
        self.store, self.faults = Listed(), [ConnectionError()]

    async def _ls(self, path, detail=True, **options):
        if path == "top/other" and self.faults:
            raise self.faults.pop()
        return self.store.ls(path)

    async def _info(self, path, **options):
        return self.store.facts(path)


def test_a_folder_that_fails_to_list_is_not_left_out():
    assert [file.name for file in resolve("top", Walked())] == ["a", "b"]
    assert [file.name for file in resolve("/", DirFileSystem("top", Walked()))] == ["a", "b"]


def test_pyarrows_wrapper_of_an_fsspec_filesystem_hides_no_change():
    client = Listed()
    wrapped = pafs.PyFileSystem(pafs.FSSpecHandler(client))
    (file,) = resolve("top/d/a", wrapped)
    client.files["top/d/a"] = b"longer"
    assert (file.size, resolve("top/d/a", wrapped)[0].size) == (1, 6)
