"""Remote files whose counts are declared, and which no index knows."""

import gzip
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial
from itertools import count

import fsspec
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.examples import open_source, read_range, read_ranges
from support.seekable import PLAIN, ROWS
from support.tfrecords import example, frame

import xloader as xl
from xloader._native import records
from xloader.formats.tfrecord.index import incremental_scan
from xloader.storage.context import ReadContext

SCHEMA = pa.schema({"id": pa.int64(), "text": pa.binary()})


@pytest.fixture
def remote(tmp_path, monkeypatch):
    """Opens files of the given contents. Its `fetched` has the size of each request."""
    memory, folders = fsspec.filesystem("memory"), count()
    cat_file = memory.cat_file

    def noted(*arguments, **options):
        opener.fetched.append(len(data := cat_file(*arguments, **options)))
        return data

    def opener(*contents, rows=6000):
        opener.url = f"memory://{tmp_path}/{next(folders)}"
        for number, content in enumerate(contents):
            memory.pipe_file(f"{opener.url}/{number}", content)
            memory.store[f"{opener.url.removeprefix('memory://')}/{number}"].created = datetime(2020, 1, 1)
        return open_source(opener.url, schema=SCHEMA, row_counts=[rows] * len(contents))

    opener.fetched = []
    monkeypatch.setattr(memory, "cat_file", noted)
    yield opener
    memory.rm(str(tmp_path), recursive=True)


@pytest.mark.parametrize("step", [300_000, 4 << 20])
@pytest.mark.parametrize("sizes", ["even", "rising", "falling"])
def test_stretches_read_by_several_threads_are_fetched_once(remote, monkeypatch, sizes, step):
    monkeypatch.setattr(incremental_scan, "STEP_BYTES", step)
    monkeypatch.setattr(incremental_scan, "_FAR_BYTES", 0)
    monkeypatch.setattr(incremental_scan, "_GRACE_SECONDS", 60)
    lengths = {"even": [1500] * 6000, "rising": range(6000), "falling": range(6000, 0, -1)}[sizes]
    rows = [{"id": row, "text": bytes(length // 2)} for row, length in enumerate(lengths)]
    stored = b"".join(frame(example(row), records.crc32c) for row in rows)
    reader, starts = remote(stored), [1500, 750, 0, 2250, 3000, 4500, 3750, 5250]
    reader.footprint(SCHEMA.names)
    assert reader.seek_rows(SCHEMA.names) >= 6000
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(partial(read_ranges, reader, 0), [[(start, start + 750)] for start in starts]))
    assert found == [rows[start : start + 750] for start in starts]
    assert sum(remote.fetched) < 1.4 * len(stored) and len(remote.fetched) < 30


def test_a_read_that_waited_for_others_leaves_the_last_rows_to_their_reader(remote, monkeypatch):
    is_waiting = threading.Event()

    def is_early(scan, start, arrived):
        is_waiting.set()
        return start > scan.progress.rows

    monkeypatch.setattr(incremental_scan.IncrementalScan, "_is_early", is_early)
    rows = [{"id": row, "text": bytes(750)} for row in range(6000)]
    stored = b"".join(frame(example(row), records.crc32c) for row in rows)
    reader = remote(stored)
    with ThreadPoolExecutor(1) as pool:
        later = pool.submit(read_ranges, reader, 0, [(4500, 5250)])
        assert is_waiting.wait(60)
        found = read_ranges(reader, 0, [(0, 4500)]) + later.result()
    assert found + read_ranges(reader, 0, [(5250, 6000)]) == rows
    assert sum(remote.fetched) < 1.1 * len(stored)

    del reader
    again = open_source(remote.url, schema=SCHEMA, row_counts=[6000])
    remote.fetched.clear()
    assert read_range(again, 0, 3000, 3010) == rows[3000:3010]
    assert sum(remote.fetched) < 100_000 and again.seek_rows(SCHEMA.names) < 1500


@settings(max_examples=25)
@given(st.lists(st.sets(st.integers(0, 600), min_size=2, max_size=8).map(sorted), max_size=5))
def test_reads_in_any_order_give_the_right_rows_around_damage(remote, monkeypatch, reads):
    monkeypatch.setattr(incremental_scan, "STEP_BYTES", 100_000)
    monkeypatch.setattr(incremental_scan, "_GRACE_SECONDS", 0)
    frames = [frame(example(row), records.crc32c) for row in ROWS[:600]]
    frames[200], frames[599] = b"x" + frames[200][1:], frames[599][:-3]
    rows = [None if row in (200, 599) else ROWS[row] for row in range(600)]
    reader, context = remote(b"".join(frames), rows=600), ReadContext(max_errors=2)
    for cuts in reads:
        ranges = list(zip(cuts[::2], cuts[1::2], strict=False))
        assert read_ranges(reader, 0, ranges, context) == [row for start, stop in ranges for row in rows[start:stop]]


def test_a_read_does_not_wait_for_others_between_its_own_ranges(remote, monkeypatch):
    monkeypatch.setattr(incremental_scan, "STEP_BYTES", 100_000)
    monkeypatch.setattr(
        incremental_scan.IncrementalScan, "_is_early", lambda self, start, arrived: start and pytest.fail("it waits")
    )
    assert read_ranges(remote(PLAIN), 0, [(0, 2), (3000, 3002)]) == ROWS[:2] + ROWS[3000:3002]


def test_a_read_that_skips_nearly_to_the_end_leaves_the_file_indexed(remote):
    assert read_ranges(remote(PLAIN), 0, [(0, 2), (5500, 5502)]) == ROWS[:2] + ROWS[5500:5502]
    assert open_source(remote.url, schema=SCHEMA, row_counts=[6000]).seek_rows(SCHEMA.names) < 1500


def test_a_suspended_read_holds_up_no_other(remote, monkeypatch):
    monkeypatch.setattr(incremental_scan, "STEP_BYTES", 100_000)
    reader = remote(PLAIN)
    chunks = reader.read(0, 0, 6000, SCHEMA.names, ReadContext())
    rows = next(chunks).to_pylist()
    assert read_range(reader, 0, 3000, 3010) == ROWS[3000:3010]
    assert rows + [row for chunk in chunks for row in chunk.to_pylist()] == ROWS


@pytest.mark.parametrize(("stated", "found"), [(5999, "more"), (6001, "fewer"), (6500, "fewer")])
def test_a_wrong_count_is_noticed(remote, monkeypatch, stated, found):
    monkeypatch.setattr(incremental_scan, "_GRACE_SECONDS", 0)
    ranges = [(5, 7), (stated - 2, stated)]
    with pytest.raises(xl.DataError, match=f"holds {found} records than the {stated:,}"):
        read_ranges(remote(PLAIN, rows=stated), 0, ranges)
    expected = [(ROWS + [None] * 500)[row] for start, stop in ranges for row in range(start, stop)]
    assert read_ranges(remote(PLAIN, rows=stated), 0, ranges, ReadContext(max_errors=1)) == expected


def test_a_compressed_file_among_plain_ones(remote, monkeypatch):
    monkeypatch.setattr(incremental_scan, "_GRACE_SECONDS", 0)
    reader = remote(PLAIN, gzip.compress(PLAIN, 1))
    assert read_ranges(reader, 1, [(0, 2), (4000, 4002)]) == ROWS[:2] + ROWS[4000:4002]
