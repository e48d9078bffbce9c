"""`inspect`, `head`, `index`, and a Dataset's repr."""

import base64
import csv
import io

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from rich.console import Console
from support.commands import HOSTILE_NAMES, encoded_image, numbered, run, run_json, write_shards, write_table
from support.tfrecords import write_examples

import xloader as xl
from xloader import tools
from xloader.cli import reports
from xloader.errors import printable
from xloader.tools.inspect import shuffle_quality


def run_code(code):
    exec(code, names := {})
    return names["features"] if "features" in names else names["batch"]


def test_inspect_describes_columns_and_splits(tmp_path):
    write_shards(tmp_path / "train", "tfrecord", 3)
    write_shards(tmp_path / "test", "tfrecord", 1)
    found = run_json("inspect", tmp_path)
    assert (found["format"], found["split"], found["files"], found["rows"]) == ("tfrecord", "train", 3, 120)
    assert found["splits"] == {"train": 120, "test": 40}
    columns = {column["name"]: (column["type"], column["holds"]) for column in found["columns"]}
    assert columns == {"id": ("int64", None), "label": ("int64", "label"), "x": ("float32", None)}
    assert [column["share"] for column in found["columns"]] == pytest.approx([0.4, 0.4, 0.2], abs=0.01)
    assert found["warnings"] == []


@pytest.mark.parametrize("rows", [200, 50_000])
def test_inspect_warns_of_sorted_labels_only(tmp_path, rows):
    labels = np.arange(rows) * 10 // rows
    for name, order in {"sorted": labels, "mixed": np.random.default_rng(0).permutation(labels)}.items():
        warnings = tools.inspect(write_table(tmp_path / f"{name}.parquet", {"id": labels, "label": order})).warnings
        assert ["sorted or grouped by 'label'" in warning for warning in warnings] == [True] * (name == "sorted")


