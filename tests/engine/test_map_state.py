"""A map that writes to state of its own gives the batches of one thread. One that only reads has all threads."""

import array
import copy
import ctypes
import dataclasses
import datetime
import enum
import functools
import io
import itertools
import logging
import queue
import random
import re
import sys
import threading
import time
import tracemalloc
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import xloader as xl
from xloader.engine import prefetch
from xloader.engine.guard import snapshot
from xloader.engine.pipeline import Pipeline
from xloader.runtime import threads, turns

ROWS, BATCH = 480, 8
SCRATCH = np.empty(BATCH, np.int64)
current = None


@pytest.fixture
def dataset(monkeypatch):
    monkeypatch.setattr(prefetch, "_TASK_SECONDS", 0)
    return xl.open(pa.table({"id": range(ROWS)})).batch(BATCH).options(threads=4)


def pausing(at=20):
    """One call stays in this until another has come, or it is clear that none will. It has no state that counts."""
    calls, has_come = itertools.count(), threading.Event()

    def pause():
        if (call := next(calls)) == at:
            has_come.wait(0.2)
        elif call > at:
            has_come.set()

    return pause


def through(scratch, ids, pause):
    scratch[: len(ids)] = torch.from_numpy(ids) if isinstance(scratch, torch.Tensor) else ids
    pause()
    return {"id": ids, "next": np.array([int(each) + 1 for each in scratch[: len(ids)]])}


def in_a_closure(scratch):
    return lambda pause: lambda batch: through(scratch, batch["id"], pause)


def through_a_global(ids, pause):
    return [through(SCRATCH, ids, pause) for _ in range(1)].pop()


def rebinding_a_global(pause):
    def add_one(batch):
        global current
        current = batch
        pause()
        return batch | {"next": current["id"] + 1}

    return add_one


def rebinding_a_number(pause):
    first = 0

    def add_one(batch):
        nonlocal first
        first = int(batch["id"][0])
        pause()
        return batch | {"next": np.arange(BATCH) + first + 1}

    return add_one


class Remembers:
    def __init__(self, pause):
        self.pause = pause

    def __call__(self, batch):
        self.current = batch
        self.pause()
        return batch | {"next": self.current["id"] + 1}


class InSlots:
    __slots__ = ("pause", "scratch")

    def __init__(self, pause):
        self.pause, self.scratch = pause, None

    def apply(self, batch):
        if self.scratch is None:
            self.scratch = np.empty(BATCH)
        return through(self.scratch, batch["id"], self.pause)


class OnTheClass(Remembers):
    scratch = np.empty(BATCH)

    def __call__(self, batch):
        return through(self.held, batch["id"], self.pause)

    @property
    def held(self):
        return OnTheClass.scratch


class WithBuffer(torch.nn.Module):
    def __init__(self, pause):
        super().__init__()
        self.pause = pause
        self.register_buffer("scratch", torch.empty(BATCH))

    @torch.no_grad()
    def forward(self, batch):
        return through(self.scratch, batch["id"], self.pause)


def in_a_module(pause):
    helpers = types.ModuleType("helpers")
    helpers.scratch = np.empty(BATCH)
    return lambda batch: through(helpers.scratch, batch["id"], pause)


def from_a_cache(pause):
    scratch_for = functools.lru_cache(lambda rows: np.empty(rows))
    return lambda batch: through(scratch_for(BATCH), batch["id"], pause)


def in_a_stream(pause):
    stream = io.BytesIO()

    def add_one(batch):
        stream.seek(0)
        stream.write(batch["id"].tobytes())
        pause()
        return batch | {"next": np.frombuffer(stream.getvalue(), np.int64) + 1}

    return add_one


def beside_a_large_table(pause):
    table = [[[word] for word in range(300)] for _ in range(300)]
    held = {"table": table, "more": [[[np.empty(BATCH)]]]}
    return lambda batch: through(held["more"][0][0][0], batch["id"], pause)


