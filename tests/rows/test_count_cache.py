"""What `filter`, `pack` and `window` read beforehand is read once."""

import os
import subprocess
import sys
import time

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from support.sequences import all_rows, damage_group

import xloader as xl
from xloader.rows import count_cache, counting, selection

VERBS = {
    "filter": lambda dataset: dataset.filter(pc.field("key") > 0),
    "pack": lambda dataset: dataset.pack("ids", 4),
    "whole": lambda dataset: dataset.pack("ids", 4, whole=True),
    "window": lambda dataset: dataset.window(3, by="key"),
}


def write(path, shift=0):
    table = pa.table({"key": [(row + shift) // 10 for row in range(30)], "ids": [[1] * 3] * 30})
    pq.write_table(table, path, row_group_size=10, write_page_checksum=True)
    return path


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "a.parquet")


@pytest.fixture
def counts(tmp_path, monkeypatch):
    """The title of each count."""
    titles, bar = [], counting.progress_bar
    monkeypatch.setenv("XLOADER_CACHE", str(tmp_path / ".cache"))
    monkeypatch.setattr(counting, "progress_bar", lambda title, total: titles.append(title) or bar(title, total))
    return titles


@pytest.mark.parametrize("verb", VERBS)
def test_a_second_start_counts_nothing(path, counts, verb):
    first, second = (VERBS[verb](xl.open(path)).batch(4) for _ in range(2))
    assert first.state_after(1) == second.state_after(1)
    assert list(first.to_arrow()) == list(second.to_arrow())
    assert len(counts) == 1


def test_other_files_and_other_verbs_are_counted_anew(path, counts):
    long_sets = [pc.field("key").isin([*range(-50, 0), key, *range(50, 99)]) for key in (0, 9)]
    assert [xl.open(path).filter(each).num_rows for each in long_sets] == [10, 0]
    assert [xl.open(path).filter(each).pack("ids", 3).num_rows for each in long_sets] == [10, 0]
    assert [xl.open(path).slice(start).pack("ids", 3).num_rows for start in (0, 5)] == [30, 25]
    assert [xl.open(path).pack("ids", 4, separator=each).num_rows for each in (None, 0)] == [23, 30]
    assert [xl.open(path).window(4, stride=each, by="key").num_rows for each in (1, 2)] == [21, 12]
    assert xl.open(write(path, shift=5)).window(4, by="key").num_rows == 18


def test_a_file_that_keeps_its_size_and_time_is_counted_anew(path, counts):
    for keys in ([1, 0, 0], [1, 1, 1]):
        pq.write_table(pa.table({"key": keys}), path, compression="none", use_dictionary=False, write_statistics=False)
        os.utime(path, (1, 1))
        assert VERBS["filter"](xl.open(path)).num_rows == sum(keys)
        time.sleep(0.02)  # The kernel's clock for files is coarse.


def test_a_function_of_the_users_is_asked_each_time(path, counts):
    least = [0]
    about = {"summary": "", "description": ""}
    pc.register_scalar_function(lambda _, x: pc.greater(x, least[0]), "is_late", about, {"x": pa.int64()}, pa.bool_())
    condition = pc.Expression._call("is_late", [pc.field("key")])
    assert xl.open(path).filter(condition).num_rows == 20
    least[0] = 1
    assert xl.open(path).filter(condition).num_rows == 10


def test_a_damaged_entry_is_counted_again(path, counts, tmp_path):
    expected = all_rows(xl.open(path).pack("ids", 4))
    (entry,) = (each for each in (tmp_path / ".cache/counts-v1").iterdir() if not each.suffix)
    for damaged in (b"", bytes(4), entry.read_bytes()[:-9], entry.read_bytes().replace(b"\x03\0\0", b"\x04\0\0")):
        entry.write_bytes(damaged)
        assert all_rows(xl.open(path).pack("ids", 4)) == expected
    assert len(counts) == 5


@pytest.mark.parametrize("verb", VERBS)
def test_damage_is_reported_at_each_start(path, counts, verb):
    damage_group(path, 1, column=int(verb in ("pack", "whole")))
    assert VERBS[verb](xl.open(path, max_errors=5)).num_rows
    with pytest.raises(xl.DataError, match="row group 1"):
        _ = VERBS[verb](xl.open(path)).num_rows


@pytest.mark.parametrize("verb", ["pack", "whole", "window"])
def test_counts_that_no_longer_hold_give_no_rows(path, counts, monkeypatch, verb):
    monkeypatch.setattr(selection, "cache_key", lambda *_: "as-if-size-and-time-were-kept")
    pq.write_table(pa.table({"key": [0, 0, 0, 0], "ids": [[1] * 2] * 4}), path)
    assert VERBS[verb](xl.open(path)).num_rows == 2
    pq.write_table(pa.table({"key": [0, 0, 0, 1], "ids": [[1] * 3] * 4}), path)
    with pytest.raises(xl.DataError, match="not as they were"):
        list(VERBS[verb](xl.open(path)).batch(1))


def test_the_cache_is_bounded(path, counts, tmp_path, monkeypatch):
    monkeypatch.setattr(count_cache, "_MAX_ENTRIES", 3)
    assert all(xl.open(path).pack("ids", length).num_rows for length in range(1, 9))
    assert len([each for each in (tmp_path / ".cache/counts-v1").iterdir() if not each.suffix]) == 3


def test_a_cache_that_cannot_be_written_costs_only_time(path, monkeypatch):
    monkeypatch.setenv("XLOADER_CACHE", str(path))
    with pytest.warns(xl.LoaderWarning, match="XLOADER_CACHE"):
        assert xl.open(path).pack("ids", 3).num_rows == 30


RANK = """
import sys, time, xloader as xl
from xloader.rows import counting
bar = counting.progress_bar
counting.progress_bar = lambda *given: print("counted") or time.sleep(0.5) or bar(*given)
print(xl.open(sys.argv[1]).pack("ids", 3).num_rows)
"""


def test_one_rank_counts_while_the_others_wait(path):
    ranks = [subprocess.Popen([sys.executable, "-c", RANK, path], stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert sorted(line for rank in ranks for line in rank.communicate()[0].split()) == ["30", "30", "30", "counted"]
