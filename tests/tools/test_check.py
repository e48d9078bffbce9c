import json
import os
import shutil
import subprocess
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.commands import COMMAND, encoded_image, environment, flip_byte, run, run_json, write_shards, write_table
from support.tfrecords import write_records

from xloader import tools


def problems(result):
    return [(fault.kind, fault.problem) for fault in result.faults]


def places(result):
    return list(dict.fromkeys((fault.file, fault.kind) for fault in result.faults))


@pytest.mark.parametrize("kind", ["parquet", "tfrecord"])
def test_sound_files_of_every_split_pass(tmp_path, kind):
    write_shards(tmp_path / "train", kind, 3)
    write_shards(tmp_path / "test", kind, 1)
    assert run("check", tmp_path).stdout.startswith("Sound: 160 rows in 4 files")


def test_the_manual_shows_what_is_printed(tmp_path):
    paths = write_shards(tmp_path / "data", "tfrecord", 4)
    flip_byte(paths[0], 3 * (paths[0].stat().st_size // 40) + 20)
    paths[2].unlink()
    printed = run("check", tmp_path / "data", status=1).stdout
    manual = (Path(__file__).parents[2] / "docs" / "cli.md").read_text("utf-8")
    assert printed.replace(str(tmp_path / "data" / "data"), "/data/train").replace(".tfrecord", "") in manual


def test_every_fault_in_tfrecord_files_is_listed(tmp_path):
    paths = write_shards(tmp_path / "data", "tfrecord", 7)
    size = paths[0].stat().st_size // 40
    flip_byte(paths[0], 3 * size + 20)
    flip_byte(paths[0], 9 * size + 20)
    paths[1].unlink()
    flip_byte(paths[2], 0)
    paths[3].write_bytes(paths[3].read_bytes()[:-5])
    write_records(paths[4], [b"\xff no example"])
    paths[6].unlink()
    found = run_json("check", tmp_path / "data", status=1)
    expected = [
        (0, "damaged", "record 3 "),
        (0, "damaged", "record 9 "),
        (1, "missing", "is missing"),
        (2, "damaged", "record 0 "),
        (3, "damaged", "record 39 "),
        (4, "damaged", "tf.train.Example"),
        (6, "missing", "is missing"),
    ]
    assert [(fault["file"], fault["kind"]) for fault in found["faults"]] == [(str(paths[n]), k) for n, k, _ in expected]
    assert all(words in fault["problem"] for fault, (_, _, words) in zip(found["faults"], expected, strict=True))


def test_every_fault_in_parquet_files_is_listed(tmp_path):
    paths = write_shards(tmp_path / "data", "parquet", 5)
    paths[0].write_bytes(paths[0].read_bytes()[:-20])
    chunk = pq.read_metadata(paths[1]).row_group(1).column(1)
    flip_byte(paths[1], chunk.dictionary_page_offset + chunk.total_compressed_size - 1)
    paths[2].write_bytes(b"")
    paths[3].unlink()
    paths[3].symlink_to(tmp_path / "gone")
    *lines, _, summary = run("check", tmp_path / "data", status=1).stdout.splitlines()
    expected = ["without a footer", "row group 1 is damaged in column 'x'", "at byte 0", "a link to"]
    assert all(
        str(path) in line and words in line for path, line, words in zip(paths[:4], lines, expected, strict=True)
    )
    assert summary.startswith("Faulty: 3 damaged, 1 missing. Rows that can be read: 60, from 4 files")


@pytest.mark.parametrize("folder", ["data", "run[1]"])
@pytest.mark.parametrize("name", ["data@4.parquet", "data-*", "**/data-*"])
def test_a_set_or_a_glob_lists_all_that_it_lacks(tmp_path, folder, name):
    paths = write_shards(tmp_path / folder, "parquet", 4)
    paths[0].unlink()
    paths[2].unlink()
    assert [fault.file for fault in tools.check(tmp_path / folder / name).faults] == [str(paths[0]), str(paths[2])]
    assert tools.check(tmp_path / folder / "data-0000[13]*").ok


def test_a_list_names_each_file_that_it_lacks(tmp_path):
    paths = write_shards(tmp_path / "data", "parquet", 4)
    paths[0].unlink()
    paths[2].unlink()
    assert tools.check(paths).faults[1].problem.startswith(f"{paths[2]} does not exist")


@pytest.mark.parametrize(("name", "lost"), [("tfds/shapes/1.0.0", "*-test.*"), ("petastorm-0.13.1", "part=p1/part*")])
def test_a_file_that_only_the_metadata_knows_is_missed(corpus, tmp_path, name, lost):
    folder = shutil.copytree(corpus / "generated" / name, tmp_path / "copy", copy_function=shutil.copyfile)
    assert tools.check(folder).ok
    (path,) = folder.glob(lost)
    path.parent.chmod(0o755)
    path.unlink()
    assert places(tools.check(folder)) == [(str(path), "missing")]
    if name.startswith("petastorm"):
        (fault,) = tools.check(folder, split="train").faults
        assert fault.kind == "missing"
        assert str(path) in fault.problem


def test_bad_images_and_bad_text_are_found_by_row(tmp_path):
    good = encoded_image("red", kind="JPEG")
    text = pa.array([b"a", b"b", b"c", b"d", b"\xff"]).view(pa.string())
    path = write_table(tmp_path / "a.parquet", {"image": [good, good[:-30], None, b"", good], "text": text})
    assert [fault.problem.split(": ")[0] for fault in tools.check(path, images=True).faults] == [
        f"{path}, row group 0, row {row}, column {name!r}" for row, name in [(1, "image"), (3, "image"), (4, "text")]
    ]
    assert tools.check(path).rows == 4
    assert tools.head(path).rows[4]["text"] == b"\xff"


def test_files_that_disagree_are_a_fault(tmp_path):
    write_table(tmp_path / "a.parquet", {"x": [1]})
    write_table(tmp_path / "b.parquet", {"x": ["one"]})
    ((kind, problem),) = problems(tools.check(tmp_path))
    assert kind == "mismatched"
    assert "a.parquet" in problem
    assert "b.parquet" in problem


def test_other_payloads_are_checked_as_records(tmp_path):
    path = write_records(tmp_path / "a.tfrecord", [b"\xff no example"] * 150)
    assert tools.check(path).rows == 150
    for record in range(130):
        flip_byte(path, record * 28 + 14)
    result = tools.check(path)
    assert (len(result.faults), result.unlisted, result.rows) == (100, 30, 20)


@pytest.mark.parametrize("pattern", ["", "*/*", "**/*.parquet"])
def test_what_may_not_be_read_does_not_hide_other_faults(tmp_path, pattern):
    # Root reads anything, unless it gives up that right.
    humble = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    if humble and not shutil.which("setpriv"):
        pytest.skip("as root, needs setpriv")
    shut = write_shards(tmp_path / "a", "parquet", 1)[0].parent
    paths = write_shards(tmp_path / "b", "parquet", 5)
    paths[1].write_bytes(paths[1].read_bytes()[:-20])
    paths[2].unlink()
    paths[3].unlink()
    paths[3].symlink_to(tmp_path / "gone")
    paths[0].chmod(0)
    shut.chmod(0)
    command = [*humble, *COMMAND, "check", tmp_path / pattern, "--json"]
    done = subprocess.run(command, capture_output=True, env=environment())
    shut.chmod(0o755)
    assert (done.returncode, done.stderr) == (1, b"")
    found = json.loads(done.stdout)
    assert [fault["file"] for fault in found["faults"]] == list(map(str, [shut, *paths[:4]]))
    assert [fault["kind"] for fault in found["faults"]] == ["unreadable"] * 2 + ["damaged"] + ["missing"] * 2
    assert found["rows"] == 40


def test_both_formats_are_checked_where_they_are_mixed(tmp_path):
    parquet, records = write_shards(tmp_path / "a", "parquet", 4), write_shards(tmp_path / "b", "tfrecord", 2)
    (tmp_path / "b" / "README.md").write_text("Notes")
    parquet[1].write_bytes(b"junk")
    parquet[2].unlink()
    flip_byte(records[1], -2)
    expected = [(parquet[1], "damaged"), (parquet[2], "missing"), (records[0], "mismatched"), (records[1], "damaged")]
    for paths in (tmp_path, [tmp_path / "a", tmp_path / "b"]):
        result = tools.check(paths)
        assert (places(result), result.rows) == ([(str(path), kind) for path, kind in expected], 159)
    assert places(tools.check(tmp_path, format="tfrecord")) == [(str(records[1]), "damaged")]


def test_each_named_file_of_no_format_is_listed(tmp_path):
    paths = [tmp_path / "a", tmp_path / "b"]
    for path in paths:
        path.write_text("id,label")
    assert [fault["file"] for fault in run_json("check", *paths, status=1)["faults"]] == list(map(str, paths))


@pytest.mark.parametrize(
    ("name", "side", "data", "sound"),
    [
        ("tfds/shapes/1.0.0", "dataset_info.json", "*-test.*", 8),
        ("tfds/shapes/1.0.0", "features.json", "*-test.*", 8),
        ("petastorm-0.13.1", "_common_metadata", "part=p1/part*", 10),
    ],
)
def test_files_are_checked_beside_broken_metadata(corpus, tmp_path, name, side, data, sound):
    folder = shutil.copytree(corpus / "generated" / name, tmp_path / "copy", copy_function=shutil.copyfile)
    (path,) = folder.glob(data)
    (folder / side).write_text("{")
    path.write_bytes(path.read_bytes()[:20])
    result = tools.check(folder)
    assert (places(result), result.rows) == ([(str(folder / side), "damaged"), (str(path), "damaged")], sound)


@pytest.mark.parametrize("to", ["parquet", "tfrecord"])
def test_a_conversion_is_checked_beside_a_broken_side_file(tmp_path, to):
    tools.convert(write_shards(tmp_path / "data", "parquet"), tmp_path / "out", to=to, shard_size=1000)
    (side := tmp_path / "out" / "_xloader.json").write_text("{")
    result = tools.check(tmp_path / "out")
    assert (places(result), result.rows) == ([(str(side), "damaged")], 120)
