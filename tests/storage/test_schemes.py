import io
import multiprocessing
import pickle
import random
import sys
import traceback
import urllib.request
import uuid
import zipfile

import fsspec
import pyarrow.fs as pafs
import pytest
from aiohttp import web as aioweb
from support.servers import ACCESS_KEY, HOST, SECRET_KEY, gcs_server, http_server, server_process

from xloader.errors import MissingExtraError, PathError, StorageError, UsageError
from xloader.storage import resolve
from xloader.storage.context import CacheSettings, ReadContext
from xloader.storage.schemes import locate

DATA = random.Random(0).randbytes(5 << 20)


def read(file):
    return file.read(ReadContext())


def contents(paths, filesystem=None):
    return [read(file) for file in resolve(paths, filesystem)]


def test_files_folders_globs_and_sets(site):
    names = ["d/k=a b%20c/é#1", "d/t-00000-of-00002.x", "d/t-00001-of-00002.x", "d/z/2.x", "d/z/10.x"]
    for name in [*names, "d/_SUCCESS", "d/_temporary/a.x"]:
        site.put(name, name.encode())
    site.put("d/zero", b"")

    files = resolve(site.url("d"))
    assert [file.url for file in files] == [f"{site.shown}/{name}" for name in [*names, "d/zero"]]
    assert [read(file).decode() for file in files] == [*names, ""]
    for path, expected in [("d/t@2.x", files[1:3]), ("d/**/*.x", files[1:5]), ("d/*/[0-9].x", files[3:4])]:
        assert [(file.path, file.version) for file in resolve(site.url(path))] == [
            (f.path, f.version) for f in expected
        ]
    assert contents([site.url("d/z/10.x"), site.url("d/zero"), site.url("d/z/2.x")]) == [b"d/z/10.x", b"", b"d/z/2.x"]
    listed = {entry.name: entry.is_folder for entry in files[0].store.children_if_allowed(files[0].root)}
    assert (listed["_SUCCESS"], listed["_temporary"]) == (False, True)
    assert files[0].store.find(files[0].root + "/none") is None

    for path, message in [("d/zer", "Did you mean 'zero'"), ("d/t@3.x", "is missing"), ("d/*.y", "No file matches")]:
        with pytest.raises(PathError, match=message):
            resolve(site.url(path))


def test_a_listing_of_several_pages(s3):
    def ask_for_short_pages(request):
        request.path = request.path.replace("max-keys=1000", "max-keys=5")

    s3.proxy.spoil = ask_for_short_pages
    for number in range(17):
        s3.put(f"d/part-{number}", b"x")
    assert [file.name for file in resolve(s3.url("d/part-*"))] == [f"part-{number}" for number in range(17)]
    assert any("continuation-token" in request.path for request in s3.proxy.requests)


def test_objects_that_mark_folders_are_not_files(s3):
    for name, data in [("d", b""), ("d/", b""), ("d/e", b""), ("d/e_$folder$", b""), ("d/e/a", b"a")]:
        s3.put(name, data)
    assert [file.path for file in resolve(s3.url("d"))] == [file.path for file in resolve(s3.url())] == ["/d/e/a"]


def test_s3_from_the_environment_and_as_a_filesystem(s3, monkeypatch):
    s3.put("d/a1", b"a")
    endpoint = f"http://{HOST}:{s3.proxy.port}"
    given = pafs.S3FileSystem(
        access_key=ACCESS_KEY, secret_key=SECRET_KEY, region="us-east-1", endpoint_override=endpoint
    )
    for path in (f"{s3.name}/d", f"s3://{s3.name}/d/a?"):
        assert [(file.url, read(file)) for file in resolve(path, given)] == [(f"{s3.shown}/d/a1", b"a")]
    assert contents("d", pafs.SubTreeFileSystem(s3.name, given)) == [b"a"]

    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", endpoint)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    assert contents(f"s3a://{s3.name}/d/a??region=us-east-1") == [b"a"]
    with pytest.raises(PathError, match="s3://no-such-bucket/d does not exist"):
        resolve("s3://no-such-bucket/d?region=us-east-1")


