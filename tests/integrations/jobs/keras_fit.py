"""Keras on the back end in KERAS_BACKEND, which is fixed for a process. Reports what each case saw."""

import gc
import json
import shutil
import sys
import warnings
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.src.trainers.data_adapters.torch_data_loader_adapter import TorchDataLoaderAdapter
from support.upstream import rename_method

import xloader as xl

data, out = map(Path, sys.argv[1:])
warnings.simplefilter("error", xl.LoaderWarning)
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
rows = xl.open(data)
train = rows.shuffle(1).batch(8)
STEPS = len(train)


class Line(keras.Model):
    """Notes the rows of each training step: a list for each replica."""

    def __init__(self):
        super().__init__()
        self.dense = keras.layers.Dense(1, kernel_initializer="ones")
        self.dense.build((None, 1))
        self.compile("sgd", "mse", weighted_metrics=["mae", "mse"], jit_compile=False)

    def call(self, features):
        return self.dense(features["x"][:, None])

    def train_step(self, batch):
        if keras.backend.backend() == "torch":
            parts.append(batch[0]["id"].tolist())
        else:
            tf.numpy_function(lambda ids: parts.append(ids.tolist()), [batch[0]["id"]], [])
        return super().train_step(batch)


parts = []


def fit(model, batches, *callbacks, **options):
    epochs = {}

    def end_step(batch, logs):
        list(epochs.values())[-1].append([row for part in parts for row in part])
        parts.clear()

    notes = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda epoch, logs: epochs.setdefault(epoch, []), on_train_batch_end=end_step
    )
    model.fit(batches, shuffle=False, verbose=0, callbacks=[notes, *callbacks], **options)
    return epochs


def fit_from(model, facade, step, last_epoch):
    """Resumes by hand, with a state and `initial_epoch` together."""
    epochs = {}
    while step < last_epoch * STEPS:
        epoch, done = divmod(step, STEPS)
        until = epoch + 1 if done else last_epoch
        batches = getattr(train.repeat().resume(train.state_after(step)), facade)(label="y")
        epochs |= fit(model, batches, initial_epoch=epoch, epochs=until, steps_per_epoch=STEPS - done)
        step = until * STEPS
    return epochs


def outcome(*arguments, **options):
    try:
        return fit(*arguments, **options)
    except (xl.UsageError, tf.errors.OpError) as error:
        return str(error)


def restored(model, first, second, **options):
    """Breaks a run in its third epoch, and starts it again with Keras's own backup."""

    def interrupt(batch, logs):
        if batch == 2 and len(model.history.epoch) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        breaker = keras.callbacks.LambdaCallback(on_train_batch_end=interrupt)
        fit(model, first, keras.callbacks.BackupAndRestore(out / "backup"), breaker, epochs=3, **options)
    seen = outcome(model, second, keras.callbacks.BackupAndRestore(out / "backup"), epochs=3, **options)
    model._initial_epoch = None  # Keras would keep it for every later fit.
    shutil.rmtree(out / "backup", ignore_errors=True)
    return seen


def later_starts(model, facade):
    def new(dataset=train):
        return getattr(dataset, facade)(label="y")

    def placed(epoch):
        if facade == "to_tf":
            return train.to_tf(label="y", epoch=epoch)
        (loader := new()).set_epoch(epoch)
        return loader

    used, same, validation, in_callback = new(), new(), new(), new()
    list(used)
    reader = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: next(iter(in_callback)))
    third = {"initial_epoch": 2, "epochs": 3}
    return {
        "initial_epoch": fit(model, new(), reader, validation_data=validation, **third),
        "others": [
            [row for batch, _ in each for row in batch["id"].numpy().tolist()] for each in (validation, in_callback)
        ],
        "endless": fit(model, new(train.repeat()), steps_per_epoch=4, **third),
        "after a pass": fit(model, used, initial_epoch=1, epochs=2),
        "placed": fit(model, placed(1), **third),
        "part of a pass": outcome(model, new(), steps_per_epoch=4, **third),
        "backup": restored(model, new(), new()),
        "backup, same object": restored(model, same, same),
        "backup, endless": restored(model, new(train.repeat()), new(train.repeat()), steps_per_epoch=4),
        "backup, placed later": restored(model, placed(5), placed(5)),
        "save_freq": outcome(model, new(), keras.callbacks.BackupAndRestore(out / "backup", save_freq=3)),
    }


