import io
import itertools
import random
import subprocess
import sys
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.proxy import FAULTS

from xloader.errors import PathError, StorageError, UsageError
from xloader.runtime.blocking import StoppedError, register_thread
from xloader.storage import File, resolve
from xloader.storage.context import ReadContext
from xloader.storage.schemes import locate

DATA = random.Random(0).randbytes(1 << 20)
LEAVES_A_READ_OPEN = """
import sys
from xloader.storage.context import ReadContext
from xloader.storage import File, resolve
from xloader.storage.schemes import locate
file = resolve(sys.argv[1])[0]
opened = file.open(ReadContext(), [(1, file.size)])
sys.stdin.readline()
"""


@pytest.fixture(autouse=True)
def _short_silences(monkeypatch):
    monkeypatch.setenv("XLOADER_TIMEOUT_SECONDS", "1")


def stored(site, data=DATA):
    site.put("a", data)
    (file,) = resolve(site.url("a"))
    site.proxy.requests.clear()
    return file


def first(count, fault):
    faults = iter([fault] * count)
    return lambda request: next(faults, None) if request.range else None


@pytest.mark.parametrize("fault", FAULTS)
def test_a_passing_fault_costs_only_time(site, fault):
    file = stored(site)
    site.proxy.spoil = first(1 if fault == "stall" else 4, fault)
    assert file.read(ReadContext()) == DATA
    assert fault in {request.fault for request in site.proxy.requests}


def test_http_goes_on_from_the_byte_where_it_broke(web):
    file = stored(web)
    web.proxy.spoil = first(2, "stall")
    assert file.read(ReadContext()) == DATA
    assert [request.range for request in web.proxy.requests] == [f"bytes={n}-1048575" for n in (0, 524288, 786432)]


def test_a_link_that_breaks_every_long_answer_still_gets_through(site):
    def spoil(request):
        first, _, last = (request.range or "bytes=0-0").removeprefix("bytes=").partition("-")
        return "short" if int(last) - int(first) > 300_000 else None

    file = stored(site)
    site.proxy.spoil = spoil
    assert file.read(ReadContext()) == DATA
    assert site.proxy.bytes_sent < 2 * len(DATA)


@pytest.mark.parametrize(("status", "message"), [("403", "Check the credentials"), ("501", "501")])
def test_a_refusal_is_not_tried_again(site, status, message):
    file = stored(site)
    site.proxy.spoil = lambda request: status
    with pytest.raises(StorageError, match=message):
        file.read(ReadContext())
    assert len(site.proxy.requests) <= 2


def test_a_server_that_has_gone_is_named(site, monkeypatch):
    monkeypatch.setenv("XLOADER_RETRY_SECONDS", "0.2")
    file = stored(site)
    site.proxy.stop()
    with pytest.raises(StorageError, match=f"Cannot read {site.shown}/a: .* Gave up after"):
        file.read(ReadContext())


@pytest.mark.parametrize("later", [DATA[::-1], DATA[:10], None], ids=["same size", "shorter", "removed"])
def test_a_change_between_two_reads_of_an_open_file_is_an_error(site, later):
    with stored(site).open(ReadContext()) as opened:
        assert opened.read(1000) == DATA[:1000]
        site.put("a", later) if later else site.remove("a")
        with pytest.raises(StorageError if later else PathError, match="since the dataset was opened"):
            opened.read(1000)


def test_a_failure_at_any_read_comes_out_of_the_parquet_reader_as_itself(web):
    table = pa.table({"x": np.arange(3000), "text": [str(number) for number in range(3000)]})
    sink = io.BytesIO()
    pq.write_table(table, sink, data_page_size=4000)
    file = stored(web, sink.getvalue())
    for good in itertools.count():
        web.proxy.requests.clear()
        web.proxy.spoil = lambda request, good=good: "403" if len(web.proxy.requests) >= good else None
        try:
            with file.open(ReadContext()) as opened:
                assert pq.ParquetFile(opened, buffer_size=1000, pre_buffer=False).read(use_threads=False) == table
            break
        except StorageError as error:
            assert "403" in str(error)
    assert good > 4


def test_a_waiting_worker_lends_its_turn_and_stops_when_told(web, monkeypatch):
    monkeypatch.setenv("XLOADER_TIMEOUT_SECONDS", "1000")
    file, turns, stopped, outcome = stored(web), threading.Semaphore(0), threading.Event(), []
    web.proxy.spoil = lambda request: "stall"

    def work():
        register_thread(turns, stopped)
        try:
            file.read(ReadContext())
        except StoppedError:
            outcome.append("stopped")

    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    assert turns.acquire(timeout=60)
    stopped.set()
    turns.release()
    for thread in [worker, *(thread for thread in threading.enumerate() if thread.name == "xloader-fetch")]:
        thread.join(60)
        assert not thread.is_alive()
    assert outcome == ["stopped"]


def test_a_stalled_read_lets_the_process_exit(site, monkeypatch):
    monkeypatch.setenv("XLOADER_TIMEOUT_SECONDS", "1000")
    site.put("a", DATA)
    stalled = threading.Event()
    site.proxy.spoil = lambda request: (stalled.set() or "stall") if request.range not in (None, "bytes=0-0") else None
    command = [sys.executable, "-c", LEAVES_A_READ_OPEN, site.url("a")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert stalled.wait(60)
            assert (process.communicate(b"\n", 60)[1], process.returncode) == (b"", 0)
        finally:
            process.kill()


def test_a_setting_that_is_no_number(web, monkeypatch):
    monkeypatch.setenv("XLOADER_RETRY_SECONDS", "long")
    with pytest.raises(UsageError, match="XLOADER_RETRY_SECONDS is 'long'"):
        resolve(web.url("a"))


def test_the_home_that_an_index_stores_never_changes(web, s3):
    for site, kind in [(web, "WebStore"), (s3, "ArrowStore")]:
        site.put("a", b"a")
        (file,) = resolve(site.url("a"))
        assert file.store.home(file) == f"{kind} {site.shown}/a"
    store, path = locate("memory://a", None)
    assert store.home(File(store, path, 1, "tag 1")) == f"FsspecStore {store.url(path)}"
