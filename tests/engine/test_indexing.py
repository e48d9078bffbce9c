"""`Dataset.rows`, against NumPy's indexing of a whole epoch."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support.numbered import FORMATS, write_numbered
from support.sequences import damage_group

import xloader as xl

VERBS = [
    lambda rows: rows.decode(tokens=xl.Pad(3)).map(lambda batch: batch | {"twice": batch["id"] * 2}),
    lambda rows: (
        rows.slice(3).filter(pc.field("id") != 9).random_split([0.7, 0.3], by="id")[0].decode(tokens=xl.Pad(3))
    ),
    lambda rows: rows.decode(name=xl.Hash(9), tokens=[xl.Vocabulary([1, 4]), xl.Pad(3)]),
    lambda rows: rows.pack("tokens", 4),
    lambda rows: rows.pack("tokens", 4, whole=True),
    lambda rows: rows.window(3, stride=2).decode(tokens=xl.Pad(3)),
]


@pytest.fixture(scope="module", params=FORMATS)
def dataset(request, tmp_path_factory):
    columns = {"tokens": lambda n: [n] * (n % 3 + 1), "name": str}
    return xl.open(write_numbered(tmp_path_factory.mktemp("rows"), [20, 13], request.param, 6, **columns))


@settings(max_examples=25)
@given(st.sampled_from(VERBS), st.data())
def test_rows_are_those_that_numpy_takes(dataset, verb, data):
    dataset = verb(dataset)
    (whole,), rows = dataset.batch(100), dataset.num_rows
    masks = st.lists(st.booleans(), min_size=rows, max_size=rows)
    indices = data.draw(st.lists(st.integers(-rows, rows - 1), max_size=8) | masks | st.slices(rows))
    batch = dataset.shuffle().shard(1, 2).batch(2, remainder="pad").rows(indices)
    assert list(batch) == list(whole)
    for name, values in whole.items():
        np.testing.assert_array_equal(batch[name], values[indices], strict=True)


@pytest.mark.parametrize("indices", [[33], [-34], [2**63], 3, [[1]], [0.5], [True]])
def test_an_index_that_names_no_row_is_refused(dataset, indices):
    with pytest.raises(IndexError):
        dataset.rows(indices)


def test_only_the_rows_asked_for_are_read_and_keep_their_crops(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(image := io.BytesIO(), "png")
    table = pa.table({"id": range(30), "image": [image.getvalue()] * 30})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=10, write_page_checksum=True)
    codec = xl.Image(size=(4, 4), crop="random")
    (whole,) = xl.open(tmp_path).decode(image=codec).batch(30)
    damage_group(tmp_path / "a.parquet", 1)
    assert np.array_equal(xl.open(tmp_path).decode(image=codec).rows([29, 0])["image"], whole["image"][[29, 0]])
    with pytest.raises(xl.DataError, match="row group 1"):
        xl.open(tmp_path).rows([15])
    batch = xl.open(tmp_path, max_errors=1).rows([15, 2, 25])
    assert batch["id"][batch["_valid"]].tolist() == [2, 25]
    with pytest.raises(TypeError, match=r"\.rows\(indices\)"):
        xl.open(tmp_path)[0]
