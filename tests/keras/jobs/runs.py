"""Runs of `xloader.keras` on the back end in KERAS_BACKEND.

Two child processes evaluate, and then train until they are killed. This one goes on from their backup, and then breaks
and resumes runs of other kinds by an exception.
"""

import json
import multiprocessing
import os
import signal
import sys
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import torch.distributed

import xloader as xl
import xloader.keras

data, out = map(Path, sys.argv[1:])
ON_TORCH = keras.backend.backend() == "torch"
trained = []


class Net(keras.Model):
    """Notes the rows that it trains on. It is built by its first batch."""

    def __init__(self, noisy=False, per_execution=1):
        super().__init__()
        keras.utils.set_random_seed(0)
        layers = keras.layers
        noise = [layers.BatchNormalization(), layers.Dropout(0.2), layers.Dropout(0.2, seed=1)] if noisy else []
        self.body = keras.Sequential([layers.Dense(4, "tanh"), *noise, layers.Dense(1)])
        optimizer = keras.optimizers.Adam(0.05, use_ema=True, ema_momentum=0.5) if noisy else keras.optimizers.SGD(0.05)
        self.compile(optimizer, "mse", metrics=["mae"], steps_per_execution=per_execution, jit_compile=False)

    def call(self, features, training=False):
        return self.body(features["x"][:, None], training=training)

    def train_step(self, batch):
        if ON_TORCH:
            trained.append(batch[0]["id"].tolist())
        else:
            tf.numpy_function(lambda ids: trained.append(ids.tolist()), [batch[0]["id"]], [])
        return super().train_step(batch)


class Notes(keras.callbacks.Callback):
    """Notes what it hears, counts epochs in a state of its own, and calls `stop` at the event `stop_at`."""

    def __init__(self, stop_at=None, stop=None):
        super().__init__()
        self.events, self.epochs, self.stop_at, self.stop = [], 0, stop_at, stop

    def note(self, event):
        self.events.append(event)
        if event == self.stop_at:
            self.stop()

    def on_train_begin(self, logs):
        self.note("begin")

    def on_epoch_begin(self, epoch, logs):
        self.epoch = epoch
        self.note(f"epoch {epoch}")

    def on_train_batch_end(self, batch, logs):
        self.note(f"batch {self.epoch} {batch}")

    def on_test_end(self, logs):
        self.note(f"validated {self.epoch}")

    def on_epoch_end(self, epoch, logs):
        self.epochs += 1
        self.note(f"end {epoch}")

    def on_train_end(self, logs):
        self.note("end")

    def state_dict(self):
        return {"epochs": self.epochs}

    def load_state_dict(self, state):
        self.epochs = state["epochs"]


def own_rank():
    return torch.distributed.get_rank() if torch.distributed.is_initialized() else 0


def run(model, batches, folder, notes=None, **options):
    notes = notes or Notes()
    # After its first epoch, no run is good enough for these.
    callbacks = [
        keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.9),
        keras.callbacks.ReduceLROnPlateau("loss", 0.5, patience=2, min_delta=100),
        keras.callbacks.EarlyStopping("loss", patience=3, min_delta=100),
        keras.callbacks.CSVLogger(out / f"{Path(folder).name}-{own_rank()}.csv"),
        notes,
    ]
    trained.clear()
    options = {"epochs": 9, "save_freq": 4, "verbose": 0, "callbacks": callbacks} | options
    history = xloader.keras.fit(model, batches, backup_dir=folder, **options)
    return {
        "rows": list(trained),
        "events": notes.events,
        "counted epochs": notes.epochs,
        "history": history.history,
        "weights": np.concatenate([weight.ravel() for weight in model.get_weights()]).tolist(),
    }


