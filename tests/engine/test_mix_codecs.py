"""A mix in which one source decodes a column into what another has stored."""

import numpy as np
import pytest

import xloader as xl


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    raw = xl.write({"shop": ["b"], "embedding": [[1.0, 2.0]], "items": [[5]]}, folder / "raw")
    done = {"shop": [7], "embedding": np.array([[3, 4]], "float32"), "items": np.array([[6, 6]])}
    codecs = {"shop": xl.Vocabulary(["a", "b"]), "embedding": xl.Array("float32", 2), "items": xl.Pad(2)}
    return raw.decode(**codecs), xl.write(done, folder / "done")


@pytest.mark.parametrize("step", [1, -1])
def test_a_decoded_column_mixes_with_a_stored_one(sources, step):
    mixed = xl.mix(list(sources[::step])).batch(8).take(1)
    (batch,), (table,) = mixed, mixed.to_arrow()
    columns = {name: values.tolist() for name, values in batch.items()}
    assert table.to_pydict() == columns
    rows = zip(columns["shop"], columns["embedding"], columns["items"], strict=True)
    assert {(shop, *embedding, *items) for shop, embedding, items in rows} == {(2, 1, 2, 5, 0), (7, 3, 4, 6, 6)}


def test_a_decoded_column_of_another_type_is_refused(sources):
    mixed = xl.mix([sources[1].decode(embedding=xl.Array("float64", 2)), sources[1]]).batch(8).take(1)
    with pytest.raises(xl.SchemaError, match=r"'embedding' is float64\[2\] in source 0 and float32\[2\]"):
        list(mixed)
    with pytest.raises(xl.SchemaError, match=r"'embedding' is .*double.* in source 0 and .*float"):
        list(mixed.to_arrow())
