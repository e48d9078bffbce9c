"""A map that fills one buffer again and again gives the same batches as one that makes new arrays."""

import functools
import itertools
import os
import threading
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import xloader as xl
from xloader.engine.guard.kept_arrays import MapCall
from xloader.runtime import threads

ROWS, BATCH = 1003, 8


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    pq.write_table(pa.table({"id": range(ROWS)}), path := tmp_path_factory.mktemp("data") / "a.parquet")
    return xl.open(path).shuffle(seed=0).options(threads=4)


def filling(next_buffer, wrap=lambda filled: filled):
    def double(batch):
        filled = next_buffer()[: len(batch["id"])]
        filled[:] = torch.tensor(2 * batch["id"]) if isinstance(filled, torch.Tensor) else 2 * batch["id"]
        time.sleep(0)  # Lets another thread in.
        return batch | {"double": wrap(filled)}

    return double


def ring(make, count):
    return itertools.cycle([make(BATCH) for _ in range(count)]).__next__


def for_each_thread():
    local = threading.local()
    return lambda: vars(local).setdefault("buffer", np.empty(BATCH))


def refilling(rows, wrap=lambda rows: rows):
    def double(batch):
        rows[:] = (2 * batch["id"]).tolist()
        time.sleep(0)
        return batch | {"double": wrap(rows)}

    return double


def refilling_rows():
    rows = [[0] for _ in range(BATCH)]

    def double(batch):
        for row, number in zip(rows, batch["id"].tolist(), strict=False):
            row[0] = 2 * number
        time.sleep(0)
        return batch | {"double": rows[: len(batch["id"])]}

    return double


def through_a_tensor(hold, reach):
    """The map keeps no name for the tensor that it returns, only `hold` of it."""
    held = hold(torch.empty(BATCH))

    def double(batch):
        tensor = reach(held).resize_(len(batch["id"])).copy_(torch.tensor(2 * batch["id"]))
        time.sleep(0)
        return batch | {"double": tensor}

    return double


def as_gradient(tensor):
    weight = torch.zeros(BATCH, requires_grad=True)
    weight.grad = tensor
    return weight


MAPS = {
    "a tensor's storage": lambda: through_a_tensor(
        torch.Tensor.untyped_storage, lambda held: torch.empty(0).set_(held)
    ),
    "a gradient": lambda: through_a_tensor(as_gradient, lambda weight: weight.grad),
    "a detached tensor": lambda: filling(ring(torch.empty, 1), torch.Tensor.detach),
    "a tensor as an array": lambda: filling(ring(torch.empty, 1), torch.Tensor.numpy),
    "a list": lambda: refilling([]),
    "a nested list": lambda: refilling([], lambda rows: {"inner": rows}),
    "a ragged list": lambda: refilling([], lambda rows: xl.Ragged(rows, np.arange(len(rows) + 1))),
    "a list for each row": refilling_rows,
    "an array of objects": lambda: filling(ring(lambda rows: np.empty(rows, object), 1)),
    "one array": lambda: filling(ring(np.empty, 1)),
    "three arrays in turn": lambda: filling(ring(np.empty, 3)),
    "an array for each thread": lambda: filling(for_each_thread()),
    "a tensor": lambda: filling(ring(torch.empty, 1)),
    "an array as Arrow": lambda: filling(ring(np.empty, 1), pa.array),
    "a part of a wider array": lambda: filling(ring(lambda rows: np.empty((rows, 2))[:, 0], 1)),
    "a list of an array's rows": lambda: filling(ring(np.empty, 1), lambda filled: list(filled[:, None])),
    "an array as a tensor": lambda: filling(ring(np.empty, 3), torch.from_numpy),
    "bytes as an array": lambda: filling(lambda stored=bytearray(8 * BATCH): np.frombuffer(stored)),  # noqa: B008
    "ragged": lambda: filling(ring(np.empty, 1), lambda filled: xl.Ragged(filled, np.arange(len(filled) + 1))),
    "nested": lambda: filling(ring(np.empty, 1), lambda filled: {"inner": filled}),
}


def assert_doubled(batches):
    seen = []
    for batch in list(batches):
        double = batch["double"]
        double = double["inner"] if isinstance(double, dict) else getattr(double, "values", double)
        assert np.ravel(double).tolist() == (2 * batch["id"]).tolist()
        seen += batch["id"][batch.get("_valid", slice(None))].tolist()
    assert sorted(seen) == list(range(ROWS))