def test_gcs(tmp_path):
    with gcs_server(tmp_path) as port:
        for name, data in [("d/a", DATA), ("d/e/b", b"b"), ("d/_SUCCESS", b"x")]:
            upload = f"http://{HOST}:{port}/upload/storage/v1/b/bucket/o?uploadType=media&name={name}"
            urllib.request.urlopen(urllib.request.Request(upload, data, {"Content-Type": "x/y"})).close()
        files = resolve(f"gs://anonymous@bucket/d?endpoint_override={HOST}:{port}&scheme=http")
        assert [file.url for file in files] == ["gs://bucket/d/a", "gs://bucket/d/e/b"]
        assert [read(file) for file in files] == [DATA, b"b"]


def test_other_schemes_go_through_fsspec(tmp_path):
    memory, folder = fsspec.filesystem("memory"), uuid.uuid4().hex
    memory.pipe({f"/{folder}/a": b"a", f"/{folder}/e/b": b"b", f"/{folder}/_SUCCESS": b""})
    assert contents(f"memory://{folder}") == contents(f"/{folder}/*", memory) == [b"a", b"b"]
    file = resolve(f"memory://{folder}/a")[0]
    file.store.write(file.path, b"longer")
    with pytest.raises(StorageError, match=f"{folder}/a has changed"):
        read(file)
    memory.rm(folder, recursive=True)

    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("d/a", "zipped")
    (tmp_path / "a.zip").write_bytes(packed.getvalue())
    assert contents(f"zip://d::{tmp_path}/a.zip") == [b"zipped"]


def test_local_filesystems_are_read_directly(tmp_path):
    (tmp_path / "a").write_bytes(b"a")
    for filesystem in (pafs.LocalFileSystem(), fsspec.filesystem("file")):
        assert resolve(tmp_path, filesystem) == resolve(tmp_path)
    (file,) = resolve("a", pafs.SubTreeFileSystem(str(tmp_path), pafs.LocalFileSystem()))
    file.store.write("/b", b"b")
    assert sorted(path.read_bytes() for path in tmp_path.iterdir()) == [b"a", b"b"]


def test_a_write_to_s3(s3):
    s3.put("a", b"a")
    (file,) = resolve(s3.url("a").replace(str(s3.proxy.port), str(s3.proxy.upstream)))
    file.store.write("/index.gz", b"as it is")
    assert s3.client.get_object(Bucket=s3.name, Key="index.gz")["Body"].read() == b"as it is"


def test_a_signed_url_is_sent_as_written(s3):
    s3.put("k=1/a b", DATA)
    url = s3.client.generate_presigned_url("get_object", {"Bucket": s3.name, "Key": "k=1/a b"})
    url = url.replace(f":{s3.proxy.upstream}/", f":{s3.proxy.port}/")
    (file,) = resolve(url)
    assert (file.url, read(file)) == (f"http://{HOST}:{s3.proxy.port}/{s3.name}/k=1/a b", DATA)
    assert {f"{r.method} http://{HOST}:{s3.proxy.port}{r.path}" for r in s3.proxy.requests} == {f"GET {url}"}


def test_a_server_that_wants_a_password_and_lists_nothing(tmp_path):
    @aioweb.middleware
    async def guard(request, handler):
        allowed = request.headers.get("Authorization") == "Basic bWU6cC9z" and "-of-" in request.path
        return await handler(request) if allowed else aioweb.Response(status=403)

    (tmp_path / "t-00000-of-00001").write_bytes(b"t")
    with http_server(tmp_path, [guard]) as port:
        (file,) = resolve(f"http://me:p/s@{HOST}:{port}/t@1")
        assert (read(file), file.store.find("/info.json"), file.store.children_if_allowed("/")) == (b"t", None, [])
        given = fsspec.filesystem("http", headers={"Authorization": "Basic bWU6cC9z"})
        assert contents(f"http://{HOST}:{port}/t@1", given) == [b"t"]
        with pytest.raises(StorageError, match=r"Cannot list .* 403"):
            resolve(f"http://me:p/s@{HOST}:{port}/t-*")


