"""`pin_memory` and `device`, as far as they show without an accelerator. `tests/gpu` has the rest."""

import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from support.jobs import ids, planned
from support.transfers import BATCHINGS, every_form, plain  # noqa: F401
from torch.utils.data import DataLoader

import xloader as xl
from xloader.facades.torch import transfer

no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="this is about a machine without a GPU")


@pytest.fixture
def varied(tmp_path):
    columns = {
        "label": [1, 2, 3],
        "text": ["a", "b", "c"],
        "tokens": [[1], [], [2, 3, 4]],
        "deep": [[[1], [2, 3]], [], [[4]]],
        "point": [{"x": 1.0}, {"x": 2.0}, {"x": 3.0}],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    return xl.open(tmp_path).batch(3)


@pytest.mark.parametrize("pin_memory", [False, True])
def test_every_tensor_reaches_the_device(varied, pin_memory):
    [(features, label)] = varied.to_torch(label="label", device="meta", pin_memory=pin_memory)
    tokens = features["tokens"]
    tensors = [label, features["point"]["x"], tokens, tokens.values(), tokens.offsets(), *features["deep"]]
    assert {tensor.device.type for tensor in tensors} == {"meta"}
    assert (tokens.is_nested, tokens.values().shape, tokens.offsets().shape) == (True, (4,), (4,))
    assert features["text"] == ["a", "b", "c"]


@pytest.mark.parametrize("options", [{"pin_memory": True}, {"device": "cpu"}, {"device": "cpu", "pin_memory": True}])
@pytest.mark.filterwarnings("error")
def test_the_same_program_runs_on_the_cpu(train, options):
    assert ids(train.to_torch(**options)) == planned(train)[0]


@no_gpu
@pytest.mark.parametrize("device", ["cuda", "cuda:1", "gpu", 0.5])
def test_a_device_that_is_not_there_is_refused_at_once(train, device):
    with pytest.raises(xl.UsageError, match="device="):
        train.to_torch(device=device)


def test_a_device_is_refused_in_worker_processes(train):
    with pytest.raises(xl.UsageError, match="worker processes"):
        next(iter(DataLoader(train.to_torch(device="meta").batches, batch_size=None, num_workers=1)))


class Stream:
    def __init__(self, device):
        self.device, self.copies = device, []

    def record_event(self):
        copies = list(self.copies)

        def synchronize():
            for copy in copies:
                copy.has_ended = True

        return SimpleNamespace(synchronize=synchronize)


class Backend(threading.local):
    """Stands in for `torch.cuda`: each thread has its current device and stream."""

    Stream = Stream
    index, active = 0, None

    def device_count(self):
        return 4

    def is_available(self):
        return True

    def current_device(self):
        return self.index

    def current_stream(self, device):
        assert device == self.active.device
        return self.active

    @contextmanager
    def device(self, device):
        before, self.index = self.index, device.index
        yield
        self.index = before

    @contextmanager
    def stream(self, stream):
        before, self.active = self.active, stream
        yield
        self.active = before


@pytest.fixture
def cuda(monkeypatch):
    """Tensors stay on the CPU. `notes_of` gives what was done to one's memory."""
    backend, notes, empty_like = Backend(), {}, torch.empty_like
    Backend.notes_of = staticmethod(lambda tensor: notes[tensor.untyped_storage().data_ptr()])

    def pinned_like(tensor, pin_memory):
        pinned = empty_like(tensor)
        notes[pinned.data_ptr()] = SimpleNamespace(
            tensor=pinned, pinned_under=backend.index if pin_memory else None, has_ended=False, used_on=[]
        )
        return pinned

    def to(tensor, device, non_blocking):
        backend.notes_of(tensor).copy = (device, non_blocking, backend.active, threading.current_thread())
        backend.active.copies.append(backend.notes_of(tensor))
        return tensor

    for name in ("Stream", "device_count", "is_available", "current_device", "current_stream", "device", "stream"):
        monkeypatch.setattr(torch.cuda, name, getattr(backend, name))
    monkeypatch.setattr(torch, "empty_like", pinned_like)
    monkeypatch.setattr(torch.Tensor, "to", to)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, on: backend.notes_of(tensor).used_on.append(on))
    transfer._side_stream.cache_clear()
    yield backend
    transfer._side_stream.cache_clear()


@pytest.mark.parametrize("name", BATCHINGS)
def test_batches_keep_their_values_on_the_way(every_form, cuda, name):  # noqa: F811
    dataset, cuda.active = BATCHINGS[name](every_form), Stream(torch.device("cuda", 0))
    expected = plain(list(dataset.to_torch()))
    assert plain(list(dataset.to_torch(device="cuda")), lambda tensor: cuda.notes_of(tensor).has_ended) == expected
    assert plain(list(dataset.to_torch(pin_memory=True)), cuda.notes_of) == expected


@pytest.mark.parametrize(("device", "index"), [("cuda", 2), ("cuda:3", 3)])
def test_copies_end_on_a_side_stream_and_are_lent_to_the_consumers(train, cuda, device, index):
    loader, target = train.to_torch(device=device), torch.device("cuda", index)
    cuda.index, cuda.active = 2, Stream(target)
    for batch in loader:
        for notes in map(cuda.notes_of, batch.values()):
            copied_to, non_blocking, stream, thread = notes.copy
            assert (notes.pinned_under, copied_to, stream.device, non_blocking) == (index, target, target, True)
            assert stream is not cuda.active and thread is not threading.current_thread()
            assert notes.has_ended and cuda.active in notes.used_on
        cuda.active = Stream(target)
    assert loader.stats()["batches"] == 13


def test_all_loops_share_one_side_stream(train, cuda):
    cuda.active = Stream(torch.device("cuda", 0))
    loader = train.to_torch(device="cuda")
    assert len({cuda.notes_of(batch["x"]).copy[2] for _ in range(2) for batch in loader}) == 1


def test_a_device_without_streams_is_used_only_from_the_consumers_thread(train, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device: threading.current_thread())
    assert {batch["x"] for batch in train.to_torch(device="meta")} == {threading.current_thread()}


def test_pinning_alone_opens_no_other_device(train, cuda):
    cuda.index = 2
    assert {cuda.notes_of(batch["x"]).pinned_under for batch in train.to_torch(pin_memory=True)} == {2}
