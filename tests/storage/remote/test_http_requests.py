from contextlib import contextmanager

import fsspec
import pytest
from aiohttp import web as aioweb
from support.servers import HOST, http_server

from xloader.errors import StorageError
from xloader.storage import resolve
from xloader.storage.context import ReadContext

SIGNED = "/a%7Eb?name=x%3B+y*%3dUTF-8%27%27z&Policy=%7e~&Signature=c2ln%2F%3D"


@contextmanager
def site(folder, redirects=()):
    """Yields its URL, and each request that it gets."""
    seen = []

    @aioweb.middleware
    async def redirect(request, handler):
        seen.append(request)
        if request.path in redirects:
            location = redirects[request.path].replace("HERE", request.host)
            return aioweb.Response(status=307, headers={"Location": location})
        return await handler(request)

    for name in ("a~b", "é f"):
        (folder / name).write_bytes(b"data")
    with http_server(folder, [redirect]) as port:
        yield f"http://{HOST}:{port}", seen


def read(url, filesystem=None):
    return resolve(url, filesystem)[0].read(ReadContext())


@pytest.mark.parametrize("given", [False, True], ids=["own client", "given client"])
@pytest.mark.parametrize(("written", "sent"), [(SIGNED, SIGNED), ("/é f?x=a b#part", "/%C3%A9%20f?x=a%20b")])
def test_each_hop_is_sent_as_the_server_spelled_it(tmp_path, given, written, sent):
    with (
        site(tmp_path, {"/second": written}) as (cdn, seen),
        site(tmp_path, {"/first": f"{cdn}/second?k=%2f"}) as (front, _),
    ):
        assert read(f"{front}/first", fsspec.filesystem("http") if given else None) == b"data"
    assert {request.raw_path for request in seen} == {"/second?k=%2f", sent}


@pytest.mark.parametrize("place", ["url", "request", "session"])
def test_credentials_stay_with_the_site_that_they_are_for(tmp_path, place):
    headers = {"Authorization": "Basic bWU6cHc=", "User-Agent": "trainer"}
    options = {"request": {"headers": headers}, "session": {"client_kwargs": {"headers": headers}}}
    filesystem = None if place == "url" else fsspec.filesystem("http", **options[place])
    with (
        site(tmp_path) as (cdn, there),
        site(tmp_path, {"/first": "http://HERE/second", "/second": cdn + SIGNED}) as (front, here),
    ):
        assert read(f"{front}/first".replace("://", "://me:pw@" if place == "url" else "://"), filesystem) == b"data"
    assert {request.headers["Authorization"] for request in here} == {headers["Authorization"]}
    assert {request.headers.get("Authorization") for request in there} == {None}
    assert place == "url" or {request.headers["User-Agent"] for request in there} == {"trainer"}


def test_a_redirect_out_of_http_is_refused(tmp_path):
    with (
        site(tmp_path, {"/first": (tmp_path / "a~b").as_uri()}) as (front, _),
        pytest.raises(StorageError, match="not HTTP"),
    ):
        resolve(f"{front}/first")
