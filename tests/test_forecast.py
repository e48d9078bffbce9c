"""The forecasting example beats the last value in both frameworks, on hours that it has not trained on."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.lib.stride_tricks import sliding_window_view

EXAMPLE = Path(__file__).parents[1] / "docs" / "examples" / "forecast.py"


@pytest.mark.parametrize("framework", ["keras", "torch"])
def test_the_model_beats_the_last_value(monkeypatch, capsys, framework):
    monkeypatch.setattr(sys, "argv", [EXAMPLE.name, framework])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    windows, error, baseline = map(float, re.findall(r"[\d.]+", capsys.readouterr().out))
    assert windows == 6 * (200 - 6 + 1)
    assert error < baseline / 3


def test_windows_keep_to_one_sensor_and_to_their_side_of_the_split(tmp_path):
    example = runpy.run_path(str(EXAMPLE))
    example["write_readings"](path := tmp_path / "readings.parquet")
    series = pq.read_table(path)["value"].to_numpy().reshape(6, 1000)
    for dataset, hours in zip(example["datasets"](path), (series[:, :800], series[:, 800 - 48 :]), strict=True):
        windows = sliding_window_view(hours, 48 + 6, axis=1).reshape(-1, 48 + 6)
        read = np.concatenate([np.hstack([batch["past"], batch["future"]]) for batch in dataset])
        assert sorted(read.tolist()) == sorted((windows - windows[:, 47:48]).tolist())
