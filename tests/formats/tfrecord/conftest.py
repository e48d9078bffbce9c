import dataclasses

import pytest

import xloader as xl


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XLOADER_CACHE", str(folder))
    return folder


@pytest.fixture
def limits():
    before = dataclasses.asdict(xl.limits)
    yield xl.limits
    for name, value in before.items():
        setattr(xl.limits, name, value)


@pytest.fixture(scope="session")
def tf():
    return pytest.importorskip("tensorflow")
