"""Fixtures of 100 numbered rows to train on."""

import pytest
from support.jobs import write_numbered

import xloader as xl


@pytest.fixture(scope="session")
def numbered(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("numbered"))


@pytest.fixture
def shuffled(numbered):
    return xl.open(numbered).shuffle(1)


@pytest.fixture
def train(shuffled):
    """13 steps an epoch, the last one short."""
    return shuffled.batch(8)