WRITERS = {
    "an array": in_a_closure(np.empty(BATCH)),
    "the start of a large array": in_a_closure(np.zeros(1 << 24)),
    "a tensor": in_a_closure(torch.empty(BATCH)),
    "a tensor's array": lambda pause, held=torch.empty(BATCH): lambda b: through(held.numpy(), b["id"], pause),  # noqa: B008
    "a list": in_a_closure([]),
    "bytes": lambda pause, held=bytearray(64): lambda b: through(np.frombuffer(held), b["id"], pause),  # noqa: B008
    "a stream": in_a_stream,
    "a helper's global": lambda pause: lambda batch: through_a_global(batch["id"], pause),
    "a global name": rebinding_a_global,
    "a number": rebinding_a_number,
    "a default": lambda pause: lambda batch, scratch=np.empty(BATCH): through(scratch, batch["id"], pause),  # noqa: B008
    "a partial": lambda pause: functools.partial(lambda b, out: through(out, b["id"], pause), out=np.empty(BATCH)),
    "an attribute": Remembers,
    "a slot that the first call fills": lambda pause: InSlots(pause).apply,
    "a class attribute": OnTheClass,
    "a torch module": lambda pause: torch.nn.Sequential(WithBuffer(pause)),
    "a Python module": in_a_module,
    "an array from a cache": from_a_cache,
    "beside a large table": beside_a_large_table,
}


def assert_right(batches, count=ROWS // BATCH):
    assert [(batch["next"] - batch["id"]).tolist() for batch in batches] == [[1] * BATCH] * count


@pytest.mark.parametrize("name", WRITERS)
def test_scratch_that_is_not_returned_spoils_no_batch(dataset, name):
    assert_right(dataset.map(WRITERS[name](pausing())))


def test_scratch_is_noticed_though_the_first_batches_fill_it_alike(dataset):
    scratch, pause = np.full(BATCH, -1), pausing()
    sorted_labels = dataset.map(lambda batch: {"id": batch["id"] * (batch["id"] > 15 * BATCH)})
    assert_right(sorted_labels.map(lambda batch: through(scratch, batch["id"], pause)))


@pytest.mark.parametrize("at", [0, 1, 20])
def test_two_functions_with_one_scratch_take_turns(dataset, at):
    scratch, pause = np.empty(BATCH), pausing(at)
    rows = xl.open(pa.table({"id": range(ROWS)}))
    sources = [rows.shuffle(seed).map(lambda batch: through(scratch, batch["id"], pause)) for seed in range(2)]
    mixed = xl.mix(sources, seed=0).batch(BATCH).take(40).options(threads=4)
    assert_right(mixed, 40)


def with_a_model():
    model = torch.nn.Sequential(torch.nn.Linear(1, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout()).eval()
    return torch.inference_mode()(lambda ids: model(torch.from_numpy(ids).float()[:, None]))


def with_a_keras_model():
    keras = pytest.importorskip("keras")
    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(2), keras.layers.BatchNormalization()])
    return lambda ids: model(ids[:, None].astype("f4"), training=False)


def with_an_interpolator():
    return pytest.importorskip("scipy.interpolate").CubicSpline([0, 1, 2], [0, 1, 4])


def helper_module():
    exec("from __future__ import annotations\ndef double(ids): return 2 * ids", vars(module := types.ModuleType("own")))
    return module


class Mode(enum.Enum):
    TRAIN = 1


@dataclasses.dataclass
class Settings:
    folder: Path = Path("images")
    mode: Mode = Mode.TRAIN
    seed: int = 0
    pattern: re.Pattern = re.compile("a+")
    since: datetime.date = datetime.date(2020, 1, 1)
    deviation: np.ndarray = dataclasses.field(default_factory=lambda: np.full(3, 0.5))
    options: dict = dataclasses.field(default_factory=dict)

    def draw(self, ids):
        return np.random.default_rng(self.seed).random(len(ids)) / self.deviation[0]


