"""The codecs' results, from both formats and in every facade."""

import io

import numpy as np
import pytest
from support.decoding import encode, scene

import xloader as xl


@pytest.mark.parametrize("format", ["parquet", "tfrecord"])
def test_every_facade_gives_the_same_arrays(tmp_path, format):
    tf = pytest.importorskip("tensorflow")
    pytest.importorskip("torch")
    numbers = np.random.default_rng(0).normal(size=(8, 2, 3)).astype(np.float32)
    images = np.stack([scene(8, 9, row) for row in range(8)])
    files = [io.BytesIO() for _ in numbers]
    for file, row in zip(files, numbers, strict=True):
        np.save(file, row)
    columns = {
        "image": list(map(encode, images)),
        "history": [list(range(1, row + 1)) for row in range(8)],
        "npy": [file.getvalue() for file in files],
        "tensor": [tf.io.serialize_tensor(row).numpy() for row in numbers],
        "lists": numbers.reshape(8, 6).tolist(),
    }
    rows = xl.write([columns], tmp_path / "rows", format=format).batch(4)
    rows = rows.decode(
        image=xl.Image(stored_size=(8, 9), mean=0.5, std=0.25),
        history=xl.Pad(3, truncate=True, keep="last", side="left"),
        npy=xl.Array("float32", (2, 3), encoding="npy"),
        tensor=xl.Array("float32", (2, 3), encoding="tensor"),
        lists=xl.Array("float32", (2, 3)),
    )
    expected = dict.fromkeys(("npy", "tensor", "lists"), numbers)
    expected |= {"image": (images / 255 - 0.5) * 4, "history": [[0, 0, 0, *row][-3:] for row in columns["history"]]}
    for batches in (rows, rows.to_torch(), rows.to_tf(), (batch.to_pydict() for batch in rows.to_arrow())):
        found = list(batches)
        for name, values in expected.items():
            np.testing.assert_allclose(np.concatenate([np.asarray(one[name]) for one in found]), values, atol=1e-6)
