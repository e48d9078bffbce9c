"""Passwords that hold a URL's own delimiters, and URLs that are passed the wrong way. No name is looked up."""

import pickle
import re
import traceback
from pathlib import Path

import fsspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.servers import HOST, free_port

import xloader as xl
from xloader.petastorm import make_reader
from xloader.storage import resolve
from xloader.storage.schemes import locate

PASSWORDS = st.lists(st.sampled_from(["Qzx", "wvK", "4711", *"@/?#:=&%[]\\' é"]), min_size=1, max_size=6).map("".join)
PIECES = re.compile("qzx|wvk|4711", re.IGNORECASE)


class Unreachable(fsspec.AbstractFileSystem):
    """Takes its URL apart as FTP's does, and quotes what it found."""

    protocol = "unreachable"

    def __init__(self, **options):
        raise OSError(f"cannot log in with {options}")

    @staticmethod
    def _get_kwargs_from_urls(url):
        return fsspec.utils.infer_storage_options(url)


fsspec.register_implementation("unreachable", Unreachable, clobber=True)


def shown(call, *arguments, **options):
    with pytest.raises(xl.Error) as caught:
        call(*arguments, **options)
    return "".join(traceback.format_exception(caught.value.with_traceback(None)))


@given(st.sampled_from(["http", "s3", "hdfs"]), PASSWORDS, st.sampled_from(["/a/b", "/a@4", "/a?x=1", ""]))
@settings(max_examples=400)
def test_no_part_of_any_password_is_shown(scheme, password, rest):
    url = f"{scheme}://me:{password}@host{rest}"
    try:
        store, path = locate(url, None)
    except xl.Error as error:
        assert not PIECES.search(str(error))
    else:
        quoted = f"{url} {store.address.host.lower()} {store.address.with_credentials(path)!r}"
        folders = [store.url(str(folder)) for folder in Path(path).parents]
        assert not PIECES.search(" ".join([store.url(path), *folders, repr(store), store.address.censor(quoted)]))


@given(st.sampled_from(["", "zip://d/a::", "simplecache::"]), PASSWORDS)
def test_nor_where_fsspec_fails_to_connect(chain, password):
    assert not PIECES.search(shown(resolve, f"{chain}unreachable://me:{password}@host/a.zip"))


def test_nor_where_a_password_is_taken_for_a_host(monkeypatch, caplog):
    monkeypatch.setenv("XLOADER_RETRY_SECONDS", "0.1")
    caplog.set_level("DEBUG", "xloader")
    port = free_port()
    text = shown(resolve, f"http://me:Qzx@{HOST}:{port}/wvK@host/a") + caplog.text
    assert "http://***@host/a" in text and "%40" in text
    assert not re.search(f"Qzx|wvK|{port}", text)


def test_an_at_sign_in_a_path_is_shown_once_a_file_is_found(web):
    web.put("set@main/a", b"a")
    (file,) = resolve(web.url("set@main"))
    assert file.url == pickle.loads(pickle.dumps(file)).url == f"{web.shown}/set@main/a"


def test_nor_where_a_url_is_passed_the_wrong_way():
    url, memory = "https://me:Qzx@host/a", fsspec.filesystem("memory")
    texts = [
        shown(resolve, Path(url)),
        shown(resolve, Path(url).absolute()),
        shown(resolve, Path(url), memory),
        shown(resolve, "memory://me:Qzx@host/a?token=wvK"),
        shown(make_reader, "unreachable://me:Qzx/wvK@host/a", storage_options={"timeout": 1}),
    ]
    assert not [text for text in texts if PIECES.search(text)]
