import gzip
import json
import re
import shutil
import struct

import pyarrow as pa
import pytest
from support.sources import column_of, layout_of, write

from xloader.errors import DataError, PathError, SchemaError, UsageError
from xloader.formats import detection

UUID = "0f8fad5b-d9cb-469f-a165-70867728950e"


@pytest.fixture
def records(request):
    """The bytes of a TFRecord file of five Examples."""
    written = request.path.parents[1] / "layouts" / "data" / "tfds"
    return (written / "kinds-train.tfrecord-00000-of-00001").read_bytes()


def names(paths, **options):
    return [file.name for file in layout_of(paths, **options).reader.files]


def test_the_content_decides_and_not_the_name(tmp_path, records):
    assert layout_of(write(tmp_path / "a.tfrecord", {"id": [1]})).reader.format == "parquet"
    (tmp_path / "b.parquet").write_bytes(gzip.compress(records))
    assert column_of(tmp_path / "b.parquet", "id") == [0, 1, 2, 3, 4]


def test_side_files_are_ignored(tmp_path):
    write(tmp_path / "part-0.parquet", {"id": [1]})
    write(tmp_path / "part-1", {"id": [2]})
    for name in ("README.md", "LICENSE", "stats.json", "part-0.parquet.idx", "_SUCCESS", ".part-0.parquet.crc"):
        (tmp_path / name).write_text("Some words.")
    (tmp_path / "vocab.txt.gz").write_bytes(gzip.compress(b"word\n" * 99))
    (tmp_path / "DONE").touch()
    assert names(tmp_path) == ["part-0.parquet", "part-1"]


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1\n", b"PAR1 and no more"])
@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("a.parquet", "other.parquet"),
        ("a.data", "other.data"),
        ("000000_0", "000001_0"),
        ("a", "b.parquet"),
        ("part-0920b16c-549c-4332-856c-2ea11529fba1", "part-595abf1a-2147-4d88-871c-cc55f1b65929"),
    ],
)
def test_an_unreadable_file_like_its_neighbours_is_an_error(tmp_path, good, bad, content):
    write(tmp_path / good, {"id": [1]})
    (tmp_path / bad).write_bytes(content)
    with pytest.raises(DataError, match=f"{bad} is not a whole Parquet file"):
        layout_of(tmp_path)


def test_a_record_file_with_a_damaged_start_is_an_error_and_an_empty_one_is_fine(tmp_path, records):
    (tmp_path / "data-0").write_bytes(records)
    (tmp_path / "data-1").touch()
    assert names(tmp_path) == ["data-0", "data-1"]
    (tmp_path / "data-1").write_bytes(struct.pack("<Q", 7) + records[8:])
    with pytest.raises(DataError, match="data-1"):
        column_of(tmp_path, "id")


def test_a_named_file_is_never_a_side_file(tmp_path):
    (tmp_path / "notes.txt").write_text("Some words, and more of them.")
    with pytest.raises(DataError, match=r"notes\.txt is neither Parquet nor TFRecord"):
        layout_of(tmp_path / "notes.txt")
    with pytest.raises(DataError, match=r"notes\.txt is not a whole Parquet file"):
        layout_of([write(tmp_path / "a.parquet", {"id": [1]}), tmp_path / "notes.txt"])


def test_a_folder_of_side_files_matches_nothing(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "README.md").write_text("Some words.")
    for paths in (tmp_path / "docs", [write(tmp_path / "a.parquet", {"id": [1]}), tmp_path / "docs"]):
        with pytest.raises(PathError, match=r"Found no Parquet .*file in .*docs, only others such as .*README\.md"):
            layout_of(paths)


def test_mixed_formats_name_both_until_one_is_chosen(tmp_path, records):
    write(tmp_path / "a", {"id": [1]})
    (tmp_path / "b").write_bytes(records)
    with pytest.raises(DataError, match=r"/a is Parquet but .*/b is TFRecord"):
        layout_of(tmp_path)
    assert (names(tmp_path, format="parquet"), names(tmp_path, format="records")) == (["a"], ["b"])
    with pytest.raises(DataError, match="a is a Parquet file, but format='tfrecord'"):
        layout_of(tmp_path / "a", format="tfrecord")
    with pytest.raises(UsageError, match="Did you mean 'tfrecord'"):
        layout_of(tmp_path, format="tfrecords")


def test_among_many_files_none_is_left_out_on_the_word_of_another(tmp_path, records, monkeypatch):
    monkeypatch.setattr(detection, "_MAX_SNIFFED_FILES", 2)
    (tmp_path / "part-0").write_bytes(records)
    for number in (1, 2):
        write(tmp_path / f"part-{number}", {"id": [number]})
    assert column_of(tmp_path, "id", format="parquet") == [1, 2]
    assert column_of(tmp_path, "id", format="tfrecord") == [0, 1, 2, 3, 4]
    with pytest.raises(DataError, match="part-1"):
        layout_of(tmp_path)
    write(tmp_path / "other", {"id": [0]})
    with pytest.raises(DataError, match="one format"):
        layout_of(tmp_path)