def killed_run(folder, notes=None, ranks=1):
    """On TensorFlow, Keras cannot train on several processes, so one is killed that draws random numbers instead."""
    validation = rows.shard().batch(16 // ranks, remainder="pad")
    if ON_TORCH:
        train = rows.shuffle(1).shard(lanes=2).batch(8 // ranks).to_torch(label="y")
        return run(Net(), train, folder, notes, validation_data=validation.to_torch(label="y"))
    train = rows.shuffle(1).shard(0, 1).batch(8).to_tf(label="y").map(lambda *batch: batch).prefetch(5)
    return run(Net(True, 2), train, folder, notes, validation_data=validation.to_tf(label="y", weight="_valid"))


def kill_while_saving():
    def save_weights(model, path):
        save(model, path)
        os.truncate(path, 1000)
        os.kill(os.getpid(), signal.SIGKILL)

    save, Net.save_weights = Net.save_weights, save_weights
    if own_rank():  # It saves nothing, and would wait for the other.
        Notes.on_train_batch_begin = lambda notes, batch, logs: batch == 8 and os.kill(os.getpid(), signal.SIGKILL)


def evaluations(function, shard):
    """A loss that is a mean within each batch depends on which rows share one."""
    keras.utils.set_random_seed(0)
    inputs = {"x": keras.Input((), name="x")}
    normalization = keras.layers.BatchNormalization()
    model = keras.Model(inputs, keras.layers.Dense(1)(normalization(keras.ops.expand_dims(inputs["x"], 1))))
    loss = keras.losses.MeanSquaredError(reduction="mean_with_sample_weight")
    metrics = ["mae", keras.metrics.RootMeanSquaredError()]
    model.compile("sgd", loss, metrics=metrics, weighted_metrics=["mse"], jit_compile=False)
    results = {}
    for name, (count, weight) in {"7 batches": (100, "id"), "6 batches": (81, "id"), "one row": (1, None)}.items():
        for facade, remainder in [("to_torch", "pad")] + [("to_tf", "keep")] * (count == 100):
            dataset = rows.slice(100 - count, 100)
            dataset = dataset.shard().batch(16, remainder=remainder) if shard else dataset.batch(16)
            batches = getattr(dataset, facade)(label="y", weight=weight)
            if facade == "to_torch" and not ON_TORCH:
                batches = dataset.to_tf(label="y", weight=weight)
            results[f"{name}, {remainder}"] = function(model, batches, verbose=0)
            if shard:  # As in training, where each rank keeps its own.
                normalization.moving_mean.assign([own_rank()])
    return results


def interrupt():
    raise KeyboardInterrupt


def broken_and_whole(name, make_model, make_batches, stop_at, folder=None, **options):
    folder = folder or out / name
    try:
        run(make_model(), make_batches(), folder, Notes(stop_at, interrupt), **options)
    except KeyboardInterrupt:
        resumed = run(make_model(), make_batches(), folder, **options)
    # In the same folder, where nothing may be left to resume.
    report[name] = {"resumed": resumed, "whole": run(make_model(), make_batches(), folder, **options)}


def until_killed(rank):
    global rows
    rows = xl.open(data)
    torch.distributed.init_process_group("gloo", f"file://{out}/meeting", rank=rank, world_size=2)
    report = evaluations(xloader.keras.evaluate, shard=True)
    try:
        xloader.keras.evaluate(Net(), rows.slice(rank, 50).batch(4).to_torch(label="y"))
    except xl.UsageError as error:
        report["different"] = str(error)
    (out / f"{rank}.json").write_text(json.dumps(report))
    if not ON_TORCH:
        torch.distributed.destroy_process_group()
        if rank:
            os.kill(os.getpid(), signal.SIGKILL)
    killed_run(out / "killed", Notes("batch 2 5", kill_while_saving), 2 if ON_TORCH else 1)


# Forked before the frameworks have started any thread, since their imports take longer than all the runs.
children = [
    multiprocessing.get_context("fork").Process(target=until_killed, args=[rank], daemon=True) for rank in (0, 1)
]
for child in children:
    child.start()
for child in children:
    child.join(300)
    assert child.exitcode == -signal.SIGKILL
rows, report = xl.open(data), {}
report["left by the kill"] = sorted(path.name for path in (out / "killed").iterdir())
report["killed"] = {"resumed": killed_run(out / "killed"), "whole": killed_run(out / "whole")}
report["evaluations"] = evaluations(partial(keras.Model.evaluate, return_dict=True), shard=False)
train = rows.shuffle(1).batch(8)
endless = {"steps_per_epoch": 10, "epochs": 3}
if ON_TORCH:
    noisy = partial(Net, True, 3)
    broken_and_whole("to_tf", noisy, partial(train.to_tf, label="y"), "batch 1 8", epochs=3)
    broken_and_whole("to_torch", noisy, partial(train.to_torch, label="y"), "validated 3",
                     validation_data=(({"x": np.ones(3, "float32")}), np.ones(3)))  # fmt: skip
    broken_and_whole("endless", noisy, partial(train.repeat().to_tf, label="y"), "batch 1 8", **endless)
    broken_and_whole("take", Net, partial(train.repeat().take(10).to_torch, label="y"), "batch 1 5", epochs=3)
    batches = partial(train.to_torch, label="y")
    broken_and_whole("between epochs", noisy, batches, "epoch 2", "memory://remote", save_freq="epoch")
else:
    batches = partial(train.repeat().to_torch, label="y")
    broken_and_whole("endless", partial(Net, per_execution=3), batches, "batch 1 8", **endless)
(out / "alone.json").write_text(json.dumps(report))
