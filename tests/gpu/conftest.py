"""These tests need a CUDA device, and are skipped without one."""

import pytest
import torch
from support.training import numbered, shuffled, train  # noqa: F401


@pytest.fixture(autouse=True)
def _needs_a_gpu():
    if not torch.cuda.is_available():
        pytest.skip("torch finds no CUDA device")