class Scorer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.LayerNorm(BATCH)

    @torch.no_grad()
    def forward(self, ids):
        return self.norm(torch.from_numpy(ids).float())


def with_a_scaler():
    scaler = pytest.importorskip("sklearn.preprocessing").StandardScaler().fit([[0], [1]])
    return lambda ids: scaler.transform(ids[:, None])


def loading_once():
    table = None

    def look_up(ids):
        nonlocal table
        if table is None:
            table = np.arange(ROWS)
        return table[ids]

    return look_up


def using(make, use):
    return lambda: functools.partial(use, make())


READERS = {
    "a table": using(lambda: np.tri(ROWS, 4096), lambda table, ids: table[ids]),
    "a vocabulary": using(lambda: dict.fromkeys(range(100_000), 1), lambda words, ids: [words[at] for at in ids]),
    "a data frame": using(lambda: pd.DataFrame({"a": range(ROWS)}), lambda frame, ids: frame["a"].iloc[ids].sum()),
    "a model": with_a_model,
    "a Keras model": with_a_keras_model,
    "a model of the user's class": Scorer,
    "a table with a padding row": using(lambda: torch.arange(9.0).outer(torch.ones(768)), lambda table, _: table[1]),
    "a helper module": using(helper_module, lambda helpers, ids: helpers.double(ids)),
    "an installed module": using(lambda: pytest.importorskip("zstandard"), lambda zstd, ids: zstd.compress(ids.data)),
    "an interpolator": with_an_interpolator,
    "settings that were copied": lambda: copy.deepcopy(Settings()).draw,
    "library functions by name": lambda: (
        lambda ids, draw=np.random.rand, sort=np.sort: np.exp(sort(ids) * draw() / 1e3)
    ),
    "a scaler": with_a_scaler,
    "a table that the first call loads": loading_once,
    "NumPy's generator": using(np.random.default_rng, lambda rng, ids: rng.random() + np.random.rand()),
    "Python's generator": using(random.Random, lambda rng, ids: rng.gauss(0, 1) + random.gauss(0, 1)),
    "torch's generator": using(torch.Generator, lambda rng, ids: torch.rand(1, generator=rng)),
    "a logger": using(lambda: logging.getLogger("a map"), lambda log, ids: log.warning("%s", ids)),
    "a queue": using(queue.Queue, queue.Queue.put),
    "an lru_cache": using(lambda: functools.cache(lambda key: [key]), lambda cached, ids: cached(int(ids[0]))),
    "scratch for each thread": using(threading.local, lambda local, ids: setattr(local, "ids", ids)),
}


@pytest.mark.parametrize("name", READERS)
def test_a_map_that_only_reads_or_is_thread_safe_runs_on_several_threads(dataset, name):
    use, together = READERS[name](), threading.Barrier(2, timeout=20)

    def meet(batch):
        use(batch["id"])
        if batch["id"][0] in (40 * BATCH, 41 * BATCH):
            together.wait()
        return {"id": batch["id"] + 1}

    assert len(list(dataset.map(meet))) == ROWS // BATCH


def test_a_counter_under_a_lock_and_a_log_see_each_batch_once(dataset):
    lock, rows, log = threading.Lock(), 0, []

    def count(batch):
        nonlocal rows
        with lock:
            rows += len(batch["id"])
        log.append(int(batch["id"][0]))
        return batch

    assert len(list(dataset.map(count))) == ROWS // BATCH
    assert (rows, sorted(log)) == (ROWS, list(range(0, ROWS, BATCH)))


def test_no_code_of_the_users_runs_while_its_state_is_read(dataset):
    ran = queue.SimpleQueue()

    def note(*given, **named):
        ran.put(given[1:])
        raise AttributeError

    hooks = dict.fromkeys(["__getattribute__", "__len__", "__iter__", "__eq__", "__hash__", "__bool__"], note)
    meta = type("Meta", (type,), hooks)
    held = [meta("Spy", (base,), hooks | {"values": note})() for base in (object, dict, list, set)]
    held += [np.zeros(3).view(type("Spy", (np.ndarray,), hooks)), type("Spy", (types.ModuleType,), hooks)("spy")]
    held.append(torch.zeros(3).as_subclass(type("Spy", (torch.Tensor,), {"__torch_function__": classmethod(note)})))
    assert len(list(dataset.map(lambda batch: held and batch))) == ROWS // BATCH
    assert ran.empty()


