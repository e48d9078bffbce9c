"""A shuffled lane reads its next window ahead of need, and holds two at most, however slow its steps are."""

import itertools
import threading
import time
import weakref

import pytest
from support.numbered import write_numbered

import xloader as xl
from xloader.engine.read import lane, reader, shuffled, windows
from xloader.engine.stages import bucket

ROWS = 1012


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("rows"), [ROWS], group=110, size=lambda row: row % 9)


class Windows:
    """Notes how many shuffled windows are alive as each is started, and which were not started until asked for."""

    def __init__(self, monkeypatch):
        self.tasks, self.alive, self.on_demand = weakref.WeakSet(), [], []
        self._is_asked, self._awaited = False, []
        submit, slices = shuffled.ShuffledLaneReader._submit, lane.LaneReader.slices

        def noted(own, window, after):
            self.tasks.add(task := submit(own, window, after))
            self._awaited += [] if after else [weakref.ref(task)]
            self.alive.append(len(self.tasks))
            self.on_demand += [(own._epoch, window)] * self._is_asked
            return task

        def asked(own, start, stop):
            self._is_asked = True
            found = slices(own, start, stop)
            self._is_asked = False
            return found

        monkeypatch.setattr(shuffled.ShuffledLaneReader, "_submit", noted)
        monkeypatch.setattr(lane.LaneReader, "slices", asked)

    def slowly(self, batch):
        while any(not getattr(task(), "done", True) for task in self._awaited):  # Reads are faster on any machine.
            time.sleep(0.001)
        time.sleep(0.001)
        return batch


@pytest.fixture(autouse=True)
def no_slack(monkeypatch):
    monkeypatch.setattr(reader, "_SLACK_BYTES", 0)


@pytest.fixture
def watched(monkeypatch):
    return Windows(monkeypatch)


@pytest.fixture
def rows(folder):
    return xl.open(folder).shuffle(seed=0, memory=12_000)


def count(dataset):
    return sum(len(batch["id"]) for batch in dataset.options(threads=6, prefetch=3))


def nap(batch):
    time.sleep(0.001)
    return batch


SHAPES = {
    "plain": lambda rows, folder: rows.repeat(2),
    "bucket": lambda rows, folder: rows.bucket("size", pool=14).repeat(2),
    "a mix": lambda rows, folder: xl.mix([rows, xl.open(folder)], weights=[9, 1], seed=0),
}


@pytest.mark.parametrize("batch", [4, 7])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_slow_map_leaves_two_windows_in_memory_and_each_is_read_ahead(rows, folder, watched, shape, batch):
    dataset = SHAPES[shape](rows, folder).batch(batch).map(watched.slowly, thread_safe=True)
    assert count(dataset.take(2 * ROWS // batch) if shape == "a mix" else dataset) > 1.9 * ROWS
    assert len(watched.alive) > 6
    assert max(watched.alive) == 2
    assert watched.on_demand == [(0, 0)]


@pytest.mark.parametrize("bundles", [False, True])
@pytest.mark.parametrize(("pool", "most"), [(11, 2), (14, 2), (19, 2), (25, 2), (35, 3), (50, 3), (64, 4)])
def test_large_pools_hold_no_more_windows_than_one_of_them_lies_in(rows, watched, pool, most, bundles):
    dataset = rows.bucket("size", pool=pool).repeat(3).batch(8).map(nap, thread_safe=True)
    batches = dataset.options(threads=2, prefetch=11 if bundles else 4)
    assert sorted(row for batch in batches for row in batch["id"]) == sorted([*range(ROWS)] * 3)
    assert len(watched.alive) == 3 * 5  # Of about 202 rows each.
    assert max(watched.alive) <= most


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize(("memory", "most"), [(12_000, 1), (1 << 20, 2)])
def test_pools_in_stored_order_overlap_only_if_two_fit_in_memory(folder, monkeypatch, memory, most, mixed):
    pools, alive, sort = weakref.WeakSet(), [], bucket.Bucketer._sort

    def noted(*arguments):
        pools.add(task := sort(*arguments))
        alive.append(len(pools))
        return task

    monkeypatch.setattr(bucket.Bucketer, "_sort", noted)
    monkeypatch.setattr(bucket, "DEFAULT_MEMORY", memory)
    rows = xl.mix([xl.open(folder)] * 2, seed=0) if mixed else xl.open(folder)
    assert count(rows.bucket("size", pool=21).batch(8).map(nap, thread_safe=True).take(126)) == 126 * 8
    assert max(alive) == most


@pytest.mark.parametrize("pool", [14, 19, 25])
def test_a_bundle_ends_with_a_large_pool(rows, watched, pool):
    assert sum(len(batch["id"]) for batch in rows.bucket("size", pool=pool).batch(8)) == ROWS
    assert max(watched.alive) == 2


def test_a_pool_of_a_lane_that_only_lent_rows_does_not_stop_the_reading_ahead(folder, watched):
    rows = xl.open(folder).shuffle(seed=0, memory=2000).shard(1, 2, lanes=8)
    assert count(rows.bucket("size", pool=2).batch(4).repeat(3).map(watched.slowly, thread_safe=True)) > ROWS
    assert len(watched.alive) > 48
    # The first window of each of its four lanes, and in each epoch one of each of the two lanes that lend.
    assert len(watched.on_demand) == 4 + 3 * 2


def test_reads_go_on_while_the_loop_waits_for_a_window_but_no_third_is_built(rows, watched, monkeypatch):
    built, at_once, numbers, is_late_built = weakref.WeakSet(), [], itertools.count(), threading.Event()

    def build(*arguments):
        if next(numbers) == 1:
            deadline = time.monotonic() + 60
            while len(watched.alive) < 3:
                assert time.monotonic() < deadline
                time.sleep(0.001)
            is_late_built.set()
        built.add(window := windows.build_window(*arguments))
        at_once.append(len(built))
        return window

    def slowly(batch):
        time.sleep(0.05 if is_late_built.is_set() and len(at_once) < 3 else 0)
        return batch

    monkeypatch.setattr(shuffled, "build_window", build)
    assert count(rows.batch(9).map(slowly, thread_safe=True)) == ROWS
    assert at_once[:3] == [1, 2, 2]


def test_a_window_that_comes_late_to_a_pool_lets_no_third_start(rows, watched, monkeypatch):
    def build_late(*arguments):
        time.sleep(0.05)
        return windows.build_window(*arguments)

    monkeypatch.setattr(shuffled, "build_window", build_late)
    assert count(rows.bucket("size", pool=12).batch(7)) == ROWS
    assert len(watched.alive) > 3
    assert max(watched.alive) == 2