def test_a_server_that_ignores_ranges(tmp_path, caplog):
    (tmp_path / "k=1").mkdir()
    (tmp_path / "k=1/a").write_bytes(DATA)
    with server_process("-m", "http.server", "{port}", "--bind", HOST, folder=tmp_path) as port:
        (file,) = resolve(f"http://{HOST}:{port}")
        assert (file.path, read(file)) == ("/k=1/a", DATA)
    assert "ignores byte ranges" in caplog.text


@pytest.mark.parametrize("fault", ["403", "404", "503", "reset"])
def test_credentials_are_never_shown(site, fault, tmp_path, caplog, monkeypatch):
    monkeypatch.setenv("XLOADER_RETRY_SECONDS", "0.1")
    caplog.set_level("DEBUG", "xloader")
    site.put("a", b"a")
    url = site.url("a")
    if site.scheme == "http":
        url = url.replace("://", f"://{ACCESS_KEY}:{SECRET_KEY}@") + "?token=Secret123"
    (file,) = resolve(url)
    file.read(ReadContext(cache=CacheSettings(str(tmp_path), None)))
    site.proxy.spoil = lambda request: fault
    with pytest.raises((StorageError, PathError), match=f"{site.shown}/a") as caught:
        read(file)
    shown = [*traceback.format_exception(caught.value), repr(file), *caplog.messages, *map(str, tmp_path.rglob("*"))]
    assert not [text for text in shown if "Secret" in text or ACCESS_KEY in text]


@pytest.mark.parametrize("query", ["Secret123", "a=1&Secret123", "token=Secret123"])
def test_a_circle_of_redirects_ends_and_shows_no_query(tmp_path, query):
    @aioweb.middleware
    async def circle(request, handler):
        raise aioweb.HTTPFound(request.rel_url)

    with http_server(tmp_path, [circle]) as port, pytest.raises(StorageError, match="too many times") as caught:
        resolve(f"http://{HOST}:{port}/a?{query}")
    assert "Secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("url", "shown", "inner"),
    [
        ("hdfs://node:8020/a/b@4?user=me", "hdfs://node:8020/a/b@4", "/a/b@4"),
        ("hdfs:///a/b/", "hdfs:///a/b", "/a/b"),
        ("abfs://box@me.dfs.core.windows.net/a?sig=hush", "abfs://box@me.dfs.core.windows.net/a", "box/a"),
        ("abfs://:hush@me.blob.core.windows.net/box/a", "abfs://me.blob.core.windows.net/box/a", "box/a"),
        ("abfs://me.blob.core.windows.net/box/a", "abfs://me.blob.core.windows.net/box/a", "box/a"),
        ("s3://KEY:hu/sh@bucket/a%20b/c?.x?region=r", "s3://bucket/a%20b/c?.x", "bucket/a%20b/c?.x"),
        ("s3://KEY:7/hush@bucket/a@4", "s3://bucket/a@4", "bucket/a@4"),
        ("s3://KEY:hu%40sh/7@bucket/a", "s3://bucket/a", "bucket/a"),
    ],
)
def test_urls_are_taken_apart_without_a_connection(url, shown, inner):
    store, path = locate(url, None)
    assert (store.url(path), store._inner(path)) == (shown, inner)


@pytest.mark.parametrize(
    ("url", "filesystem", "message"),
    [
        ("htps://host/a", None, "Did you mean 'https'"),
        ("s3:///a", None, "names no bucket"),
        ("file://data/a", None, "names a host"),
        ("a", "s3", "filesystem takes"),
    ],
)
def test_mistakes(url, filesystem, message):
    with pytest.raises(UsageError, match=message):
        resolve(url, filesystem)


def test_a_missing_extra_gives_its_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(MissingExtraError, match=r"xloader\[http\]"):
        resolve("memory://a")


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_file_works_after_a_pickle_and_in_a_fork(site):
    site.put("a", DATA)
    (file,) = resolve(site.url("a"))
    context, copy = ReadContext(), pickle.loads(pickle.dumps(file))
    assert (copy, hash(copy), read(copy), file.read(context)) == (file, hash(file), DATA, DATA)
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(file.read(context) != DATA))
    child.start()
    child.join(60)
    child.kill()
    assert (child.exitcode, read(file)) == (0, DATA)