def test_scratch_can_still_be_resized(dataset):
    held = [np.empty(0), torch.empty(1)]

    def grow(batch):
        held[0].resize(len(held[0]) + 1)
        held[1].resize_(len(held[1]) + 100)
        return batch

    assert len(list(dataset.map(grow))) == ROWS // BATCH


def test_a_map_may_read_a_loader_whose_map_shares_its_state(dataset):
    log = []
    inner = dataset.take(2).map(lambda batch: log.append("inner") or batch)
    rows = xl.open(pa.table({"id": range(ROWS)})).map(lambda batch: log.append("rows") or batch)

    def outer(batch):
        log.append("outer")
        return batch | {"more": rows.rows([0] * BATCH)["id"] + len(list(inner))}

    assert len(list(dataset.take(6).map(outer))) == 6


def test_a_map_may_wait_for_another_that_shares_its_state(dataset, monkeypatch):
    monkeypatch.setattr(turns, "_STUCK_SECONDS", 0.1)
    log, is_inside, is_done = [], threading.Event(), threading.Event()

    def wait(batch):
        log.append("waits")
        is_inside.set()
        assert is_done.wait(60)
        return batch

    waiting = threading.Thread(target=lambda: list(dataset.take(1).map(wait)))
    waiting.start()
    assert is_inside.wait(60)
    assert len(list(dataset.map(lambda batch: log.append("goes") or batch))) == ROWS // BATCH
    assert waiting.is_alive()
    is_done.set()
    waiting.join()


def test_a_stuck_call_of_an_earlier_loop_is_an_error_and_no_hang(dataset, monkeypatch):
    monkeypatch.setattr(threads, "_JOIN_SECONDS", 0)
    monkeypatch.setattr(turns, "_STUCK_SECONDS", 0.1)
    log, is_inside, may_leave = [], threading.Event(), threading.Event()

    def stall(batch):
        log.append(None)
        if len(log) == 3:
            is_inside.set()
            may_leave.wait(60)
        return batch

    loader = dataset.map(stall).options(threads=1, prefetch=8).to_numpy()
    batches = iter(loader)
    assert len(list(itertools.islice(batches, 2))) == 2
    assert is_inside.wait(60)
    batches.close()
    with pytest.raises(xl.UsageError, match="earlier loop has not returned"):
        list(loader)
    monkeypatch.undo()
    may_leave.set()
    assert len(list(dataset.map(stall))) == ROWS // BATCH


