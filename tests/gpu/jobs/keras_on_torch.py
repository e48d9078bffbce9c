"""Fits a line with Keras's own fit, and with a run of xloader's that is broken and goes on."""

import json
import sys
from contextlib import suppress
from pathlib import Path

import keras

import xloader as xl
import xloader.keras

data, out, rate, epochs = sys.argv[1], Path(sys.argv[2]), float(sys.argv[3]), int(sys.argv[4])
train = xl.open(data, columns=["x", "y"]).shuffle(1).batch(8)


def line():
    inputs = {"x": keras.Input((), name="x")}
    dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
    model = keras.Model(inputs, dense(keras.ops.expand_dims(inputs["x"], 1)))
    model.compile(keras.optimizers.SGD(rate), "mse")
    return model


def stop(epoch, logs):
    raise InterruptedError


def resumable(*callbacks):
    model, loader = line(), train.to_torch(label="y", device="cuda")
    backups = {"backup_dir": out.with_name("backup"), "save_freq": 5}
    xloader.keras.fit(model, loader, epochs=epochs, callbacks=list(callbacks), **backups)
    return model


whole = line()
whole.fit(train.to_torch(label="y"), epochs=epochs, shuffle=False)
with suppress(InterruptedError):
    resumable(keras.callbacks.LambdaCallback(on_epoch_end=stop))
slopes = [model.weights[0].value for model in (whole, resumable())]
assert all(slope.is_cuda for slope in slopes)
out.write_text(json.dumps([slope.item() for slope in slopes]))
