"""Batches are the user's, work is bounded, and every way out of a loop stops the threads."""

import gc
import os
import signal
import subprocess
import sys
import threading
import weakref
from dataclasses import replace

import numpy as np
import pytest
from support.numbered import FORMATS, ids, workers, write_numbered

import xloader as xl
from xloader.engine.read import windows
from xloader.rows.selection import Selection


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("data"), [3000] * 4, group=500, tokens=lambda row: [row] * (row % 5))


@pytest.fixture
def dataset(folder):
    gc.collect()  # An iterator of another test may live on in a cycle, with its threads.
    return xl.open(folder).shuffle(memory="64KiB").batch(64)


@pytest.mark.parametrize("shuffled", [False, True])
def test_held_batches_stay_unchanged_and_writing_touches_nothing_else(folder, shuffled):
    opened = xl.open(folder)
    loader = (opened.shuffle(memory="64KiB") if shuffled else opened).batch(64).repeat(3).to_numpy()
    held = []
    for step, batch in enumerate(loader):
        assert np.array_equal(batch["tokens"].values, np.repeat(batch["id"], batch["id"] % 5))
        if step % 50 == 0:
            held.append((batch, batch["id"].tolist(), batch["tokens"].tolist()))
        else:
            batch["id"][:] = batch["tokens"].values[:] = batch["tokens"].offsets[:] = -1
    del loader
    assert all(batch["id"].tolist() == rows and batch["tokens"].tolist() == tokens for batch, rows, tokens in held)


def test_only_a_few_windows_live_at_once(dataset, monkeypatch):
    alive, counts, build = weakref.WeakSet(), [], windows.Window.__init__

    def counted(window, *arguments):
        build(window, *arguments)
        alive.add(window)
        counts.append(len(alive))

    monkeypatch.setattr(windows.Window, "__init__", counted)
    assert len(ids(dataset.repeat(3).options(threads=1, prefetch=2))) == 36_000
    assert len(counts) > 30
    assert max(counts) <= 3
    assert not alive


@pytest.mark.parametrize("shuffled", [False, True])
def test_reads_that_take_much_memory_are_open_one_at_a_time(folder, shuffled, monkeypatch):
    opened = xl.open(folder)
    dataset = (opened.shuffle(memory="64KiB") if shuffled else opened).batch(64).options(threads=4)
    expected, read, open_now, counts = ids(dataset), Selection.read, set(), []

    def noted(*arguments, **options):
        open_now.add(mark := object())
        counts.append(len(open_now))
        yield from read(*arguments, **options)
        open_now.remove(mark)

    monkeypatch.setattr(Selection, "read", noted)
    footprint = Selection.footprint
    monkeypatch.setattr(Selection, "footprint", lambda *given: replace(footprint(*given), reader_bytes=200 << 20))
    assert ids(dataset) == expected
    assert len(counts) >= 4
    assert set(counts) == {1}


def test_threads_and_prefetch_are_bounds(dataset):
    names, calls = set(), []

    def note(batch):
        names.add(threading.get_ident())
        calls.append(None)
        return batch

    for step, _ in enumerate(dataset.map(note).options(threads=3, prefetch=4), 1):
        assert len(calls) <= step + 4
        assert len(workers()) <= 3
    assert threading.get_ident() not in names


def test_every_way_out_stops_the_threads(dataset):
    loader = dataset.to_numpy()
    for _ in loader:
        assert workers()
        break
    assert not workers()
    batches = iter(loader)
    next(batches)
    loader.close()
    assert not workers()
    with pytest.raises(xl.UsageError, match="closed"):
        list(batches)
    with pytest.raises(ZeroDivisionError):
        list(dataset.map(lambda batch: 1 // 0))
    assert not workers()
    batches = iter(loader)
    for _ in range(len(loader)):
        next(batches)
    assert not workers()


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="counts descriptors through /proc")
@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.filterwarnings("ignore::xloader.LoaderWarning")
def test_descriptors_are_bounded_and_released(tmp_path, kind):
    loader = xl.open(write_numbered(tmp_path, [40] * 200, kind)).shuffle(memory=4000).batch(50).to_numpy()
    before = len(os.listdir("/proc/self/fd"))
    assert max(len(os.listdir("/proc/self/fd")) for _ in loader) <= before + 40
    for _ in range(20):
        next(iter(loader))
    assert len(os.listdir("/proc/self/fd")) <= before


def run(folder, body, **options):
    script = f"import xloader as xl\ndataset = xl.open({str(folder)!r}).shuffle().batch(8).repeat()\n{body}"
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


@pytest.mark.parametrize("facade", ["to_numpy", "to_tf"])
def test_exit_with_a_live_iterator_is_clean(folder, facade):
    if facade == "to_tf" and pytest.importorskip("tensorflow").__version__.startswith("2.16."):
        pytest.skip("this TensorFlow prints an error for each function that is freed at exit")
    talkative = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0"}
    process = run(folder, f"batches = iter(dataset.{facade}())\nnext(batches)", env=talkative)
    _, errors = process.communicate(timeout=200)
    assert process.returncode == 0
    assert not any(word in errors for word in ("Error", "Exception", "terminate"))


def test_ctrl_c_ends_a_loop_that_waits(folder):
    body = """
import signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)
for batch in dataset.map(lambda batch: time.sleep(0.2) or batch):
    print(flush=True)
"""
    process = run(folder, body)
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60)[1].splitlines()[-1] == "KeyboardInterrupt"


def test_ctrl_c_ends_a_tensorflow_loop_that_waits_and_no_later_one(folder):
    body = """
import os, signal, threading, time
import tensorflow as tf
from xloader.runtime import threads
threads._JOIN_SECONDS = 0
signal.signal(signal.SIGINT, signal.default_int_handler)
spec = {"id": tf.TensorSpec([None], tf.int64)}

def stall(batch):
    os.kill(os.getpid(), signal.SIGINT)
    threading.Event().wait()

stalling = dataset.map(stall).options(prefetch=0).to_tf(spec=spec)
for loop in (all, lambda batches: all(batches.skip(0)), tf.function(lambda each: next(iter(each)))):
    try:
        loop(stalling)
    except KeyboardInterrupt:
        print("interrupted")
assert len(list(tf.data.Dataset.range(3))) == 3  # Its end is an error of TensorFlow's too.
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    print(len(next(iter(dataset.map(lambda batch: time.sleep(0.3) or {"id": batch["id"]}).to_tf(spec=spec)))["id"]))
"""
    process = run(folder, body)
    try:
        assert process.communicate(timeout=200)[0].split() == ["interrupted"] * 3 + ["8"]
    finally:
        process.kill()


def test_a_forked_child_reads_on_its_own(folder):
    body = """
import os
batches = iter(dataset)
first = next(batches)["id"].tolist()
if not os.fork():
    assert next(iter(dataset))["id"].tolist() == first
    try:
        all(batches)
    except xl.UsageError as error:
        print(error)
else:
    assert os.wait()[1] == 0 and len([next(batches) for _ in range(2000)])
"""
    process = run(folder, body)
    printed, errors = process.communicate(timeout=60)
    assert (process.returncode, errors) == (0, "")
    assert "forked" in printed