@pytest.mark.parametrize("name", MAPS)
@pytest.mark.parametrize("remainder", ["keep", "pad"])
def test_no_batch_is_overwritten(dataset, name, remainder):
    assert_doubled(dataset.batch(BATCH, remainder=remainder).map(MAPS[name]()).to_numpy())


@pytest.mark.parametrize("skipped", [{0}, {1}, {0, 1, 2, 20}, set(range(1, 200, 2))])
def test_a_buffer_is_guarded_though_some_calls_leave_their_batch_alone(dataset, skipped):
    buffer, calls = np.empty(BATCH, np.int64), itertools.count()

    def sometimes(batch):
        if next(calls) in skipped:
            return batch
        return {"id": np.add(batch["id"], 0, out=buffer[: len(batch["id"])])}

    batches = list(dataset.batch(BATCH).map(sometimes).to_numpy())
    assert sorted(np.concatenate([batch["id"] for batch in batches])) == list(range(ROWS))


@pytest.mark.parametrize("name", MAPS)
def test_the_calls_of_a_map_with_one_buffer_never_overlap(dataset, name):
    double, running, most = MAPS[name](), set(), 0

    def count(batch):
        nonlocal most
        running.add(threading.get_ident())
        time.sleep(0.001)
        most = max(most, len(running))
        running.remove(threading.get_ident())
        return double(batch)

    assert_doubled(dataset.batch(BATCH).map(count).to_numpy())
    assert most == 1


def from_call(first, late, early=lambda batch: batch | {"double": 2.0 * batch["id"]}):
    calls = itertools.count()
    return lambda batch: (late if next(calls) >= first else early)(batch)


@pytest.mark.parametrize("make", [np.empty, torch.empty])
@pytest.mark.parametrize(("first", "buffers"), [(1, 1), (30, 1), (0, 20)])
def test_a_buffer_that_comes_late_or_seldom_is_copied(dataset, make, first, buffers):
    late = from_call(first, filling(ring(make, buffers)))
    assert_doubled(dataset.options(threads=1).batch(BATCH).map(late).to_numpy())


@pytest.fixture
def meeting():
    """Makes a map that is `early`, then `pair` in two calls that are under way together, and `late` after those.

    That takes `thread_safe=True`. A call may be the last that was made ahead, so a later one tries if it stays alone.
    """
    arrived, filled, calls, met = threading.Barrier(2), threading.Barrier(2), itertools.count(), threading.Event()
    seats = threading.Semaphore(2)

    def finds_a_partner():
        if not seats.acquire(blocking=False):
            return False
        try:
            arrived.wait(0.5)
        except threading.BrokenBarrierError:
            arrived.reset()
            seats.release()
            return False
        return True

    def meet(early, pair, late, batch):
        if met.is_set():
            return late(batch)
        if next(calls) < 30 or not finds_a_partner():
            return early(batch)
        result = pair(batch)
        filled.wait(60)
        met.set()
        return result

    yield lambda early, pair, late=None: functools.partial(meet, early, pair, late or pair)
    assert met.is_set()


def doubled(batch, wrap=np.asarray):
    return batch | {"double": wrap(2.0 * batch["id"])}


@pytest.mark.parametrize("name", ["one array", "a tensor", "a list"])
def test_a_late_buffer_that_two_threads_fill_at_once_spoils_no_batch(dataset, meeting, name):
    ones, double = np.ones(BATCH), MAPS[name]()
    late = meeting(doubled, lambda batch: {"weight": ones} | double(batch))
    loader = dataset.batch(BATCH).map(late, thread_safe=True).to_numpy()
    assert_doubled(loader)
    loader.set_epoch(5)
    assert_doubled(loader)


LATE_BUFFERS = {
    "an array": (lambda: ring(np.empty, 1), np.asarray),
    "a tensor": (lambda: ring(torch.empty, 1), np.asarray),
    "a tensor that is made late": (lambda: functools.partial(made_once, [], threading.Lock()), np.asarray),
    "a tensor after views of new tensors": (lambda: ring(torch.empty, 1), torch.from_numpy),
}


def made_once(held, lock):
    with lock:
        held[:] = held or [torch.empty(BATCH)]
    return held[0]


