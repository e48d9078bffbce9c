import base64

import numpy as np
import PIL.Image
import pyarrow as pa
import pytest
from support.commands import HOSTILE_NAMES, encoded_image, numbered, run, run_json, write_table
from support.tfrecords import write_examples

import xloader as xl
from xloader import tools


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
