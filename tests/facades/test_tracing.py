"""Ragged columns, while torch traces a model on another thread."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support.numbered import write_numbered
from torch.fx.experimental.proxy_tensor import make_fx

import xloader as xl
from xloader.columns.values import Ragged
from xloader.facades.torch.tensors import to_torch

ROWS = [[row] * (row % 4) for row in range(8)]


@pytest.fixture
def folder(tmp_path):
    return write_numbered(tmp_path, [8], tokens=ROWS.__getitem__)


@pytest.mark.parametrize("trace", [torch.fx.symbolic_trace, lambda model: make_fx(model)(torch.ones(1))])
@pytest.mark.parametrize("device", [None, "cpu"])
def test_batches_are_made_during_a_trace(folder, trace, device):
    """`make_fx` is the step of `torch.compile` that marks the whole process as tracing."""
    loader, batches = xl.open(folder).batch(2).to_torch(device=device), []

    def model(x):
        reader = threading.Thread(target=batches.extend, args=(loader,))
        reader.start()
        reader.join()
        return x + 1

    trace(model)
    assert [row.tolist() for batch in batches for row in batch["tokens"].unbind()] == ROWS


def test_threads_never_give_two_ragged_dimensions_one_size():
    ragged = Ragged(np.arange(3), np.array([0, 1, 3]))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            sizes = {str(tensor.shape[1]) for tensor in pool.map(to_torch, [ragged] * 1000)}
    finally:
        sys.setswitchinterval(interval)
    assert len(sizes) == 1000


def test_torch_has_nothing_to_say_of_a_ragged_column(folder):
    script = "import sys, xloader; assert next(iter(xloader.open(sys.argv[1]).batch(2).to_torch()))['tokens'].is_nested"
    done = subprocess.run([sys.executable, "-c", script, folder], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_torch_without_the_private_function_gives_ragged_columns_too(folder):
    script = """
import sys, types, torch, xloader
import torch.nested._internal.nested_tensor as real
sys.modules[real.__name__] = types.ModuleType("changed")
loader = xloader.open(sys.argv[1]).batch(8).to_torch()
sys.modules[real.__name__] = real  # The public function needs it.
print([row.tolist() for row in next(iter(loader))["tokens"].unbind()])
"""
    assert subprocess.check_output([sys.executable, "-c", script, folder], text=True).strip() == str(ROWS)
