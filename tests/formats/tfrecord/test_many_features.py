"""Records of thousands of features are parsed several at a time, from further ahead in the file."""

import random

import pytest
from support.examples import open_source, read_all, read_ranges
from support.tfrecords import example, frame

from xloader.storage.context import ReadContext

FEATURES, COUNT = 6000, 30
ROWS = [
    {f"c{column:04}": float(row + column) if column % 500 else row - column for column in range(FEATURES)}
    for row in range(COUNT)
]


@pytest.fixture(scope="module")
def records():
    """Most share one order of keys. Every seventh has its own."""
    shuffled = (dict(random.Random(0).sample(list(row.items()), FEATURES)) for row in ROWS)
    pairs = enumerate(zip(ROWS, shuffled, strict=True))
    return [frame(example(other if place % 7 == 6 else row)) for place, (row, other) in pairs]


def test_every_value_arrives(tmp_path, records):
    (path := tmp_path / "part").write_bytes(b"".join(records))
    reader = open_source(path)
    assert read_all(reader) == ROWS
    assert read_ranges(reader, 0, [(1, 3), (4, 19), (29, 30)]) == ROWS[1:3] + ROWS[4:19] + ROWS[29:]


@pytest.mark.parametrize("damaged", [0, 5, COUNT - 1])
def test_a_damaged_record_costs_no_other(tmp_path, records, damaged):
    stored = records.copy()
    stored[damaged] = stored[damaged][:-1] + bytes([stored[damaged][-1] ^ 1])
    (path := tmp_path / "part").write_bytes(b"".join(stored))
    rows = read_all(open_source(path), ReadContext(max_errors=1))
    assert rows == [None if place == damaged else row for place, row in enumerate(ROWS)]