def evaluations(model, facade):
    plain = getattr(rows.batch(16), facade)(label="y")
    padded = getattr(rows.batch(16, remainder="pad"), facade)(label="y", weight="_valid")
    x, y = (np.concatenate([batch[name] for batch in rows.batch(100)]) for name in "xy")
    slope, bias = (weight.item() for weight in model.get_weights())
    by_hand = {"mse": float(np.mean((slope * x + bias - y) ** 2))}
    return [by_hand, *(model.evaluate(each, verbose=0, return_dict=True) for each in (plain, padded))]


def fit_renamed(owner, name, make_model=Line):
    outcomes = {}
    with pytest.MonkeyPatch.context() as patch:
        rename_method(patch, owner, name)
        for facade in ("to_tf", "to_torch"):
            outcomes[facade] = outcome(make_model(), getattr(train, facade)(label="y"), epochs=2)
    return outcomes


report = {}
for facade in ("to_tf", "to_torch"):
    batches, model = getattr(train, facade)(label="y"), Line()
    report[facade] = {
        "fit": fit(model, batches, epochs=2),
        "fit again": fit(model, batches, initial_epoch=2, epochs=3),
        "recipe": [fit_from(model, facade, step, 3) for step in (5, 2 * STEPS - 1)],
        "evaluate": evaluations(model, facade),
        "later": later_starts(model, facade),
    }
    endless = getattr(train.repeat(), facade)(label="y")
    report[facade]["endless"] = [fit(model, endless, steps_per_epoch=4)[0] for _ in range(3)]
    endless = getattr(train.repeat().take(20), facade)(label="y")
    report[facade]["endless take"] = [fit(model, endless, steps_per_epoch=4)[0] for _ in range(3)]
report["resumed loader"] = [
    fit(Line(), train.resume(train.state_after(step)).to_torch(label="y"), epochs=2) for step in (5, STEPS - 1)
]

stream = train.repeat().take(6)
try:
    report["resumed take"] = fit(Line(), stream.resume(stream.state_after(4)).to_tf(label="y"), epochs=2)
except tf.errors.OpError as error:
    report["resumed take"] = error.message

renamed = report["renamed"] = {"_symbolic_build": fit_renamed(keras.Model, "_symbolic_build")}
renamed |= {name: fit_renamed(TorchDataLoaderAdapter, name) for name in ("get_tf_dataset", "on_epoch_begin")}

if keras.backend.backend() == "tensorflow":
    renamed["_maybe_symbolic_build"] = fit_renamed(keras.Model, "_maybe_symbolic_build")
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])

    def mirrored_line():
        with strategy.scope():
            return Line()

    model, mirrored = mirrored_line(), report.setdefault("mirrored", {})
    for name, dataset in {"unsharded": train, "sharded": rows.shuffle(1).shard().batch(8)}.items():
        mirrored[name] = fit(model, dataset.to_tf(label="y"), epochs=2)
    mirrored["to_torch"] = fit(model, train.to_torch(label="y"), epochs=2)
    mirrored["recipe"] = fit_from(mirrored_line(), "to_tf", 2 * STEPS - 1, 3)
    renamed["_maybe_symbolic_build under a strategy"] = fit_renamed(keras.Model, "_maybe_symbolic_build", mirrored_line)

gc.collect()  # TensorFlow can hang if the iterator of an interrupted fit over any DataLoader lives until exit.
(out / "0.json").write_text(json.dumps(report))