def test_a_gap_in_a_set_of_shards(tmp_path):
    write(tmp_path / "x-00000-of-00002.parquet", {"id": [1]})
    with pytest.raises(PathError, match=r"x-00001-of-00002\.parquet is missing"):
        layout_of(tmp_path)


@pytest.mark.parametrize(
    ("log", "data", "title"),
    [
        ("_delta_log/00000000000000000000.json", "day=1", "Delta Lake"),
        ("metadata/v1.metadata.json", "data/day=1", "Iceberg"),
        (".hoodie/hoodie.properties", "day=1", "Hudi"),
    ],
)
def test_a_table_with_a_log_is_refused_unless_its_files_are_named(tmp_path, log, data, title):
    table = tmp_path / "table"
    path = write(table / data / "a.parquet", {"id": [1]})
    (table / log).parent.mkdir()
    (table / log).write_text("{}")
    for paths in (*[table] * (title == "Hudi"), tmp_path, table / data, table / "**" / "*.parquet"):
        with pytest.raises(DataError, match=f"table is an? {title} table.*deleted"):
            layout_of(paths)
    assert column_of([path], "id") == [1]


def iceberg_metadata(deletes):
    summaries = {1: {"total-delete-files": "7"}, 2: {"total-delete-files": str(deletes)}}
    snapshots = [{"snapshot-id": id, "summary": summary} for id, summary in summaries.items()]
    return json.dumps({"current-snapshot-id": 2, "snapshots": snapshots})


@pytest.mark.parametrize(
    ("log", "data", "deletes"),
    [
        ("_delta_log/00000000000000000000.json", "day=1", f"deletion_vector_{UUID}.bin"),
        ("metadata/v9.metadata.json", "data/day=1", "metadata/v10.metadata.json"),
        (".hoodie/hoodie.properties", "day=1", f"day=1/.{UUID}-0_20240101.log.1_0-1-0"),
    ],
)
def test_the_live_files_of_a_table_are_refused_once_it_deletes_rows_in_place(tmp_path, log, data, deletes):
    paths = [write(tmp_path / folder / f"{UUID}.parquet", {"id": [1]}) for folder in (data, data.replace("1", "2"))]
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).write_text(iceberg_metadata(0))
    assert column_of(paths, "id") == [1, 1]
    (tmp_path / deletes).write_text(iceberg_metadata(1))
    with pytest.raises(DataError, match=rf"rows in place, as .*{re.escape(deletes)} shows"):
        layout_of(paths)


@pytest.mark.parametrize(("good", "bad"), [("shard_aa", "shard_ab"), ("a.tfrecord", "other.tfrecord.zst")])
def test_a_neighbour_that_cannot_be_read_is_never_skipped(tmp_path, records, good, bad):
    (tmp_path / good).write_bytes(records)
    (tmp_path / bad).write_bytes(b"\xff" + records)
    with pytest.raises(DataError, match=bad):
        layout_of(tmp_path)


@pytest.mark.parametrize(
    "copy",
    [
        *(f"d/a.parquet{ending}" for ending in (".bak", "~", ".orig", ".tmp", ".1", ".~1~", "_old", ".bak2")),
        *(f"d/a{mark}.parquet" for mark in (" copy", " - Copy (2)", " (1)", " 2", "_backup_20240101", ".bak", "-old")),
        *("d/Copy of a.parquet", "d/backup/a.parquet", "d_bak/a.parquet", "d copy/a.parquet", "backup/a.parquet"),
        *(f"d/a{rest}" for rest in (".bak", "2.parquet", "_v2.parquet", " - Kopie.parquet", ".parquet-20240101")),
        *("d/Kopie von a.parquet", "d/archive/a.parquet", "archive/d/a.parquet", "d_2024/a.parquet"),
    ],
)
def test_a_copy_beside_its_original_is_refused_unless_both_are_named(tmp_path, copy):
    paths = [write(tmp_path / name, {"id": [1]}) for name in ("d/a.parquet", copy)]
    with pytest.raises(DataError, match=rf"{re.escape(copy)} looks like a copy of .*d/a\.parquet,"):
        layout_of(tmp_path)
    assert column_of(paths, "id") == [1, 1]


def test_an_equal_file_with_another_extension_is_refused(tmp_path):
    for name in ("a.parquet", "a.pq"):
        write(tmp_path / name, {"id": [1]})
    with pytest.raises(DataError, match="looks like a copy"):
        layout_of(tmp_path)


@pytest.mark.parametrize("copy", ["a.old", "a.parquet.bak.1"])
def test_a_backup_of_an_earlier_version_is_refused(tmp_path, copy):
    write(tmp_path / "a.parquet", {"id": [1, 2]})
    write(tmp_path / copy, {"id": [1]})
    with pytest.raises(DataError, match="looks like a copy"):
        layout_of(tmp_path)


