"""`pin_memory` and `device`, as far as they show without an accelerator."""

import threading
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from support.jobs import ids, planned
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


def test_a_nested_tensor_keeps_its_rows(varied):
    [batch] = varied.to_torch()
    tokens = transfer._map_tensors(torch.clone, batch)["tokens"]
    assert [row.tolist() for row in tokens.unbind()] == [[1], [], [2, 3, 4]]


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
        self.device, self.copies, self.awaited = device, [], []

    def record_event(self):
        return list(self.copies)

    def wait_event(self, copies):
        self.awaited += copies


class Backend(threading.local):
    """Stands in for `torch.cuda`: each thread has its current device and stream. An event lists earlier copies."""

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
    """Tensors stay on the CPU, and note what was done to them."""
    backend = Backend()

    def pin_memory(tensor):
        pinned = tensor.clone()
        pinned.pinned_under = backend.index
        return pinned

    def to(tensor, device, non_blocking):
        tensor.copy = (device, non_blocking, backend.active, threading.current_thread())
        backend.active.copies.append(tensor)
        return tensor

    for name in ("Stream", "device_count", "is_available", "current_device", "current_stream", "device", "stream"):
        monkeypatch.setattr(torch.cuda, name, getattr(backend, name))
    monkeypatch.setattr(torch.Tensor, "pin_memory", pin_memory)
    monkeypatch.setattr(torch.Tensor, "to", to)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: setattr(tensor, "used_on", stream))
    yield backend
    transfer._side_stream.cache_clear()


@pytest.mark.parametrize(("device", "index"), [("cuda", 2), ("cuda:3", 3)])
def test_copies_run_on_a_side_stream_that_the_consumers_stream_waits_for(train, cuda, device, index):
    loader, target = train.to_torch(device=device), torch.device("cuda", index)
    cuda.index, cuda.active = 2, Stream(target)
    for batch in loader:
        for tensor in batch.values():
            copied_to, non_blocking, stream, thread = tensor.copy
            assert (tensor.pinned_under, copied_to, stream.device, non_blocking) == (index, target, target, True)
            assert stream is not cuda.active and thread is not threading.current_thread()
            assert any(tensor is copy for copy in cuda.active.awaited)
            assert tensor.used_on is cuda.active
        cuda.active = Stream(target)
    assert loader.stats()["batches"] == 13


def test_all_loops_share_one_side_stream(train, cuda):
    cuda.active = Stream(torch.device("cuda", 0))
    loader = train.to_torch(device="cuda")
    assert len({batch["x"].copy[2] for _ in range(2) for batch in loader}) == 1


def test_a_device_without_streams_is_used_only_from_the_consumers_thread(train, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device: threading.current_thread())
    assert {batch["x"] for batch in train.to_torch(device="meta")} == {threading.current_thread()}


def test_pinning_alone_opens_no_other_device(train, cuda):
    cuda.index = 2
    assert {batch["x"].pinned_under for batch in train.to_torch(pin_memory=True)} == {2}