@pytest.mark.parametrize("name", LATE_BUFFERS)
@pytest.mark.parametrize("shape", ["bundles", "single steps", "a mix"])
def test_a_buffer_that_only_two_calls_use_spoils_no_batch_of_a_map_that_writes_to_its_input(
    dataset, meeting, name, shape
):
    make, wrap = LATE_BUFFERS[name]
    new = functools.partial(doubled, wrap=wrap)
    twice = meeting(new, filling(make()), new)

    def shift(batch):
        batch["id"] -= 1
        return twice(batch)

    mapped = dataset.map(lambda batch: {"id": np.add(batch["id"], 1, out=batch["id"])}).map(shift, thread_safe=True)
    if shape == "a mix":
        batches = list(xl.mix([mapped, mapped], seed=0).batch(BATCH).take(100).options(threads=4))
        assert [batch["double"].tolist() for batch in batches] == [(2 * batch["id"]).tolist() for batch in batches]
    else:
        assert_doubled(mapped.batch(BATCH).options(**({"prefetch": 9} if shape == "single steps" else {})))


@pytest.mark.parametrize("name", LATE_BUFFERS)
def test_a_late_buffer_is_never_filled_by_two_calls_at_once_by_default(dataset, name):
    (make, wrap), alone = LATE_BUFFERS[name], threading.Lock()
    double = filling(make())

    def slowly(batch):
        assert alone.acquire(blocking=False)
        time.sleep(0.001)
        result = double(batch)
        alone.release()
        return result

    late = from_call(30, slowly, lambda batch: batch | {"double": wrap(2.0 * batch["id"])})
    assert_doubled(dataset.batch(BATCH).map(late))


def test_a_late_buffer_that_a_map_declared_thread_safe_fills_twice_at_once_is_an_error(dataset, meeting):
    double = filling(functools.partial(made_once, [], threading.Lock()))
    late = meeting(functools.partial(doubled, wrap=torch.from_numpy), double)
    loader = dataset.batch(BATCH).map(late, thread_safe=True).to_numpy()
    with pytest.raises(xl.UsageError, match="two threads used it at once"):
        list(loader)
    loader.set_epoch(5)
    assert_doubled(loader)


@pytest.mark.parametrize("ones", [np.ones(BATCH), torch.ones(BATCH), [1.0] * BATCH])
def test_a_late_constant_that_two_threads_return_at_once_is_fine(dataset, meeting, ones):
    late = meeting(lambda batch: {"weight": np.ones(BATCH)}, lambda batch: {"weight": ones})
    batches = dataset.batch(BATCH).map(late, thread_safe=True)
    assert [batch["weight"].tolist() for batch in batches] == [[1] * BATCH] * 126


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("make", [lambda ids: ids * 2, lambda ids: (ids * 2).reshape(-1, 1), lambda ids: ids[:, None]])
def test_an_array_that_nothing_else_holds_is_not_copied(dataset, make, in_place):
    def with_address(batch):
        result = batch if in_place else {}
        result["new"] = make(batch["id"])
        result["address"] = np.full(len(batch["id"]), result["new"].ctypes.data)
        return result

    assert {batch["new"].ctypes.data - batch["address"][0] for batch in dataset.batch(BATCH).map(with_address)} == {0}


def test_new_lists_that_share_their_rows_are_not_taken_for_kept():
    def with_labels(batch):
        ids = batch["id"][:, None].tolist()
        return {"input_ids": ids, "labels": ids.copy(), "inner": {"first": ids[0]}}

    call = MapCall("with_labels", set())
    assert call.result(with_labels, {"id": np.arange(3)})["labels"].tolist() == [[0], [1], [2]]
    assert not list(call.kept())


def test_a_buffer_that_is_put_into_a_struct_is_copied():
    double = MAPS["one array"]()

    def in_place(batch):
        batch["double"]["inner"] = double(batch)["double"]
        return batch

    assert_doubled(xl.open(pa.table({"id": range(ROWS), "double": [{"inner": 0}] * ROWS})).batch(BATCH).map(in_place))