def test_a_stale_or_compressed_copy_is_refused_too(tmp_path, records):
    write(tmp_path / "stale/a.parquet", {"id": [1, 2]})
    write(tmp_path / "stale/a_backup.parquet", {"id": [1]})
    (tmp_path / "a.tfrecord").write_bytes(records)
    (tmp_path / "a.tfrecord.gz").write_bytes(gzip.compress(records))
    for paths in (tmp_path / "stale", tmp_path / "a.*"):
        with pytest.raises(DataError, match="looks like a copy"):
            layout_of(paths)


@pytest.mark.parametrize(
    ("names", "ids"),
    [
        (("a.parquet", "a (1).parquet"), [1, 2]),
        (("a.parquet", "a.parquet.1"), [1, 2]),
        (("old/a.parquet", "new/a.parquet"), [1, 2]),
        (("day=1/a.parquet", "day=2/a.parquet"), [1, 1]),
        (("a.parquet", "b_old.parquet"), [1, 1]),
        (("1.parquet", "10.parquet", "21.parquet", "last.parquet"), [1, 1, 1, 1]),
        (("kind=cat/a.parquet", "kind=cats/a.parquet", "kind=bobcat/a.parquet"), [1, 1, 1]),
        (("a.parquet", "archive/a.parquet"), [1, 2]),
    ],
    ids=str,
)
def test_files_that_are_no_copies(tmp_path, names, ids):
    for name, id in zip(names, ids, strict=True):
        write(tmp_path / name, {"id": [id]})
    assert sorted(column_of(tmp_path, "id")) == ids


@pytest.mark.parametrize(("link", "target"), [("latest", "v2"), ("latest.parquet", "v2/a.parquet")])
def test_a_file_reached_twice_through_a_link_is_refused(tmp_path, link, target):
    write(tmp_path / "v2/a.parquet", {"id": [1]})
    (tmp_path / link).symlink_to(target)
    for paths in (tmp_path, tmp_path / "*"):
        with pytest.raises(DataError, match="are one file, through a link"):
            layout_of(paths)
    assert column_of(tmp_path / link, "id") == [1]


def test_links_into_a_cache_of_equal_files_are_read(tmp_path):
    blob = write(tmp_path / "blobs/0a1b", {"id": [1]})
    (tmp_path / "snapshot").mkdir()
    for name in "ab":
        (tmp_path / "snapshot" / name).symlink_to(blob)
    assert column_of(tmp_path / "snapshot", "id") == [1, 1]


def test_text_indexes_named_like_the_shards_are_ignored(tmp_path, records):
    for folder, contents in (("data", (records, b"")), ("idx", (b"0 30\n30 41\n", b""))):
        (tmp_path / folder).mkdir()
        for shard, content in enumerate(contents):
            (tmp_path / folder / f"part-0000{shard}-of-00002").write_bytes(content)
    assert names(tmp_path) == ["part-00000-of-00002", "part-00001-of-00002"]


@pytest.mark.parametrize("name", ["a.parquet", "a.tfrecord"])
def test_a_git_lfs_pointer_says_what_it_is(tmp_path, name):
    (tmp_path / name).write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n")
    with pytest.raises(DataError, match="git lfs pull"):
        layout_of(tmp_path)


def test_a_mistyped_feature_in_schema_gets_the_nearest_name(tmp_path, records):
    (tmp_path / "a").write_bytes(records)
    with pytest.raises(SchemaError, match=r"'idd', which no record .*Did you mean 'id'.*name both"):
        layout_of(tmp_path, schema=pa.schema({"idd": pa.int32()}))
    assert set(column_of(tmp_path, "idd", schema=pa.schema({"idd": pa.int32(), "id": pa.int64()}))) == {None}


@pytest.mark.parametrize(
    "shards",
    [("00000-of-00001", "00000-of-00002", "00001-of-00002"), [f"00000-of-00001-{digit * 16}" for digit in "ab"]],
    ids=["counts", "hashes"],
)
def test_two_sets_of_one_name_are_refused(tmp_path, shards):
    paths = [write(tmp_path / f"part-{name}.parquet", {"id": [1]}) for name in shards]
    with pytest.raises(DataError, match="two sets of one name"):
        layout_of(tmp_path)
    assert len(names(paths)) == len(shards)


def test_a_file_missing_from_a_petastorm_store_is_an_error(tmp_path, corpus):
    store = corpus / "generated" / "petastorm-0.13.1"
    for whole in (store, store / "part=p0", store / "part=p0*", *(corpus / "public" / "petastorm").glob("0.*")):
        layout_of(whole)
    shutil.copytree(store, tmp_path / "copy", ignore=shutil.ignore_patterns("part=p1"))
    with pytest.raises(PathError, match=r"part=p1/.* is missing, though .*_common_metadata lists it"):
        layout_of(tmp_path / "copy")
    assert layout_of(tmp_path / "copy/**/*.parquet").name == layout_of(tmp_path / "copy/part=p0").name == "petastorm"
