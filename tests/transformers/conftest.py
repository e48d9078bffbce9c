import pytest
from support.trainers import fresh_accelerate, write_rows  # noqa: F401

import xloader as xl


@pytest.fixture(scope="session")
def path(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("rows"))


@pytest.fixture
def rows(path):
    return xl.open(path)
