"""Servers that ask for a pause, and servers that answer too slowly to be of use."""

import socket
import subprocess
import sys
import threading
import types
from contextlib import contextmanager, suppress

import pytest
from aiohttp import web as aioweb
from support.servers import HOST, http_server

from xloader.errors import StorageError
from xloader.storage import resolve
from xloader.storage.context import ReadContext
from xloader.storage.remote import store

DATA = bytes(range(256)) * 4096
READS_IMPATIENTLY = """
import os, sys
from xloader.storage.context import ReadContext
from xloader.storage import resolve
(file,) = resolve(sys.argv[1])
os.environ.update(XLOADER_TIMEOUT_SECONDS="0.02", XLOADER_RETRY_SECONDS="0.1")
file.read(ReadContext())
"""


@pytest.fixture
def clock(monkeypatch):
    """The retries' time, which passes only in their pauses."""
    clock = types.SimpleNamespace(now=0.0)
    monkeypatch.setattr(store, "time", types.SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(store, "pause", lambda seconds: setattr(clock, "now", clock.now + seconds))
    monkeypatch.setattr(store, "_paused_until", {})
    return clock


@contextmanager
def throttling(folder, clock, answers):
    """Gives each of `answers`, a status and headers, before it serves. Yields its URL and when it was asked."""
    times = []

    @aioweb.middleware
    async def throttle(request, handler):
        times.append(clock.now)
        if answers:
            status, headers = answers.pop()
            return aioweb.Response(status=status, headers=headers)
        return await handler(request)

    (folder / "a").write_bytes(DATA)
    with http_server(folder, [throttle]) as port:
        yield f"http://{HOST}:{port}/a", times


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (429, {"Retry-After": "290"}, 290),
        (503, {"retry-after": "Sat, 01 Jan 2000 00:00:40 GMT", "Date": "Sat, 01 Jan 2000 00:00:00 GMT"}, 40),
        (429, {"Retry-After": "Sat, 01 Jan 2000 00:00:40 GMT"}, 0),
        (429, {"Retry-After": "soon"}, 0),
    ],
)
def test_the_next_try_comes_when_the_server_said(tmp_path, clock, status, headers, seconds):
    with throttling(tmp_path, clock, [(status, headers)]) as (url, times):
        assert resolve(url)[0].size == len(DATA)
    assert len(times) == 2
    assert seconds < times[1] < seconds + 1


def test_a_pause_holds_for_other_requests_and_cuts_no_read_in_pieces(tmp_path, clock, monkeypatch):
    answers, pause, others = [], store.pause, []
    with throttling(tmp_path, clock, answers) as (url, times):
        (file,) = resolve(url)

        def ask_meanwhile(seconds):
            monkeypatch.setattr(store, "pause", pause)
            others.extend(resolve(url))

        monkeypatch.setattr(store, "pause", ask_meanwhile)
        answers.append((429, {"Retry-After": "30"}))
        assert file.read(ReadContext()) == DATA
    assert len(others) == 1
    assert [when > 30 for when in times] == [False, False, True, True]


@pytest.mark.parametrize(("limit", "asked", "tries"), [("", "3600", 1), ("", "250", 3), ("5", "6", 1)])
def test_a_pause_past_the_limit_is_not_sat_out(tmp_path, clock, monkeypatch, limit, asked, tries):
    monkeypatch.setenv("XLOADER_RETRY_SECONDS", limit)
    with throttling(tmp_path, clock, [(429, {"Retry-After": asked})] * 9) as (url, times):
        with pytest.raises(StorageError, match=f"a pause of {asked} seconds.*XLOADER_RETRY_SECONDS"):
            resolve(url)
        assert (len(times), clock.now) == (tries, times[-1])


def test_an_index_page_that_breaks_off_hides_no_file(tmp_path):
    pages = [b'<html><a href="a">a</a><a href="b">b</a></html>', b'<html><a href="a">a</a>']

    @aioweb.middleware
    async def without_a_length(request, handler):
        if request.path != "/" or "Range" in request.headers:
            return await handler(request)
        request.transport.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n" + pages.pop())
        request.transport.close()
        return aioweb.Response()

    for name in "ab":
        (tmp_path / name).write_bytes(b"data")
    with http_server(tmp_path, [without_a_length]) as port:
        assert [file.name for file in resolve(f"http://{HOST}:{port}")] == ["a", "b"]


@pytest.fixture
def _impatient(monkeypatch):
    monkeypatch.setenv("XLOADER_TIMEOUT_SECONDS", "0.2")
    monkeypatch.setenv("XLOADER_RETRY_SECONDS", "0.1")


def test_a_body_that_trickles_is_given_up(web, request):
    web.put("a", DATA)
    (file,) = resolve(web.url("a"))
    request.getfixturevalue("_impatient")
    web.proxy.spoil = lambda request: "trickle"
    for attempt in (lambda: file.read(ReadContext()), lambda: file.store.children(f"/{web.name}")):
        with pytest.raises(StorageError, match=f"{web.shown}.*Gave up"):
            attempt()


def test_one_connection_that_trickles_is_replaced(web, monkeypatch):
    web.put("a", DATA)
    (file,) = resolve(web.url("a"))
    monkeypatch.setenv("XLOADER_TIMEOUT_SECONDS", "0.5")
    faults = iter(["trickle"])
    web.proxy.spoil = lambda request: next(faults, None)
    assert file.read(ReadContext()) == DATA


@pytest.mark.usefixtures("_impatient")
def test_headers_that_trickle_are_given_up():
    done = threading.Event()

    def serve(listener):
        while not done.is_set():
            with suppress(OSError), listener.accept()[0] as connection:
                connection.sendall(b"HTTP/1.1 200 OK\r\nServer: ")
                while not done.wait(0.02):
                    connection.sendall(b"x")

    with socket.create_server((HOST, 0)) as listener:
        listener.settimeout(0.1)
        threading.Thread(target=serve, args=(listener,), daemon=True).start()
        try:
            with pytest.raises(StorageError, match="Gave up"):
                resolve(f"http://{HOST}:{listener.getsockname()[1]}/a")
        finally:
            done.set()


def test_s3_that_trickles_is_given_up_and_lets_the_process_exit(s3):
    s3.put("a", DATA)
    s3.proxy.spoil = lambda request: "trickle" if request.range else None
    done = subprocess.run(
        [sys.executable, "-c", READS_IMPATIENTLY, s3.url("a")], capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, "Gave up" in done.stderr) == (1, True)
