"""A real training loop, with a clock around each wait for a batch."""

from collections.abc import Callable
from itertools import chain, count
from time import perf_counter

from benchmarks.contenders.job import Batch, Job
from benchmarks.probes import Pipeline, Result
from benchmarks.tables import CATEGORICAL, DENSE

BUCKETS = 1_000
PYTHON_WORK = 100_000  # turns of a loop that holds the GIL: some milliseconds

Step = Callable[[Batch], float]


def _torch_step(images: bool, device: str) -> Step:
    import torch
    from torch import nn

    embedding = nn.Embedding(BUCKETS, 4, device=device)
    if images:
        model = nn.Sequential(
            nn.Conv2d(3, 16, 8, 8), nn.ReLU(), nn.Conv2d(16, 32, 4, 4), nn.ReLU(), nn.Flatten(), nn.Linear(1568, 1000)
        )
    else:
        model = nn.Sequential(nn.Linear(len(DENSE) + 4 * len(CATEGORICAL), 64), nn.ReLU(), nn.Linear(64, 2))
    optimizer = torch.optim.SGD([*model.to(device).parameters(), *embedding.parameters()], lr=0.01)

    def step(batch: Batch) -> float:
        if images:
            inputs = batch["image"].permute(0, 3, 1, 2) / 255
        else:
            ids = torch.stack([batch[name] for name in CATEGORICAL], 1) % BUCKETS
            inputs = torch.cat([torch.stack([batch[name] for name in DENSE], 1), embedding(ids).flatten(1)], 1)
        loss = nn.functional.cross_entropy(model(inputs), batch["label"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def _tensorflow_step(images: bool) -> Step:
    import keras
    import tensorflow as tf
    from keras import layers

    embedding = layers.Embedding(BUCKETS, 4)
    if images:
        convolutions = [layers.Conv2D(16, 8, 8, activation="relu"), layers.Conv2D(32, 4, 4, activation="relu")]
        model = keras.Sequential([*convolutions, layers.Flatten(), layers.Dense(1000)])
    else:
        model = keras.Sequential([layers.Dense(64, activation="relu"), layers.Dense(2)])
    optimizer = keras.optimizers.SGD(0.01)

    @tf.function(reduce_retracing=True)
    def step(batch: Batch) -> tf.Tensor:
        with tf.GradientTape() as tape:
            if images:
                inputs = tf.cast(batch["image"], tf.float32) / 255
            else:
                ids = tf.stack([batch[name] for name in CATEGORICAL], 1) % BUCKETS
                embedded = tf.reshape(embedding(ids), [-1, 4 * len(CATEGORICAL)])
                inputs = tf.concat([tf.stack([batch[name] for name in DENSE], 1), embedded], 1)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(batch["label"], model(inputs)))
        weights = model.trainable_weights + embedding.trainable_weights
        optimizer.apply(tape.gradient(loss, weights), weights)
        return loss

    return lambda batch: float(step(batch))


def train(job: Job, pipeline: Pipeline, seconds: float, with_python: bool, device: str = "cpu") -> Result:
    """`with_python` adds some Python to each step, as logging and metrics do."""
    images = job.workload.decode_images
    step = _torch_step(images, device) if job.framework == "torch" else _tensorflow_step(images)
    epochs = pipeline(job)
    batches = chain.from_iterable(epochs() for _ in count())

    def run(duration: float) -> Result:
        rows, waited, start = 0, 0.0, perf_counter()
        while not rows or perf_counter() - start < duration:
            asked = perf_counter()
            batch = next(batches)
            waited += perf_counter() - asked
            step(batch)
            sum(turn * turn for turn in range(PYTHON_WORK * with_python))
            rows += len(batch["label"])
        elapsed = perf_counter() - start
        return {"rows_per_s": rows / elapsed, "waiting": waited / elapsed}

    run(0)  # traces the step
    run(seconds / 3)  # uses up the batches that were prefetched meanwhile
    return run(seconds)
