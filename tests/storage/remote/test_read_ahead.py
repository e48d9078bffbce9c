import random
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xloader.errors import StorageError
from xloader.storage.byte_ranges import MAX_REQUEST_BYTES, plan_requests
from xloader.storage.context import ReadContext
from xloader.storage.remote import downloads
from xloader.storage.remote.downloads import LOADER_BYTES
from xloader.storage.remote.read_ahead import ReadAhead

MIB = 1 << 20
DATA = random.Random(0).randbytes(9 * MIB)
spans = st.lists(st.tuples(st.integers(0, 10 * MIB), st.integers(0, 5 * MIB)).map(lambda s: (s[0], sum(s))), max_size=8)


class Zeros:
    """A file of any length that counts what is fetched from it."""

    def __init__(self):
        self.fetched, self.block = [], memoryview(bytes(MAX_REQUEST_BYTES))

    def __call__(self, start, stop):
        self.fetched.append(stop - start)
        return self.block[: stop - start]


def settle():
    for thread in threading.enumerate():
        if thread.name == "xloader-fetch":
            thread.join()


@given(spans, spans)
@settings(max_examples=60)
def test_any_reads_give_the_files_bytes_whatever_was_announced(ranges, reads):
    reader = ReadAhead(lambda start, stop: DATA[start:stop], len(DATA), ranges, ReadContext())
    for start, stop in reads + ranges:
        reader.seek(start)
        assert bytes(reader.read(stop - start)) == DATA[start:stop]
    reader.close()


@given(spans, spans, st.sampled_from([0, 32 * MIB]))
@settings(max_examples=30)
def test_after_fetching_all_the_ranges_can_be_peeked_at_without_a_request(monkeypatch, ranges, peeks, budget):
    monkeypatch.setattr(downloads, "_FILE_BYTES", budget)
    fetched = []
    reader = ReadAhead(lambda start, stop: fetched.append(start) or DATA[start:stop], len(DATA), ranges, ReadContext())
    reader.fetch_all()
    for start, stop in ranges:
        assert reader.peek(stop - start, start) == DATA[start:stop]
    assert sorted(fetched) == [block.start for block in plan_requests(ranges, len(DATA))]
    for start, stop in peeks + ranges:
        assert reader.peek(stop - start, start) == DATA[start:stop]
        reader.seek(start)
        assert bytes(reader.read(stop - start)) == DATA[start:stop]
    reader.close()


def test_a_fault_that_passed_before_the_bytes_were_wanted_is_not_raised():
    is_down = True

    def fetch(start, stop):
        if is_down:
            raise StorageError("down")
        return DATA[start:stop]

    reader = ReadAhead(fetch, len(DATA), [(0, len(DATA))], ReadContext())
    settle()
    with pytest.raises(StorageError):
        reader.read(10)
    settle()
    is_down = False
    assert reader.read() == DATA


def test_neighbours_share_a_request_and_distant_ranges_do_not():
    columns = [(place * 1000, (place + 1) * 1000) for place in range(200)]
    assert [(block.start, block.stop) for block in plan_requests(columns, 200_000)] == [(0, 200_000)]
    assert len(plan_requests(columns[:100] + columns[101:], 200_000)) == 1
    assert [(block.start, block.stop) for block in plan_requests(columns[::40], 200_000)] == columns[::40]


def test_interleaved_columns_are_fetched_once_and_little_ahead():
    zeros, length, step = Zeros(), 6 * MIB, 300_000
    starts = range(0, 50 * length, length)
    reader = ReadAhead(zeros, 50 * length, [(start, start + length) for start in starts], ReadContext())
    for offset in range(0, length, step):
        settle()
        assert sum(zeros.fetched) - 50 * offset <= 34 * MIB
        for start in starts:
            reader.seek(start + offset)
            reader.read(min(step, length - offset))
    assert sum(zeros.fetched) == 50 * length


def test_all_of_a_loaders_files_share_one_budget():
    zeros, context, size = Zeros(), ReadContext(), 1 << 30
    readers = [ReadAhead(zeros, size, [(0, size)], context) for _ in range(32)]
    for turn in range(1, 20):
        for reader in readers:
            reader.read(MAX_REQUEST_BYTES)
        settle()
        ahead = sum(zeros.fetched) - turn * 32 * MAX_REQUEST_BYTES
        assert LOADER_BYTES // 2 <= ahead <= LOADER_BYTES + 32 * MAX_REQUEST_BYTES

    del readers, reader  # Dropped without being closed.
    zeros.fetched.clear()
    with_room = ReadAhead(zeros, size, [(0, size)], context)
    settle()
    assert sum(zeros.fetched) == 32 * MIB
    with_room.close()
