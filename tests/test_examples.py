"""The ImageNet and detection examples learn in both frameworks, from their own data and from a folder."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from xloader import tools

EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"
FRAMEWORKS = ["torch", "tensorflow"]


@pytest.fixture
def figures(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return [float(figure) for figure in re.findall(r"[\d.]+", capsys.readouterr().out.splitlines()[-1])]

    return run


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_classifier_learns(figures, framework):
    assert figures("imagenet.py", framework, "--size", 32) == [20, 100, 21]


def test_the_classifier_reads_a_folder_of_tfrecords(figures, tmp_path):
    runpy.run_path(EXAMPLES / "imagenet.py")["write_pictures"](tmp_path)
    for split in ("train", "validation"):
        tools.convert(tmp_path / f"{split}.parquet", tmp_path / "records" / split, to="tfrecord")
    assert figures("imagenet.py", "torch", tmp_path / "records", "--size", 32) == [20, 100, 21]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_detector_learns(figures, framework):
    steps, first, last = figures("detection.py", framework)
    assert steps == 40
    assert last < first / 4


def test_the_detectors_targets_lie_on_their_rectangles(tmp_path):
    example = runpy.run_path(EXAMPLES / "detection.py")
    example["write_rectangles"](tmp_path)
    (batch,) = example["dataset"](tmp_path, 96, 1)
    cell, grid = example["CELL"], example["GRID"]
    brightest = batch["image"].reshape(96, grid, cell, grid, cell, 3).max(axis=(2, 4))
    # A sliver at the crop's edge is blended with what lies beside it.
    rows, y, x = np.nonzero((batch["sizes"] > 0.05).all(axis=-1))
    assert len(rows) > 50
    assert (brightest[rows, y, x, batch["classes"][rows, y, x] - 1] == 255).all()


def test_the_losses_of_two_frameworks_fall_and_agree_step_for_step(capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_path(EXAMPLES / "two_frameworks.py", run_name="__main__")
    _, in_torch, in_tensorflow = np.loadtxt(capsys.readouterr().out.splitlines()[1:-1]).T
    assert len(in_torch) == 48
    assert in_torch[-1] < in_torch[0] / 2
    assert np.abs(in_torch - in_tensorflow).max() < 1e-5
