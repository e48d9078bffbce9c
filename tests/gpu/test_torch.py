import itertools
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from support.jobs import ids, planned
from support.transfers import BATCHINGS, every_form, plain  # noqa: F401

import xloader as xl

ROWS = 1 << 18
BUSY_CYCLES = 2_000_000  # About a millisecond, so that the loop gets far ahead of the GPU.


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """256 MiB, of which each row holds its id in every place."""
    vectors = pa.FixedSizeListArray.from_arrays(np.arange(ROWS, dtype=np.int32).repeat(256), 256)
    pq.write_table(
        pa.table({"id": np.arange(ROWS), "vector": vectors}), path := tmp_path_factory.mktemp("wide") / "a.parquet"
    )
    return xl.open(path).shuffle(0).batch(512)


@pytest.mark.parametrize("name", BATCHINGS)
def test_batches_are_those_of_the_cpu(every_form, name):  # noqa: F811
    dataset = BATCHINGS[name](every_form)
    expected = plain(list(dataset.to_torch()))
    assert plain(list(dataset.to_torch(device="cuda")), lambda tensor: tensor.is_cuda) == expected
    assert plain(list(dataset.to_torch(pin_memory=True)), torch.Tensor.is_pinned) == expected


@pytest.mark.parametrize("options", [{"device": "cuda"}, {"pin_memory": True}])
@pytest.mark.parametrize("streams", [1, 3])
def test_no_batch_is_overwritten_while_the_gpu_lags_behind_the_loop(wide, options, streams):
    loader, seen = wide.options(prefetch=8).to_torch(**options), []
    batches = iter(loader)
    for stream in itertools.islice(itertools.cycle([torch.cuda.Stream() for _ in range(streams)]), len(loader)):
        with torch.cuda.stream(stream):
            vector = next(batches)["vector"]
            torch.cuda._sleep(BUSY_CYCLES)
            seen.append(vector.to("cuda", non_blocking=True).amax(1))
    torch.cuda.synchronize()
    assert [rows.tolist() for rows in seen] == planned(wide, 1)[0]


def test_a_loop_that_keeps_its_labels_keeps_nothing_else_on_the_device(wide):
    before = torch.cuda.memory_allocated()
    with wide.to_torch(label="id", device="cuda") as loader:
        labels = [label for _, label in loader]
    assert torch.cuda.memory_allocated() - before < 2 * sum(label.nbytes for label in labels)


def test_a_batch_is_changed_in_place_while_an_earlier_one_awaits_backward(train):
    weight, loss, total = torch.ones((), device="cuda", requires_grad=True), 0, 0
    for batch in train.to_torch(device="cuda"):
        loss = loss + (weight * batch["x"].mul_(2)).sum()
        total += batch["x"].sum().item()
    loss.backward()
    assert weight.grad.item() == pytest.approx(total, rel=1e-4)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_compiled_step_is_compiled_once(shuffled, mode):
    dataset = shuffled.batch(7, remainder="drop")
    torch.compiler.reset()
    step = torch.compile(lambda batch: batch["id"] * 2 + 1, mode=mode)
    with torch._dynamo.config.patch(error_on_recompile=True):
        results = [step(batch).tolist() for batch in dataset.to_torch(device="cuda")]
    assert results == [[row * 2 + 1 for row in batch] for batch in planned(dataset, 1)[0]]


@pytest.mark.parametrize("options", [{"device": "cuda"}, {"pin_memory": True}])
def test_a_cuda_graph_is_captured_while_batches_are_made_ahead(train, options):
    calls, is_capturing, has_sent = itertools.count(), threading.Event(), threading.Event()

    def meet_the_capture(batch):
        if (call := next(calls)) == 1:
            is_capturing.wait(60)
        elif call == 2:
            has_sent.set()
        return batch | {"new memory": np.zeros(1 << (18 + min(call, 4)))}

    batches = iter(train.map(meet_the_capture).options(threads=1, prefetch=3).to_torch(**options))
    given, graph = next(batches)["id"].cuda().clone(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        is_capturing.set()
        assert has_sent.wait(60)
        doubled = given * 2
    given.copy_(next(batches)["id"])
    graph.replay()
    assert doubled.tolist() == [2 * row for row in planned(train, 1)[0][1]]


def test_a_map_runs_in_processes_once_cuda_has_started(train):
    torch.zeros((), device="cuda")
    with train.map(lambda batch: batch, processes=2).to_torch(device="cuda") as loader:
        assert ids(loader) == planned(train, 1)[0]


def test_results_are_written_from_the_device(train, tmp_path):
    results = ({"id": batch["id"], "twice": (2 * batch["id"]).bfloat16()} for batch in train.to_torch(device="cuda"))
    xl.write(results, tmp_path / "out")
    written = pq.read_table(tmp_path / "out").sort_by("id")
    assert written["twice"].to_pylist() == list(range(0, 200, 2))
