import logging
import os
import random
import shutil
import subprocess
import sys
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xloader.storage import File, resolve
from xloader.storage.cache import regions
from xloader.storage.cache.disk_cache import DiskCache
from xloader.storage.context import CacheSettings, ReadContext
from xloader.storage.schemes import locate

DATA = random.Random(0).randbytes(100_000)
WRITER = """
import itertools, random, sys
from xloader.storage.context import CacheSettings
from xloader.storage.cache.disk_cache import DiskCache
data = random.Random(0).randbytes(100_000)
for turn in itertools.count():
    start = random.randrange(90_000)
    cache = DiskCache(CacheSettings(sys.argv[1], 50_000))
    assert cache.read("v", start, start + 5000, lambda a, b: data[a:b]) == data[start : start + 5000]
    if turn == 300:
        print(flush=True)
"""


class Loader:
    def __init__(self, folder, limit=None):
        self.cache, self.fetched = DiskCache(CacheSettings(str(folder), limit)), 0

    def download(self, start, stop):
        self.fetched += stop - start
        return DATA[start:stop]

    def read(self, start, stop, version="v"):
        assert self.cache.read(version, start, stop, self.download) == DATA[start:stop]

    def epoch(self, version="v"):
        self.fetched = 0
        for start in range(0, len(DATA), 10_000):
            self.read(start, start + 10_000, version)
        return self.fetched


def stretches(folder):
    return sorted(folder.glob("bytes-v1/*/*"))


@given(st.lists(st.tuples(st.integers(0, 900), st.integers(1, 100)), max_size=20))
@settings(max_examples=40)
def test_no_byte_is_fetched_twice_however_the_ranges_fall(tmp_path_factory, reads):
    loader = Loader(tmp_path_factory.mktemp("cache"))
    for start, length in reads:
        loader.read(start, start + length)
    assert loader.fetched == len({place for start, length in reads for place in range(start, start + length)})


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 900), st.integers(1, 100)), max_size=30))
@settings(max_examples=40)
def test_ranks_find_what_the_others_have_added_since(tmp_path_factory, reads):
    folder = tmp_path_factory.mktemp("cache")
    ranks = [Loader(folder) for _ in range(3)]
    for rank, start, length in reads:
        ranks[rank].read(start, start + length)
    wanted = {place for _, start, length in reads for place in range(start, start + length)}
    assert sum(rank.fetched for rank in ranks) == len(wanted)


@given(st.lists(st.tuples(st.integers(0, 90), st.integers(1, 30)), max_size=12))
@settings(max_examples=40)
def test_entries_that_overlap_and_are_in_no_journal_all_serve(tmp_path_factory, stored):
    folder = tmp_path_factory.mktemp("cache")
    region = folder / "bytes-v1/4c94485e0c21ae6c41ce1dfe7b6bface-0"
    region.mkdir(parents=True)
    for start, length in stored:
        data = DATA[start : start + length]
        (region / f"{start}-{start + length}-{zlib.crc32(data):08x}").write_bytes(data)
    loader = Loader(folder)
    loader.read(0, 120)
    assert loader.fetched == 120 - len({place for start, length in stored for place in range(start, start + length)})


def test_a_folder_is_listed_once_however_many_entries_it_gets(tmp_path, monkeypatch):
    listed, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listed.extend(names := listdir(path)) or names)
    first, second = Loader(tmp_path, 1 << 30), Loader(tmp_path, 1 << 30)
    for start in range(0, 3000, 10):
        (first if start % 20 else second).read(start, start + 10)
    for loader in (first, second, Loader(tmp_path)):
        loader.fetched = 0
        loader.read(0, 3000)
        assert not loader.fetched
    assert 300 <= len(listed) < 310


def test_a_short_hit_reads_little_of_a_long_entry_and_still_notices_damage(tmp_path, monkeypatch):
    data, fetched, sizes, allocate = DATA * 40, [], [], regions.allocate
    cache = Loader(tmp_path).cache

    def read(start, stop):
        assert cache.read("v", start, stop, lambda a, b: fetched.append(a) or data[a:b]) == data[start:stop]

    read(0, len(data))
    monkeypatch.setattr(regions, "allocate", lambda size: sizes.append(size) or allocate(size))
    for start in [*range(0, len(data), 65_000), len(data) - 1000]:
        read(start, start + 1000)
    assert (fetched, sizes[0]) == ([0], len(data))
    assert max(sizes[1:]) <= 64 << 10

    with stretches(tmp_path)[0].open("r+b") as entry:
        entry.seek(1_000_000)
        entry.write(b"wrong")
    read(1_000_000, 1_000_010)
    assert fetched == [0, 1_000_000]


