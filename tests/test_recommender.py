"""The recommender example beats the mean click rate in both frameworks, on users that it has not trained on."""

import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[1] / "docs" / "examples" / "recommender.py"


@pytest.mark.parametrize("framework", ["keras", "torch"])
def test_the_model_beats_the_mean_click_rate(monkeypatch, capsys, framework):
    monkeypatch.setattr(sys, "argv", [EXAMPLE.name, framework])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    loss, baseline = map(float, re.findall(r"[\d.]+", capsys.readouterr().out))
    assert loss < 0.65 * baseline
