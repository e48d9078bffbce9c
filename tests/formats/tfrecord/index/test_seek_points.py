import gzip
import os
import pickle
import shutil
import sys
import zlib
from pathlib import Path

import fsspec
import numpy as np
import pytest
from support.examples import open_source, read_range, read_ranges
from support.seekable import PLAIN, ROWS, write_folder, write_repetitive
from zlib_ng import gzip_ng

import xloader as xl
from xloader.formats.tfrecord.index import dataset_index, store
from xloader.formats.tfrecord.index.store import write_index
from xloader.storage import resolve
from xloader.storage.context import ReadContext

WRITERS = {
    "gzip": lambda: gzip.compress(PLAIN, 1),
    "zlib": lambda: zlib.compress(PLAIN, 1),
    "one block": lambda: gzip_ng.compress(PLAIN, 1),
    "members": lambda: b"".join(gzip.compress(PLAIN[at : at + 65_280], 1) for at in range(0, len(PLAIN), 65_280)),
}
SPREAD = [(10, 20), (2500, 2520), (2521, 2530), (5990, 6000)]
SPREAD_ROWS = [row for start, stop in SPREAD for row in ROWS[start:stop]]


@pytest.fixture(scope="module")
def stored():
    return WRITERS["gzip"]()


@pytest.fixture
def path(tmp_path, stored):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "part").write_bytes(stored)
    return tmp_path / "data" / "part"


@pytest.fixture
def walked(monkeypatch):
    names, scan_file = [], store.scan_file
    for module in (store, dataset_index):
        monkeypatch.setattr(module, "scan_file", lambda file, *rest: names.append(file.name) or scan_file(file, *rest))
    return names


def share_read(reader, unit=0):
    """Of the file's bytes, for its last rows."""
    context = ReadContext()
    assert read_range(reader, unit, 5900, 6000, context) == ROWS[5900:]
    return context.bytes_read / reader.files[unit].size


def points_in(cache):
    (found,) = cache.glob("tfrecord-seek-points-1/*")
    return found


@pytest.mark.parametrize("writer", WRITERS)
def test_a_compressed_file_is_entered_near_the_rows(tmp_path, writer, walked):
    (tmp_path / "part").write_bytes(WRITERS[writer]())
    first = open_source(tmp_path / "part")
    for reader in (first, open_source(tmp_path / "part"), pickle.loads(pickle.dumps(first))):
        assert share_read(reader) < 0.2
        assert read_ranges(reader, 0, SPREAD) == SPREAD_ROWS
        assert 100 < reader.seek_rows(["id"]) < 600
    assert walked == ["part"]


def test_the_last_of_many_ranks_reads_about_its_share(path):
    loader = xl.open(path).shard(15, 16).batch(25).to_numpy()
    assert [row for batch in loader for row in batch["id"]] == list(range(5625, 6000))
    assert loader.stats()["bytes_read"] < path.stat().st_size / 4


def test_points_take_little_room(path, cache):
    open_source(path)
    assert points_in(cache).stat().st_size < len(PLAIN) / 40


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda points: points[:-1],
        lambda points: b"",
        lambda points: points[:-100] + b"\xff" + points[-99:],
        lambda points: bytes(len(points) - 1500) + points[-1500:],
        None,
    ],
)
def test_damaged_points_change_no_row_and_are_made_again(path, cache, damage, moment):
    reader = open_source(path)
    if moment == "after":
        share_read(reader)
    points = points_in(cache)
    points.write_bytes(damage(points.read_bytes())) if damage else points.unlink()
    for _ in range(3):
        assert read_ranges(reader, 0, SPREAD) == SPREAD_ROWS
    assert share_read(reader) < 0.2


def test_the_points_of_an_earlier_writing_are_not_used(path, cache):
    """The two writings have the same size, count and ends."""
    head, tail = gzip.compress(PLAIN[:100_000], 0, mtime=0), gzip.compress(PLAIN[-100_000:], 0, mtime=0)
    middle = PLAIN[100_000:-100_000]
    parts = [gzip.compress(middle, 0, mtime=0), bytes(300_000)]
    path.write_bytes(head + parts[0] + parts[1] + tail)
    open_source(path)
    stale = points_in(cache).read_bytes()
    path.write_bytes(head + parts[1] + parts[0] + tail)
    reader = open_source(path)
    points_in(cache).write_bytes(stale)
    assert read_ranges(reader, 0, SPREAD) == SPREAD_ROWS


def test_a_cache_that_cannot_be_written_changes_only_the_cost(path, tmp_path, monkeypatch, walked):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XLOADER_CACHE", str(tmp_path / "file"))
    with pytest.warns(xl.LoaderWarning, match="XLOADER_CACHE"):
        reader = open_source(path)
    for _ in range(3):
        assert read_ranges(pickle.loads(pickle.dumps(reader)), 0, SPREAD) == SPREAD_ROWS
    assert share_read(reader) < 1 and reader.seek_rows(["id"]) > 600 and walked == ["part"]


