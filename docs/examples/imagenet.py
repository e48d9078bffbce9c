"""Trains a small image classifier with ImageNet's usual input: random resized crops, then an exact evaluation.

    python imagenet.py torch
    python imagenet.py tensorflow ~/tensorflow_datasets/imagenet2012/5.1.0 --classes 1000

The folder needs the splits "train" and "validation", with an encoded `image` and a `label` counted from 0, as TFDS and
Hugging Face store them. Without a folder, a few plain pictures are made, whose colour is their class.
"""

import argparse
import io
import tempfile
from pathlib import Path

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq

import xloader as xl

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)


def write_pictures(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for split, rows in (("train", 96), ("validation", 21)):
        labels, images = np.arange(rows) % 3, []
        for label in labels:
            pixels = rng.integers(100, size=(*rng.integers(60, 120, 2), 3), dtype=np.uint8)
            pixels[..., label] += 150
            PIL.Image.fromarray(pixels).save(encoded := io.BytesIO(), "JPEG")
            images.append(encoded.getvalue())
        pq.write_table(pa.table({"image": images, "label": labels}), folder / f"{split}.parquet")


def datasets(folder: str, size: int, batch: int, steps: int) -> tuple[xl.Dataset, xl.Dataset]:
    """The input, which is the same for both frameworks. In a distributed job, add `.shard()` to each."""
    train = (
        xl.open(folder, split="train", columns=["image", "label"])
        .shuffle(seed=0)
        .decode(image=xl.Image(size=(size, size), crop="random", flip=True, mean=MEAN, std=STD))
        .batch(batch, remainder="drop")
        .repeat()
        .take(steps)
    )
    validation = (
        xl.open(folder, split="validation", columns=["image", "label"])
        .decode(image=xl.Image(size=(size, size), crop="center", fraction=0.875, mean=MEAN, std=STD))
        .batch(batch, remainder="pad")
    )
    return train, validation


def train_torch(train: xl.Dataset, validation: xl.Dataset, classes: int) -> float:
    import torch
    from torch import nn

    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 16, 7, 4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    model.append(nn.Linear(16, classes))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    def logits(images: torch.Tensor) -> torch.Tensor:
        return model(images.permute(0, 3, 1, 2))

    for features, labels in train.to_torch(label="label"):
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits(features["image"]), labels).backward()
        optimizer.step()

    right = 0
    with torch.no_grad():
        for features, labels, valid in validation.to_torch(label="label", weight="_valid"):
            right += int((logits(features["image"]).argmax(1) == labels)[valid].sum())
    return right / validation.num_rows


def train_tensorflow(train: xl.Dataset, validation: xl.Dataset, classes: int) -> float:
    import keras

    keras.utils.set_random_seed(0)
    image = keras.Input((None, None, 3), name="image")
    hidden = keras.layers.GlobalAveragePooling2D()(keras.layers.Conv2D(16, 7, 4, activation="relu")(image))
    model = keras.Model({"image": image}, keras.layers.Dense(classes)(hidden))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.01), loss, weighted_metrics=["accuracy"])

    model.fit(train.to_tf(label="label"), shuffle=False, verbose=0)
    return model.evaluate(validation.to_tf(label="label", weight="_valid"), return_dict=True, verbose=0)["accuracy"]


def main() -> None:
    trainers = {"torch": train_torch, "tensorflow": train_tensorflow}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("framework", choices=trainers)
    parser.add_argument("folder", nargs="?")
    for name, default in (("classes", 3), ("size", 224), ("batch", 16), ("steps", 20)):
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        if options.folder is None:
            write_pictures(Path(scratch))
        train, validation = datasets(options.folder or scratch, options.size, options.batch, options.steps)
        accuracy = trainers[options.framework](train, validation, options.classes)
    print(f"After {len(train)} steps: accuracy {accuracy:.1%} on {validation.num_rows} images")


if __name__ == "__main__":
    main()
