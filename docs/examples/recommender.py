"""Trains a recommender on partitioned Parquet, in Keras or in torch, and tests it on users that it has not seen.

The log has a folder for each day. The model predicts a click from the item, the user's history and their city.
"""

import argparse
import os
import tempfile
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import xloader as xl

ROWS, USERS, ITEMS, GENRES, DAYS = 20_000, 2_000, 100, 4, 4
HISTORY, CITY_BUCKETS, WIDTH = 8, 64, 16
EPOCHS, BATCH, RATE = 3, 256, 0.02


def write_log(folder: Path) -> None:
    """Each user likes one genre. Their history has only its items, and they seldom click on any other."""
    rng = np.random.default_rng(0)
    users, items = rng.integers(USERS, size=ROWS), rng.integers(ITEMS, size=ROWS)
    names = np.array([f"item-{number}" for number in range(ITEMS)])
    log = {
        "day": rng.integers(DAYS, size=ROWS),
        "user": users,
        "city": pa.array([f"city-{user % 25}" for user in users], mask=users % 10 == 0),
        "history": [rng.choice(names[user % GENRES :: GENRES], rng.integers(1, 12)).tolist() for user in users],
        "item": names[items],
        "click": (rng.random(ROWS) < np.where(users % GENRES == items % GENRES, 0.7, 0.02)).astype(np.float32),
    }
    pq.write_to_dataset(pa.table(log), folder, partition_cols=["day"])


def datasets(folder: Path) -> tuple[xl.Dataset, xl.Dataset, int]:
    """The training and test batches, and the number of item ids."""
    log = xl.open(folder, columns=["city", "history", "item", "click"])
    train, test = log.random_split([0.8, 0.2], by="user")  # A user stays on their side as days are added.
    counts = train.value_counts("item")
    items = xl.Vocabulary(counts)
    recent = xl.Pad(HISTORY, truncate=True, keep="last")

    def batches(rows: xl.Dataset) -> xl.Dataset:
        return rows.decode(item=items, history=[items, recent], city=xl.Hash(CITY_BUCKETS)).batch(BATCH)

    return batches(train.shuffle(seed=0)), batches(test), len(counts) + 1


def keras_loss(train: xl.Dataset, test: xl.Dataset, item_ids: int) -> float:
    import keras

    import xloader.keras

    keras.utils.set_random_seed(0)
    shapes = {"city": (), "history": (HISTORY,), "item": ()}
    inputs = {name: keras.Input(shape, dtype="int64", name=name) for name, shape in shapes.items()}
    history = keras.layers.Embedding(item_ids, WIDTH, mask_zero=True)(inputs["history"])
    city = keras.layers.Embedding(CITY_BUCKETS, WIDTH)(inputs["city"])
    user = keras.layers.GlobalAveragePooling1D()(history) + city
    item = keras.layers.Embedding(item_ids, WIDTH)(inputs["item"])
    model = keras.Model(inputs, keras.ops.sum(user * item, axis=1))
    model.compile(keras.optimizers.Adam(RATE), keras.losses.BinaryCrossentropy(from_logits=True))
    xloader.keras.fit(model, train.to_tf(label="click"), epochs=EPOCHS, verbose=0)
    return xloader.keras.evaluate(model, test.to_tf(label="click"), verbose=0)["loss"]


def torch_loss(train: xl.Dataset, test: xl.Dataset, item_ids: int) -> float:
    import torch
    from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

    torch.manual_seed(0)
    history = torch.nn.EmbeddingBag(item_ids, WIDTH, padding_idx=0)
    city, item = torch.nn.Embedding(CITY_BUCKETS, WIDTH), torch.nn.Embedding(item_ids, WIDTH)
    weights = [torch.nn.init.uniform_(table.weight, -0.05, 0.05) for table in (history, city, item)]

    def logits(batch: dict[str, torch.Tensor]) -> torch.Tensor:
        return torch.sum((history(batch["history"]) + city(batch["city"])) * item(batch["item"]), dim=1)

    optimizer, loader = torch.optim.Adam(weights, RATE), train.to_torch(label="click")
    for _ in range(EPOCHS):
        for features, clicks in loader:
            optimizer.zero_grad()
            cross_entropy(logits(features), clicks).backward()
            optimizer.step()
    with torch.no_grad():
        losses = [cross_entropy(logits(batch), batch["click"], reduction="none") for batch in test.to_torch()]
    return float(torch.cat(losses).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("framework", choices=["keras", "torch"])
    train_and_test = keras_loss if parser.parse_args().framework == "keras" else torch_loss
    with tempfile.TemporaryDirectory() as folder:
        write_log(Path(folder))
        train, test, item_ids = datasets(Path(folder))
        loss = train_and_test(train, test, item_ids)
        shares = np.array([*test.value_counts("click").values()]) / test.num_rows
        print(f"Log loss on new users: {loss:.3f}, against {-shares @ np.log(shares):.3f} for the mean click rate")


if __name__ == "__main__":
    main()