def test_a_running_loader_outlives_evictions_and_the_deletion_of_its_folder(tmp_path):
    loader = Loader(tmp_path)
    loader.epoch()
    Loader(tmp_path, 150_000).epoch("other")
    assert 0 < Loader(tmp_path).epoch() < 100_000
    assert loader.epoch() == 0
    shutil.rmtree(tmp_path)
    assert [loader.epoch(), loader.epoch()] == [100_000, 0]


def test_the_stored_layout(tmp_path):
    golden = tmp_path / "bytes-v1/4c94485e0c21ae6c41ce1dfe7b6bface-0/10-19-cbf43926"
    golden.parent.mkdir(parents=True)
    golden.write_bytes(b"123456789")
    assert Loader(tmp_path).cache.read("v", 12, 15, None) == b"345"


def test_the_stored_name_of_a_files_version(tmp_path, monkeypatch):
    for variable in ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "HADOOP_CONF_DIR"):
        monkeypatch.delenv(variable, raising=False)
    golden = tmp_path / "bytes-v1/1c8711761a5e12f80d70ae1c3a69e431-0/0-9-cbf43926"
    golden.parent.mkdir(parents=True)
    golden.write_bytes(b"123456789")
    store, path = locate("s3://k:s@bucket/d/a?endpoint_override=127.0.0.1:1&scheme=http&region=us-east-1", None)
    assert File(store, path, 9, "second 1").read(ReadContext(cache=CacheSettings(str(tmp_path), None))) == b"123456789"


def test_a_read_across_regions(tmp_path):
    cache, edge = Loader(tmp_path).cache, 256 << 20
    assert cache.read("v", edge - 5, edge + 5, lambda a, b: DATA[a - edge + 5 : b - edge + 5]) == DATA[:10]
    assert cache.read("v", edge + 1, edge + 5, None) == DATA[6:10]


def test_data_larger_than_the_limit_keeps_its_share_and_older_data_makes_way(tmp_path):
    loader = Loader(tmp_path, 40_000)
    assert [loader.epoch() for _ in range(3)] == [100_000, 60_000, 60_000]
    later = Loader(tmp_path, 40_000)
    assert [later.epoch("other") for _ in range(2)] == [100_000, 60_000]
    assert sum(path.stat().st_size for path in stretches(tmp_path)) == 40_000


def test_damage_is_fetched_again(tmp_path):
    Loader(tmp_path).epoch()
    emptied, flipped, *_ = stretches(tmp_path)
    emptied.write_bytes(b"")
    flipped.write_bytes(flipped.read_bytes()[::-1])
    (tmp_path / "bytes-v1/ledger").write_bytes(b"\0\0")
    loader = Loader(tmp_path)
    assert [loader.epoch(), loader.epoch()] == [20_000, 0]


@pytest.mark.parametrize("trouble", ["no folder", "full"])
def test_a_disk_that_refuses_warns_once(tmp_path, caplog, trouble):
    if trouble == "full":
        (tmp_path / "bytes-v1").mkdir()
        (tmp_path / "bytes-v1/draft").symlink_to("/dev/full")
    else:
        (tmp_path / "bytes-v1").touch()
    with caplog.at_level(logging.WARNING):
        assert Loader(tmp_path).epoch() == 100_000
    assert [record.getMessage().startswith(f"Cannot cache in {tmp_path}") for record in caplog.records] == [True]


def test_ranks_that_share_it_and_are_killed_leave_it_sound_and_within_its_limit(tmp_path):
    ranks = [subprocess.Popen([sys.executable, "-c", WRITER, tmp_path], stdout=subprocess.PIPE) for _ in range(3)]
    try:
        assert [rank.stdout.readline() for rank in ranks] == [b"\n"] * 3
    finally:
        for rank in ranks:
            rank.kill()
            rank.communicate()
    assert [rank.returncode for rank in ranks] == [-9] * 3
    assert 0 < sum(path.stat().st_size for path in stretches(tmp_path)) <= 50_000
    assert Loader(tmp_path).epoch() < 100_000


def test_a_file_rewritten_at_once_with_the_same_size_is_never_stale(site, tmp_path):
    for content in (b"first", b"again"):
        site.put("a", content)
        (file,) = resolve(site.url("a"))
        context = ReadContext(cache=CacheSettings(str(tmp_path), None))
        assert file.read(context) == content
        site.proxy.requests.clear()
        assert file.read(context) == content
        assert not site.proxy.requests
