import io
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from unittest.mock import Mock

import fsspec
import pyarrow as pa
import pytest
from support.examples import open_source, read_all, read_range
from support.tfrecords import write_examples

import xloader as xl
from xloader._native import records
from xloader.formats.tfrecord.index import serialization, store
from xloader.formats.tfrecord.index.file_index import FileIndex
from xloader.formats.tfrecord.index.store import write_index
from xloader.formats.tfrecord.inference import FeatureInfo
from xloader.rows.row_map import block_stride
from xloader.runtime import progress
from xloader.storage import resolve
from xloader.storage.context import ReadContext
from xloader.storage.schemes import locate

ROWS = [{"id": row, "text": bytes(row % 400)} for row in range(600)]
SCHEMA = pa.schema({"id": pa.int64(), "text": pa.binary()})


@pytest.fixture
def data(tmp_path):
    for shard in range(2):
        write_examples(tmp_path / "data" / f"train-{shard}.tfrecord", ROWS[300 * shard :][:300], crc=records.crc32c)
    return tmp_path / "data"


@pytest.fixture
def walked(monkeypatch):
    names, scan_file = [], store.scan_file

    def noted(file, *arguments):
        names.append(file.name)
        return scan_file(file, *arguments)

    monkeypatch.setattr(store, "scan_file", noted)
    return names


def test_only_new_or_changed_files_are_walked(data, walked, cache):
    open_source(data)
    assert read_all(open_source(data)) == ROWS and len(walked) == 2
    write_examples(data / "train-1.tfrecord", [{"id": -1, "extra": 1.5}])
    assert read_all(open_source(data))[-1] == {"extra": 1.5, "id": -1, "text": None}
    assert walked[2:] == ["train-1.tfrecord"]
    assert len([path for path in cache.glob("*/*") if path.suffix != ".lock"]) == 1


def test_counting_records_does_not_stand_in_for_inference(data, walked):
    open_source(data, parse=False)
    assert open_source(data).schema == SCHEMA
    open_source(data, parse=False)
    assert len(walked) == 4


@pytest.mark.parametrize(
    "damage", [lambda stored: stored[:-1], lambda stored: stored.replace(b"300", b"299"), lambda _: b""]
)
def test_a_damaged_cache_is_rebuilt(data, walked, cache, damage):
    open_source(data)
    (path,) = [path for path in cache.glob("*/*") if path.suffix != ".lock"]
    path.write_bytes(damage(path.read_bytes()))
    assert read_all(open_source(data)) == read_all(open_source(data)) == ROWS
    assert len(walked) == 4