def test_inspect_says_how_well_the_rows_will_mix(tmp_path, monkeypatch):
    rows = 20_000
    path = write_table(tmp_path / "a.parquet", {"label": np.arange(rows) * 100 // rows})
    assert "A uniform permutation" in run("inspect", path).stdout
    for memory in (200, 100_000):
        monkeypatch.setattr(shuffle_quality, "DEFAULT_MEMORY", memory)
        report = tools.inspect(path).mixing
        batches = xl.open(path).shuffle(memory=memory).batch(256).take(32)
        labels = np.mean([len(set(batch["label"])) for batch in batches])
        assert report.label_share == pytest.approx(min(1, labels / (100 * (1 - 0.99**256))))
    reports.inspection(Console(file=(text := io.StringIO()), width=300), tools.inspect(path))
    said = text.getvalue()
    assert f"{report.windows} windows, each from {report.places:,} places" in said


def test_the_printed_code_runs_and_names_stay_text(tmp_path):
    columns = {name: [1, None] for name in HOSTILE_NAMES}
    columns |= {"it's": [encoded_image("red")] * 2, "label": [0, 1], "void": pa.nulls(2)}
    printed = run("inspect", write_table(tmp_path / "it's.parquet", columns)).stdout
    table, code = printed.split("import xloader")
    assert all(printable(name) in table for name in HOSTILE_NAMES)
    assert max(map(len, table.splitlines())) <= 80
    features = run_code("import xloader" + code)
    assert features["it's"].shape == (2, 224, 224, 3)
    assert sorted(features["[bold]"].numpy()) == [0, 1]


@pytest.mark.parametrize("extra", [0, 30])
def test_head_shortens_and_escapes_in_80_columns(tmp_path, extra):
    columns = {name: ["[red]\x07" + "long " * 50, None] for name in HOSTILE_NAMES[:2]}
    columns |= {f"list{number}": [list(range(500)), []] for number in range(extra)}
    printed = run("head", write_table(tmp_path / "a.parquet", columns)).stdout
    assert all(text in printed for text in (*HOSTILE_NAMES[:2], "[red]\\x07long", "null", "2 of 2 rows"))
    assert max(map(len, printed.splitlines())) <= 80
    assert len(printed.splitlines()) == (4 + extra if extra else 4)


def test_wide_letters_are_shortened_by_their_width(tmp_path):
    printed = run("head", write_table(tmp_path / "a.parquet", {"text": ["日本語" * 50]})).stdout
    assert len(printed.splitlines()) == 3


def test_head_gives_whole_values_as_json(tmp_path):
    columns = {"raw": [b"\xff" * 300], "x": [float("nan")], "at": pa.array([2**62], pa.timestamp("us")), "a,b": [[1]]}
    path = write_table(tmp_path / "a.parquet", columns | {"other": [1]})
    (row,) = run_json("head", path, "-c", 'raw,x,"a,b"', "-c", "at")["rows"]
    assert base64.b64decode(row.pop("raw")["base64"]) == b"\xff" * 300
    assert row == {"x": "NaN", "a,b": [1], "at": "148108-07-06T14:00:27.387904"}


def test_the_contact_sheet_has_each_box_in_its_place(tmp_path):
    box = {"xmin": 0.25, "xmax": 0.5, "ymin": 0.5, "ymax": 1.0}
    rows = [{"image/encoded": encoded_image("blue"), **{f"image/object/bbox/{edge}": box[edge] for edge in box}}]
    path = write_examples(tmp_path / "a.tfrecord", [*rows, {"image/encoded": b"no image"}])
    run("head", path, "--images", tmp_path / "sheet.png")
    pixels = np.asarray(PIL.Image.open(tmp_path / "sheet.png"))
    (top, left), (bottom, right) = (end(np.argwhere((pixels == (0, 0, 255)).all(2)), 0) for end in (np.min, np.max))
    drawn = np.argwhere((pixels == (255, 212, 0)).all(2))
    corners = (np.array([drawn.min(0), drawn.max(0)]) - (top, left)) / (bottom - top, right - left)
    assert (right - left + 1) / (bottom - top + 1) == 2
    assert corners.ravel().tolist() == pytest.approx([0.5, 0.25, 1.0, 0.5], abs=0.02)


def test_a_caption_is_never_cut_by_the_edge_of_its_cell(tmp_path):
    def sheet(label):
        columns = {"image": [encoded_image("red", (1280, 1024))], "image/classification/label": [label]}
        tools.head(write_table(tmp_path / "a.parquet", columns), images=tmp_path / "sheet.png")
        return (tmp_path / "sheet.png").read_bytes()

    assert sheet("golden retriever 1") != sheet("golden retriever 2")


def test_a_contact_sheet_needs_images_and_a_png_name(tmp_path):
    path = write_table(tmp_path / "a.parquet", numbered(3))
    with pytest.raises(xl.UsageError, match="no column of JPEG"):
        tools.head(path, images=tmp_path / "sheet.png")
    with pytest.raises(xl.UsageError, match=r"must be a \.png file"):
        tools.head(path, images=path)


def test_inspect_and_head_work_on_the_whole_corpus(corpus):
    entries = csv.DictReader((corpus / "MANIFEST.tsv").read_text("utf-8").splitlines(), delimiter="\t")
    files = {
        corpus / "public" / one["path"]: one["rows"] for one in entries if one["format"] in ("parquet", "tfrecord")
    }
    folders = [*(corpus / "generated").iterdir(), *(corpus / "public" / "petastorm").iterdir()]
    assert len(files) > 100
    for path in [*files, *folders]:
        found, first = tools.inspect(path), tools.head(path)
        assert found.rows == int(files.get(path, found.rows)), path
        assert len(first.rows) == min(5, found.rows), path
        out = Console(file=io.StringIO(), width=80)
        reports.inspection(out, found)
        reports.head(out, first)
        if found.code and found.rows:
            assert run_code(found.code["torch"].replace("...", "break")), path


def test_an_index_spares_the_walk(tmp_path, monkeypatch):
    write_shards(tmp_path / "data", "tfrecord")
    assert run_json("index", tmp_path / "data")["indexes"] == [str(tmp_path / ".data.xloader_index")]
    monkeypatch.setenv("XLOADER_CACHE", str(tmp_path / "another machine"))
    monkeypatch.delattr("xloader.formats.tfrecord.index.store.scan_file")
    assert xl.open(tmp_path / "data").num_rows == 120
    assert tools.index(write_table(tmp_path / "a.parquet", numbered(3))).indexes == []


def test_a_dataset_shows_itself_without_reading(tmp_path):
    path = write_table(tmp_path / "a.parquet", {name: [[1], [2]] for name in HOSTILE_NAMES} | {"id": [1, 2]})
    dataset = xl.open(path).filter(pc.field("id") > 1).shuffle(3).batch(8).decode({"[bold]": xl.Pad(4)})
    path.unlink()
    text, page = repr(dataset), dataset._repr_html_()
    assert "2 rows before the filter in 1 parquet file" in text
    assert ".shuffle(seed=3).batch(8)" in text
    assert "int64[?] -> Pad(" in text
    assert "\x1b" not in text + page
    assert "<script>" not in page
    assert "&lt;script&gt;alert(1)" in page
    assert "75%: 2 rows" in repr(xl.mix([xl.open(write_table(path, numbered(2)))] * 2, weights=[3, 1]))
