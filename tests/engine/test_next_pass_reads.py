"""A loader that loops again and again reads ahead from one loop into the next."""

import os
import time
import weakref

import pytest
from support.numbered import FORMATS, ids, steps, workers, write_numbered

import xloader as xl
from xloader.engine.read import lane, windows

SHAPES = {
    "epochs": lambda rows: rows.batch(64),
    "two epochs": lambda rows: rows.batch(64, remainder="drop").repeat(2),
    "a stream": lambda rows: rows.batch(64).repeat().take(7),
    "cut epochs": lambda rows: rows.batch(64).take(7),
    "lanes": lambda rows: rows.shard(1, 2, lanes=4).batch(64),
    "a mix": lambda rows: xl.mix([rows, xl.open(rows.files[0])]).batch(64).take(9),
}


@pytest.fixture(scope="module", params=FORMATS)
def rows(request, tmp_path_factory):
    return xl.open(write_numbered(tmp_path_factory.mktemp("data"), [500] * 4, request.param, 100)).shuffle(memory=8000)


@pytest.fixture
def built(monkeypatch):
    found, build = [], windows.Window.__init__

    def noted(window, *arguments):
        build(window, *arguments)
        found.append(weakref.ref(window))

    monkeypatch.setattr(windows.Window, "__init__", noted)
    return found


def slowly(loader):
    """Leaves the threads nothing to do before each step."""
    for _ in loader:
        while any(each._pool._idle < len(each._pool._threads) for each in loader._passes) and workers():
            time.sleep(0.001)


@pytest.mark.parametrize("shape", SHAPES)
def test_each_loop_equals_that_of_a_new_loader(rows, shape):
    dataset = SHAPES[shape](rows)
    loader = dataset.to_numpy()
    for number in (0, 1, 2, 3, 1, 2, 7, 8):
        fresh = dataset.to_numpy()
        fresh.set_epoch(number)
        loader.set_epoch(number)
        assert steps(loader) == steps(fresh)
        assert not workers()


def test_a_stream_of_short_loops_reads_no_window_twice(rows, built):
    stream = rows.batch(10).repeat()
    ids(stream.take(100))
    at_once, loader = len(built), stream.take(5).to_numpy()
    built.clear()
    for _ in range(20):
        ids(loader)
    assert len(built) <= at_once + 3


def test_only_a_second_loop_keeps_a_window_and_close_frees_it(rows, built):
    loader = rows.batch(10).to_numpy()
    ids(loader)
    assert not any(window() for window in built)
    slowly(loader)
    assert sum(window() is not None for window in built) == 1
    loader.close()
    assert not any(window() for window in built)


def test_a_fault_that_passes_between_loops_is_not_raised(rows, monkeypatch):
    loader, schedule = rows.batch(100).to_numpy(), lane.LaneReader._schedule
    ids(loader)
    with monkeypatch.context() as patch:

        def failing(reader, *arguments):
            pool = reader._spec.queue.pool
            return pool.submit(lambda: 1 // 0) if reader._epoch == 2 else schedule(reader, *arguments)

        patch.setattr(lane.LaneReader, "_schedule", failing)
        slowly(loader)
    assert loader._next_reads is None
    assert sorted(ids(loader)) == list(range(2000))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_parent_and_child_both_go_on_after_a_fork(rows):
    loader, expected = rows.batch(64).to_numpy(), ids(rows.batch(64).repeat(3))[4000:]
    ids(loader), ids(loader)
    if not (child := os.fork()):
        try:
            os._exit(ids(loader) != expected)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert ids(loader) == expected