@pytest.mark.parametrize("is_remote", [False, True])
def test_indexing_stores_the_points_with_the_data(path, tmp_path, tmp_path_factory, monkeypatch, walked, is_remote):
    write_index(resolve(path), ReadContext())
    copy = shutil.copytree(tmp_path, tmp_path_factory.mktemp("copy") / "all", copy_function=shutil.copy)
    memory = fsspec.filesystem("memory")
    for file in filter(Path.is_file, copy.rglob("*")):
        memory.put_file(str(file), str(file))
    monkeypatch.setenv("XLOADER_CACHE", str(tmp_path / "another machine"))
    for _ in ("from the index", "from the cache"):
        reader = open_source(f"memory://{copy}/data" if is_remote else copy / "data")
        assert share_read(reader) < 0.2 and read_ranges(reader, 0, SPREAD) == SPREAD_ROWS
    assert walked == ["part"]
    memory.rm(str(copy), recursive=True)


def test_stored_points_of_version_1_are_used(path, tmp_path, monkeypatch, walked):
    rows = write_repetitive(path)
    write_index(resolve(path), ReadContext())
    (points,) = (tmp_path / ".data.xloader_index_points").iterdir()
    shutil.copy(Path(__file__).parent / "golden" / "seek-points-1", points)
    monkeypatch.setenv("XLOADER_CACHE", str(tmp_path / "another machine"))
    reader, context = open_source(path), ReadContext()
    assert read_range(reader, 0, 5900, 6000, context) == rows[5900:]
    assert context.bytes_read < path.stat().st_size / 5 and walked == ["part"]


def test_a_whole_read_checks_the_trailer(path, stored):
    reader, status = open_source(path), path.stat()
    path.write_bytes(stored[:-8] + bytes([stored[-8] ^ 1]) + stored[-7:])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(xl.DataError, match=r"gzip stream is damaged \(it fails its checksum"):
        read_range(reader, 0, 0, 6000)


def test_a_cut_file_is_entered_at_its_points_too(path, stored):
    path.write_bytes(stored[: len(stored) * 9 // 10])
    context = ReadContext(max_errors=1)
    reader = open_source(path, context)
    rows, before = int(reader.units.rows[0]), context.bytes_read
    assert read_ranges(reader, 0, [(5, 6), (rows - 3, rows)], context) == [ROWS[5], *ROWS[rows - 3 : rows - 1], None]
    assert context.bytes_read - before < len(stored) / 4


@pytest.mark.skipif(sys.platform != "linux", reason="counts descriptors in /proc")
def test_a_read_holds_one_descriptor_and_none_after_its_last_rows(path):
    reader = open_source(path)
    before = len(os.listdir("/proc/self/fd"))
    chunks = reader.read_ranges(0, np.array(SPREAD), ["id"], ReadContext())
    assert [len(os.listdir("/proc/self/fd")) - before for _ in chunks] == [1, 1, 0]


@pytest.fixture
def coarsely_indexed(tmp_path):
    shutil.copy(Path(__file__).parent / "golden" / "index-1-written", tmp_path / ".data.xloader_index")
    return write_folder(tmp_path / "data")


def test_an_index_with_coarse_marks_and_no_points_opens_whole(coarsely_indexed, walked):
    reader = open_source(coarsely_indexed)
    assert reader.units.rows.tolist() == [6000, 6000] and reader.schema.names == ["id", "text"]
    assert [read_ranges(reader, unit, SPREAD) for unit in (0, 1)] == [SPREAD_ROWS] * 2
    assert not walked


def test_such_files_are_walked_again_once_seeks_have_cost_enough(coarsely_indexed, walked):
    reader, ranges = open_source(coarsely_indexed), [(row, row + 1) for row in range(1, 6000, 64)]
    footprint = reader.footprint(["text"]).row_bytes
    for unit in (0, 0, 1):
        assert read_ranges(reader, unit, ranges) == ROWS[1::64]
    del reader
    again, context = open_source(coarsely_indexed), ReadContext()
    assert read_ranges(again, 1, ranges, context) == ROWS[1::64]
    assert context.bytes_read < len(ranges) * 20_000 and share_read(again) < 0.2
    assert walked == ["gzip", "plain"] and again.footprint(["text"]).row_bytes == footprint


def test_indexing_again_adds_the_finer_marks_and_the_points(coarsely_indexed, tmp_path, monkeypatch, walked):
    open_source(coarsely_indexed)
    write_index(resolve(coarsely_indexed), ReadContext())
    monkeypatch.setenv("XLOADER_CACHE", str(tmp_path / "another machine"))
    assert share_read(open_source(coarsely_indexed)) < 0.2 and sorted(walked) == ["gzip", "plain"]
