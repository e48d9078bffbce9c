import math

import pytest
from support.sources import write
from support.tfrecords import write_examples

import xloader as xl

NAMES = ["record_bytes", "features", "nesting", "decompressed_bytes", "image_pixels"]


@pytest.mark.parametrize("value", [4e9, math.inf, 10**30])
def test_any_large_number_serves_as_a_limit(tmp_path, monkeypatch, value):
    for name in NAMES:
        monkeypatch.setattr(xl.limits, name, value)
    for path in (write(tmp_path / "a", {"x": [7]}), write_examples(tmp_path / "b", [{"x": 7}])):
        assert [batch["x"].tolist() for batch in xl.open(path).batch(1)] == [[7]]


def test_a_limit_of_bytes_takes_a_size_as_text(monkeypatch):
    monkeypatch.setattr(xl.limits, "record_bytes", "2KiB")
    assert xl.limits.record_bytes == 2048


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("value", [None, -1, math.nan, "lots"])
def test_a_limit_that_is_no_number_is_refused_as_it_is_set(name, value):
    with pytest.raises(xl.UsageError, match=f"xloader.limits.{name} must be"):
        setattr(xl.limits, name, value)