def test_a_new_loader_waits_for_a_closed_ones_call_that_still_fills_the_buffer(dataset, monkeypatch):
    monkeypatch.setattr(threads, "_JOIN_SECONDS", 0)
    double, calls = MAPS["one array"](), itertools.count()
    is_inside, is_overtaken, has_left = threading.Event(), threading.Event(), threading.Event()

    def slow_once(batch):
        if next(calls) == 1:
            is_inside.set()
            is_overtaken.wait(0.5)
            has_left.set()
        elif is_inside.is_set() and not has_left.is_set():
            is_overtaken.set()
        return double(batch)

    mapped = dataset.batch(BATCH).map(slow_once).options(threads=1)
    with mapped.to_numpy() as loader:
        next(batches := iter(loader))
        assert is_inside.wait(60)
        batches.close()
    assert_doubled(mapped.to_numpy())
    assert not is_overtaken.is_set()


def test_no_batch_is_overwritten_in_other_processes(dataset):
    buffer = np.empty(BATCH)

    def double(batch):
        return batch | {"double": np.multiply(batch["id"], 2, out=buffer[: len(batch["id"])])}

    with dataset.batch(BATCH, remainder="pad").map(double, processes=2).to_numpy() as loader:
        assert_doubled(loader)


def test_one_function_on_two_sources_takes_turns(dataset):
    class Doubler:
        double = staticmethod(MAPS["one array"]())

        def apply(self, batch):
            return self.double(batch)

    doubler = Doubler()
    mixed = xl.mix([dataset.map(doubler.apply), dataset.map(doubler.apply)], weights=[1, 1]).batch(BATCH).take(300)
    batches = list(mixed)
    assert len(batches) == 300
    assert all(batch["double"].tolist() == (2 * batch["id"]).tolist() for batch in batches)


def test_a_worker_that_is_forked_during_a_call_takes_its_own_turns(dataset):
    parent, calls, is_inside, is_done = os.getpid(), itertools.count(), threading.Event(), threading.Event()
    double = MAPS["one array"]()

    def wait(batch):
        if os.getpid() == parent and next(calls) > 1:
            is_inside.set()
            is_done.wait(60)
        return double(batch)

    loader = dataset.batch(BATCH).map(wait).to_torch()
    looking = threading.Thread(target=lambda: list(itertools.islice(loader, 20)))
    looking.start()
    try:
        assert is_inside.wait(60)
        other = dataset.batch(BATCH).map(wait).to_torch().batches
        workers = torch.utils.data.DataLoader(other, None, num_workers=1, timeout=30, multiprocessing_context="fork")
        assert sum(len(batch["double"]) for batch in workers) == ROWS
    finally:
        is_done.set()
        looking.join()


@pytest.mark.parametrize("kind", [object, "U1", *(["T"] if np.__version__ >= "2" else [])])
def test_a_constant_may_be_text(dataset, kind):
    names = np.array(["a"] * BATCH, kind)
    assert {tuple(batch["name"]) for batch in dataset.batch(BATCH).map(lambda _: {"name": names})} == {("a",) * BATCH}


def test_writing_to_a_constant_column_changes_no_other_batch(dataset):
    ones = np.ones(BATCH)
    for batch in dataset.batch(BATCH).map(lambda batch: {"weight": ones}).to_numpy():
        assert batch["weight"].tolist() == [1] * BATCH
        batch["weight"] *= 2


@pytest.mark.parametrize(
    "make",
    [
        lambda ids: {"new": ids * 2},
        lambda ids: {"new": torch.from_numpy(ids) * 2},
        lambda ids: {"new": torch.from_numpy(ids)},
        lambda ids: {"new": ids[:, None]},
        lambda ids: dict.fromkeys(["input_ids", "labels"], ids * 2),
        lambda ids: dict.fromkeys(["input_ids", "labels"], ids[:, None].tolist()),
        lambda ids: {"first": (pairs := np.stack([ids, ids], 1))[:, 0], "pairs": pairs},
    ],
)
@pytest.mark.parametrize("remainder", ["drop", "pad"])
def test_a_map_that_keeps_nothing_runs_on_several_threads(dataset, make, remainder):
    alone, overlapped = threading.Lock(), threading.Event()

    def meet(batch):
        if alone.acquire(blocking=False):
            overlapped.wait(0.05)
            alone.release()
        else:
            overlapped.set()
        batch |= make(batch["id"])
        return batch

    assert sum(1 for _ in dataset.batch(BATCH, remainder=remainder).map(meet).to_numpy()) >= ROWS // BATCH
    assert overlapped.is_set()
