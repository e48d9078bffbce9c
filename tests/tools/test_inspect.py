import csv
import io

import numpy as np
import pyarrow as pa
import pytest
from rich.console import Console
from support.commands import HOSTILE_NAMES, encoded_image, run, run_json, write_shards, write_table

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
    reports.inspect(Console(file=(text := io.StringIO()), width=300), tools.inspect(path))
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
        reports.inspect(out, found)
        reports.head(out, first)
        if found.code and found.rows:
            assert run_code(found.code["torch"].replace("...", "break")), path


def test_the_printed_code_makes_arrays_dense(tmp_path):
    tf = pytest.importorskip("tensorflow")
    values = np.arange(24.0).reshape(4, 2, 3)
    np.save(saved := io.BytesIO(), values[0].astype(">i2"))
    columns = {
        "embedding": values[:, 0].tolist(),
        "grid": values.astype(int).tolist(),
        "boxes": [values[0, :row].tolist() for row in range(4)],
        "tokens": [[1] * row for row in range(4)],
        "gaps": [[1.0], None, [1.0], [1.0]],
        "words": [["a", "b"]] * 4,
        "npy": [saved.getvalue()] * 4,
        "tensor": [tf.io.serialize_tensor(values[:row]).numpy() for row in range(4)],
        "mixed": [saved.getvalue(), b"", b"", b""],
    }
    code = tools.inspect(write_table(tmp_path / "a.parquet", columns)).code["tensorflow"]
    assert [line.strip() for line in code.splitlines() if "xl.Array" in line] == [
        ".decode(embedding=xl.Array('float32', 3))",
        ".decode(grid=xl.Array('int64', (2, 3)))",
        ".decode(boxes=xl.Array('float32', (None, 3)))",
        ".decode(npy=xl.Array('int16', (2, 3), encoding='npy'))",
        ".decode(tensor=xl.Array('float64', (None, 2, 3), encoding='tensor'))",
    ]
    assert sorted(run_code(code)["embedding"].numpy().tolist()) == columns["embedding"]