def test_a_cache_that_cannot_be_written_only_warns(data, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XLOADER_CACHE", str(tmp_path / "file"))
    with pytest.warns(xl.LoaderWarning, match="XLOADER_CACHE"):
        assert read_all(open_source(data)) == ROWS


def test_an_index_beside_the_data_survives_a_copy_but_not_a_rewrite(data, tmp_path, tmp_path_factory, walked):
    reports = []
    assert write_index(resolve(data), ReadContext(), lambda *report: reports.append(report)) == [
        f"{tmp_path}/.data.xloader_index"
    ]
    assert reports[-1] == (sum(path.stat().st_size for path in data.glob("train*")),) * 2
    copy = shutil.copytree(tmp_path, tmp_path_factory.mktemp("copy") / "all", copy_function=shutil.copy) / "data"
    assert read_all(open_source(copy)) == ROWS and len(walked) == 2
    write_examples(copy / "train-0.tfrecord", ROWS[299::-1], crc=records.crc32c)
    assert (copy / "train-0.tfrecord").stat().st_size == (data / "train-0.tfrecord").stat().st_size
    assert read_range(open_source(copy), 0, 200, 300) == ROWS[99::-1]
    assert walked[2:] == ["train-0.tfrecord"]


def rewrite_the_middle(path):
    """Renames a feature in one record, so the file keeps its size and both of its ends."""
    rows = [{"no": 200, "text": row["text"]} if row["id"] == 200 else row for row in ROWS[:300]]
    before = path.read_bytes()
    after = write_examples(path, rows, crc=records.crc32c).read_bytes()
    assert (len(before), before[:4096], before[-4096:]) == (len(after), after[:4096], after[-4096:])


@pytest.mark.parametrize("is_remote", [False, True])
def test_an_index_notices_any_rewrite_where_it_was_made(data, tmp_path, monkeypatch, is_remote):
    memory, path = fsspec.filesystem("memory"), data / "train-0.tfrecord"

    def published(second):
        memory.pipe_file(str(path), path.read_bytes())
        memory.store[str(path)].created = datetime.fromtimestamp(second)
        return f"memory://{data}" if is_remote else data

    write_index(resolve(published(1)), ReadContext())
    rewrite_the_middle(path)
    monkeypatch.setenv("XLOADER_CACHE", str(tmp_path / "another machine"))
    assert "no" in open_source(published(2)).schema.names
    memory.rm(str(tmp_path), recursive=True)


def test_indexing_again_trusts_nothing_that_came_from_the_old_index(data, tmp_path, tmp_path_factory):
    write_index(resolve(data), ReadContext())
    copy = shutil.copytree(tmp_path, tmp_path_factory.mktemp("copy") / "all", copy_function=shutil.copy) / "data"
    rewrite_the_middle(copy / "train-0.tfrecord")
    open_source(copy)
    write_index(resolve(copy), ReadContext())
    assert "no" in open_source(copy).schema.names


def test_indexing_one_split_keeps_the_others(data, tmp_path, walked):
    for path in sorted(data.glob("train*")):
        write_index(resolve(path), ReadContext())
    (tmp_path / "link").symlink_to(data)
    open_source(tmp_path / "link")
    assert len(walked) == 2


def test_an_index_that_was_moved_into_its_folder_is_used_and_renewed_there(data, tmp_path, walked):
    (outside,) = write_index(resolve(data / "train-0.tfrecord"), ReadContext())
    Path(outside).rename(data / ".xloader_index")
    assert write_index(resolve(data / "train-1.tfrecord"), ReadContext()) == [f"{data}/.xloader_index"]
    assert read_all(open_source(shutil.copytree(data, tmp_path / "copy"))) == ROWS
    assert len(walked) == 2


def test_with_no_place_next_to_the_folder_the_index_goes_in_it(data, tmp_path, walked):
    (tmp_path / ".data.xloader_index").mkdir()
    with pytest.warns(xl.LoaderWarning, match=r"folder/\*"):
        assert write_index(resolve(data), ReadContext()) == [f"{data}/.xloader_index"]
    open_source(shutil.copytree(data, tmp_path / "copy"))
    assert len(walked) == 2


@pytest.mark.parametrize(
    ("url", "above"),
    [("s3://bucket/data", ("/", "data")), ("s3://bucket", None), ("memory://bucket", None), ("/", None)],
)
def test_nothing_lies_next_to_a_bucket_or_a_volume(url, above):
    store, path = locate(url, None)
    assert store.split_folder(path) == above


def test_shard_patterns_pass_over_the_index(data, tf):
    write_index(resolve(data), ReadContext())
    for pattern in ("data/*", "data*/*", "data/train*", "data/*.tfrecord", "data/*tfrecord*", "data/*-*"):
        assert len(tf.io.gfile.glob(f"{data.parent}/{pattern}")) == 2
    assert sum(1 for _ in tf.data.TFRecordDataset(tf.data.Dataset.list_files(f"{data}/*"))) == len(ROWS)


@pytest.mark.parametrize("size", [0, 700, 40_000])
@pytest.mark.parametrize("rows", [1, 2, 3, 5, 6, 64, 65, 190, 193, 1500])
def test_the_plan_cuts_where_the_index_has_marks(tmp_path, rows, size):
    path = write_examples(
        tmp_path / "a", [{"text": bytes(size)}] * min(rows, 200 if size > 700 else rows), crc=records.crc32c
    )
    outline = store.scan_file(resolve(path)[0], ReadContext(), False, 16 << 10, lambda count: None)
    assert block_stride(open_source(path), 0) % outline.stride == 0


def test_damage_is_never_indexed(data):
    path = data / "train-0.tfrecord"
    path.write_bytes(path.read_bytes()[:-1])
    open_source(data, ReadContext(max_errors=1))
    with pytest.raises(xl.DataError, match="truncated"):
        open_source(data)
    with pytest.raises(xl.DataError, match="train-0"):
        write_index(resolve(data), ReadContext(max_errors=1))


def test_one_process_walks_while_the_others_wait(data):
    script = """
import sys, time
import xloader as xl
from xloader.formats.tfrecord.index import store
scan_file = store.scan_file
store.scan_file = lambda *arguments: (print("walk", flush=True), time.sleep(0.3), scan_file(*arguments))[-1]
print("ready", flush=True)
input()
print(xl.open(sys.argv[1]).num_rows)
"""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": Path(xl.__file__).parents[1]}
    ranks = [subprocess.Popen([sys.executable, "-c", script, data], **options) for _ in range(2)]
    assert [rank.stdout.readline() for rank in ranks] == ["ready\n"] * 2
    for rank in ranks:
        print(file=rank.stdin, flush=True)
    output = "".join(rank.communicate()[0] for rank in ranks)
    assert (output.count("walk"), output.count("600")) == (2, 2)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_walk_shows_a_bar_on_a_terminal(data, monkeypatch, is_terminal):
    class Screen(io.StringIO):
        def isatty(self):
            return is_terminal

    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", Screen())
    monkeypatch.setenv("TERM", "xterm")
    open_source(data)
    assert ("Indexing" in sys.stderr.getvalue()) == is_terminal


def test_row_counts_spare_the_walk_until_a_seek(data, walked):
    reader = open_source(data, schema=SCHEMA, row_counts=[300, 300])
    footprint = reader.footprint(SCHEMA.names)
    assert read_all(reader) == ROWS and not walked
    with ThreadPoolExecutor(4) as pool:
        blocks = pool.map(lambda start: read_range(reader, 1, start, start + 50), range(50, 300, 50))
    assert [row for block in blocks for row in block] == ROWS[350:]
    assert walked == ["train-1.tfrecord"]
    assert read_range(pickle.loads(pickle.dumps(reader)), 0, 7, 9) == ROWS[7:9]
    assert footprint == open_source(data).footprint(SCHEMA.names)


def test_the_first_rows_of_a_counted_file_do_not_fetch_the_rest(tmp_path, monkeypatch):
    rows = [{"id": row, "text": bytes(100_000)} for row in range(100)]
    path, memory = write_examples(tmp_path / "a", rows, crc=records.crc32c), fsspec.filesystem("memory")
    memory.pipe_file(str(path), path.read_bytes())
    reader = open_source(f"memory://{path}", schema=SCHEMA, row_counts=[100])
    monkeypatch.setattr(memory, "cat_file", fetches := Mock(wraps=memory.cat_file))
    reader.footprint(SCHEMA.names)
    assert read_range(reader, 0, 0, 5) == rows[:5]
    assert 0 < max(call.kwargs["end"] for call in fetches.call_args_list) < path.stat().st_size / 4
    memory.rm(str(path))


@pytest.mark.parametrize(("stated", "found"), [(0, "more"), (299, "more"), (301, "fewer"), (10**12, "fewer")])
@pytest.mark.parametrize("start", [0, 256])
def test_a_wrong_row_count_is_an_error(data, stated, found, start):
    with pytest.raises(xl.DataError, match=f"train-0.tfrecord holds {found} records than the {stated:,}"):
        read_range(open_source(data, schema=SCHEMA, row_counts=[stated, 300]), 0, start, stated)


def test_footprint_is_near_the_truth_however_stored(tmp_path):
    rows = [{"ids": list(range(row % 50)), "label": 1, "text": bytes(500)} for row in range(300)]
    for compression in ("none", "gzip"):
        reader = open_source(write_examples(tmp_path / compression, rows, compression, records.crc32c))
        assert reader.footprint(["label"]).row_bytes == 8
        assert reader.footprint(["ids"]).row_bytes == pytest.approx(4 + 8 * 24.5, abs=1)
        assert reader.footprint(["text", "label"]).row_bytes == pytest.approx(512, abs=1)


@pytest.mark.parametrize("last", ["none", "gzip"])
def test_footprint_is_the_same_however_the_files_are_known(tmp_path, monkeypatch, last):
    rows = [{"id": row, "text": bytes(row * 37 % 9000)} for row in range(300)]
    memory = fsspec.filesystem("memory")
    for name, compression in (("a", "none"), ("b", last)):
        path = write_examples(tmp_path / "data" / name, rows, compression, records.crc32c)
        memory.pipe_file(str(path), path.read_bytes())

    def plan_facts(folder=tmp_path / "data", **options):
        reader = open_source(folder, **options)
        return reader.footprint(SCHEMA.names), reader.units.seekable.tolist()

    counted = {"schema": SCHEMA, "row_counts": [300, 300]}
    before_a_walk, walked = plan_facts(**counted), plan_facts()
    assert (plan_facts(**counted), plan_facts()) == (before_a_walk, walked)
    assert plan_facts(f"memory://{tmp_path}/data") == walked
    write_index(resolve(tmp_path / "data"), ReadContext())
    monkeypatch.setenv("XLOADER_CACHE", str(tmp_path / "another machine"))
    assert (plan_facts(**counted), plan_facts()) == (before_a_walk, walked)
    memory.rm(str(tmp_path), recursive=True)


@pytest.mark.skipif(sys.platform != "linux", reason="counts descriptors in /proc")
def test_only_a_running_read_holds_a_descriptor(data):
    before = len(os.listdir("/proc/self/fd"))
    reader = open_source(data)
    chunks = reader.read(0, 0, 300, ["id"], ReadContext())
    assert next(chunks).num_rows == 300
    assert len(os.listdir("/proc/self/fd")) <= before


def test_version_1_stays_readable():
    traits = (FeatureInfo(b"caf\xc3\xa9", False, 8, 0, 1), FeatureInfo(b"steps", True, 4, 0, 0))
    marks = (0).to_bytes(8, "little") + (20_000).to_bytes(8, "little")
    assert serialization.decode((Path(__file__).parent / "golden" / "index-1").read_bytes()) == {
        "plain": FileIndex(30_000, "17", "0123456789abcdef", "none", 3, 30_000, 2, marks, traits),
        "small.gz": FileIndex(90, '"etag"', "fedcba9876543210", "gzip", 5, 400, 1, b"", None),
    }