UNUSUAL = {
    "one string": lambda: np.array("a", dtype=getattr(getattr(np, "dtypes", None), "StringDType", str)),
    "broadcast arrays": lambda: np.meshgrid([1, 2], [3, 4], copy=False),
    "a view of a C struct": lambda: memoryview(type("Union", (ctypes.Union,), {"_fields_": [("a", ctypes.c_int)]})()),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_state_neither_raises_nor_warns(dataset, name):
    held = [UNUSUAL[name]()]
    assert len(list(dataset.map(lambda batch: held and batch))) == ROWS // BATCH


def test_little_is_read_of_wide_records():
    records = np.zeros(1000, [("image", "u1", (224, 224))])
    tracemalloc.start()
    try:
        snapshot.Snapshot(lambda: records)
        assert tracemalloc.get_traced_memory()[1] < records.nbytes / 10
    finally:
        tracemalloc.stop()


def test_little_is_read_of_many_short_lists():
    table = [[[0.5] * 200 for _ in range(64)] for _ in range(64)]
    assert len(snapshot.Snapshot(lambda: table).checksums) < 1000


@pytest.mark.parametrize("kind", [bytearray, functools.partial(array.array, "B"), io.BytesIO])
def test_the_loop_can_grow_a_buffer_while_it_is_read(kind):
    held, refused = kind(b"a"), []

    def grow(*_):
        """Stands for another thread, which may run between any two lines."""
        try:
            (held.write if kind is io.BytesIO else held.extend)(b"ab")
        except BufferError as error:
            refused.append(error)
        return grow

    tracer = sys.gettrace()
    sys.settrace(grow)
    try:
        snapshot.Snapshot(lambda: held)
    finally:
        sys.settrace(tracer)
    assert not refused


def test_the_users_own_package_may_have_a_librarys_name(dataset, monkeypatch, tmp_path):
    own = types.ModuleType("datasets")
    own.__file__, own.scratch = str(tmp_path / "datasets.py"), np.empty(BATCH)
    monkeypatch.setitem(sys.modules, "datasets", own)
    pause = pausing()
    assert_right(dataset.map(lambda batch: through(own.scratch, batch["id"], pause)))


def test_picking_rows_again_reads_no_state(monkeypatch):
    monkeypatch.setattr(turns._registry, "claims", {})
    (rows := xl.open(pa.table({"id": range(ROWS)})).map(lambda batch: batch)).rows([0])
    monkeypatch.setattr(snapshot.Snapshot, "_walk", None)
    assert rows.rows([3])["id"].tolist() == [3]


def test_picking_rows_takes_turns_with_a_loop_that_has_the_same_scratch(dataset):
    scratch, is_inside = np.empty(BATCH), threading.Event()
    rows = xl.open(pa.table({"id": range(ROWS)})).map(lambda batch: through(scratch, batch["id"], int))

    def slowly(batch):
        return through(
            scratch, batch["id"], lambda: batch["id"][0] == 20 * BATCH and (is_inside.set(), time.sleep(0.2))
        )

    with ThreadPoolExecutor(1) as pool:
        batches = pool.submit(list, dataset.map(slowly))
        assert is_inside.wait(60)
        assert_right([rows.rows(range(BATCH))], 1)
        assert_right(batches.result())


def test_picking_rows_does_not_wait_for_a_map_with_other_state(dataset):
    log, rows = [], xl.open(pa.table({"id": range(ROWS)})).map(lambda batch: batch)
    with ThreadPoolExecutor(1) as pool:
        joined = dataset.take(6).map(lambda batch: log.append(0) or pool.submit(rows.rows, batch["id"]).result(20))
        assert len(list(joined)) == 6


@pytest.mark.parametrize("through_a_queue", [False, True])
def test_a_map_can_wait_for_the_batches_of_another_mapped_loader(dataset, monkeypatch, through_a_queue):
    """The inner pass has submitted all its steps, and its second is still to be mapped."""
    monkeypatch.setattr(turns, "_STUCK_SECONDS", 3600)
    waiting, handed, table = threading.Event(), queue.Queue(), np.arange(ROWS)

    def step(batch):
        return {"id": np.add(batch["id"], 1)}

    def held_back(pipeline, steps, *rest, build=Pipeline._build):
        assert not steps.position or waiting.wait(20)
        return build(pipeline, steps, *rest)

    monkeypatch.setattr(Pipeline, "_build", held_back)
    last = step if through_a_queue else lambda batch: {"id": table[batch["id"]] + 1}
    inner = iter(dataset.map(last).take(2).options(threads=2))
    next(inner)

    def fed(batch):
        waiting.set()
        return {"id": np.add(batch["id"], handed.get(timeout=20)["id"])}

    def reading(batch):
        waiting.set()
        return {"id": table[batch["id"]] + next(inner)["id"]}

    if through_a_queue:
        threading.Thread(target=lambda: handed.put(next(inner)), daemon=True).start()
    (batch,) = dataset.map(fed if through_a_queue else reading).take(1)
    assert batch["id"].tolist() == [2 * row + BATCH + 1 for row in range(BATCH)]
