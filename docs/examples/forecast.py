"""Forecasts the next hours of several sensors, in Keras or in PyTorch, from windows of one long table.

    python forecast.py torch
    python forecast.py keras

The table has a row for each sensor and hour. No window is stored: `window` cuts them as they are read.
"""

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import xloader as xl

SENSORS, HOURS, FIRST_TEST_HOUR = 6, 1_000, 800
PAST, FUTURE = 48, 6
EPOCHS, BATCH, HIDDEN, RATE = 3, 128, 32, 0.01


def write_readings(path: Path) -> None:
    """Each sensor has its own level and daily cycle, with drift and noise. Rows are sorted by sensor, then by hour."""
    rng, hours = np.random.default_rng(0), np.arange(HOURS)
    level, height, peak = (rng.uniform(*bounds, (SENSORS, 1)) for bounds in ((0, 100), (1, 3), (0, 24)))
    cycle = height * np.cos((hours - peak) * 2 * np.pi / 24)
    values = level + cycle + rng.normal(0, 0.05, cycle.shape).cumsum(axis=1) + rng.normal(0, 0.2, cycle.shape)
    columns = {
        "sensor": np.repeat([f"sensor-{number}" for number in range(SENSORS)], HOURS),
        "hour": np.tile(hours, SENSORS),
        "value": values.ravel().astype(np.float32),
    }
    pq.write_table(pa.table(columns), path, row_group_size=700)


def past_and_future(batch: dict[str, Any]) -> dict[str, Any]:
    """Both are measured from the last known value, so one model serves every level."""
    changes = batch["value"] - batch["value"][:, PAST - 1 : PAST]
    return {"past": changes[:, :PAST], "future": changes[:, PAST:]}


def datasets(path: Path) -> tuple[xl.Dataset, xl.Dataset]:
    """Time is split before the windows are cut. A test window may look back at training hours, but predicts none."""
    readings = xl.open(path, columns=["value"])
    early = readings.filter(pc.field("hour") < FIRST_TEST_HOUR)
    late = readings.filter(pc.field("hour") >= FIRST_TEST_HOUR - PAST)
    train = early.window(PAST + FUTURE, by="sensor").shuffle(seed=0).shard().batch(BATCH)
    test = late.window(PAST + FUTURE, by="sensor").batch(BATCH)
    return train.map(past_and_future), test.map(past_and_future)


def keras_error(train: xl.Dataset, test: xl.Dataset) -> float:
    import keras

    import xloader.keras

    keras.utils.set_random_seed(0)
    past = keras.Input((PAST,), name="past")
    model = keras.Model({"past": past}, keras.layers.Dense(FUTURE)(keras.layers.Dense(HIDDEN, "relu")(past)))
    model.compile(keras.optimizers.Adam(RATE), "mae")
    xloader.keras.fit(model, train.to_tf(label="future"), epochs=EPOCHS, verbose=0)
    return xloader.keras.evaluate(model, test.to_tf(label="future"), verbose=0)["loss"]


def torch_error(train: xl.Dataset, test: xl.Dataset) -> float:
    import torch

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(PAST, HIDDEN), torch.nn.ReLU(), torch.nn.Linear(HIDDEN, FUTURE))
    optimizer, loader = torch.optim.Adam(model.parameters(), RATE), train.to_torch(label="future")
    for _ in range(EPOCHS):
        for features, future in loader:
            optimizer.zero_grad()
            torch.nn.functional.l1_loss(model(features["past"]), future).backward()
            optimizer.step()
    with torch.no_grad():
        errors = [(model(batch["past"]) - batch["future"]).abs() for batch in test.to_torch()]
    return float(torch.cat(errors).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("framework", choices=["keras", "torch"])
    train_and_test = keras_error if parser.parse_args().framework == "keras" else torch_error
    with tempfile.TemporaryDirectory() as folder:
        write_readings(path := Path(folder, "readings.parquet"))
        train, test = datasets(path)
        error = train_and_test(train, test)
        # To repeat the last value is to predict no change.
        baseline = np.abs(np.concatenate([batch["future"] for batch in test])).mean()
        print(f"Mean error on {test.num_rows} later windows: {error:.3f}, against {baseline:.3f} for the last value")


if __name__ == "__main__":
    main()
