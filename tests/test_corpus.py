"""Other projects' real files against their reference readers, and the generated sets against their formulas."""

import csv
import datetime
import io
from pathlib import Path

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from support.footers import assert_footer_matches_arrow
from support.plain import columns_of, plain

import xloader as xl
from xloader.layouts.metadata.unischema import read_unischema

MANIFEST = Path(__file__).resolve().parents[2] / "shared" / "corpus" / "MANIFEST.tsv"
ENTRIES = list(csv.DictReader(MANIFEST.read_text("utf-8").splitlines(), delimiter="\t")) if MANIFEST.exists() else []
FACADES = ["to_torch", "to_tf"]


def each(*formats):
    chosen = [entry for entry in ENTRIES if entry["format"] in formats]
    return pytest.mark.parametrize("entry", chosen, ids=[entry["path"][:60] for entry in chosen])


def open_entry(corpus, entry, **options):
    is_example = not entry["payload kind"].startswith("not Example")
    return xl.open(corpus / "public" / entry["path"], format=None if is_example else "records", **options)


def read_whole(dataset):
    return pa.Table.from_batches(list(dataset.batch(1000).to_arrow()), dataset.schema)


def same_values(ours, reference):
    if pa.types.is_floating(reference.type):  # NaN equals nothing, so floats go by their bits.
        bits = pa.type_for_alias(f"int{reference.type.bit_width}")
        return ours.type == reference.type and ours.combine_chunks().view(bits) == reference.combine_chunks().view(bits)
    if pa.types.is_dictionary(reference.type):  # The same values may have other codes.
        return (ours.type, ours.to_pylist()) == (reference.type, reference.to_pylist())
    return ours.equals(reference)


@each("parquet")
def test_a_table_has_pyarrows_values(corpus, entry):
    reference = pq.ParquetFile(corpus / "public" / entry["path"], coerce_int96_timestamp_unit="us").read()
    ours = read_whole(open_entry(corpus, entry, columns=reference.column_names))
    assert ours.num_rows == int(entry["rows"])
    for name in reference.column_names:
        if name == "interceptVector":
            assert ours[name].to_pylist() == [vector["values"] for vector in reference[name].to_pylist()]
        else:
            assert same_values(ours[name], reference[name]), name


@each("parquet")
def test_a_footer_has_pyarrows_entries(corpus, entry):
    assert_footer_matches_arrow(corpus / "public" / entry["path"])


def values_of(feature):
    kind = feature.WhichOneof("kind")
    return kind and list(getattr(feature, kind).value)


def parse(record, kind):
    if kind == "Example":
        features, lists = tf.train.Example.FromString(record).features.feature, {}
    else:
        message = tf.train.SequenceExample.FromString(record)
        features, lists = message.context.feature, message.feature_lists.feature_list
    steps = {name: [values_of(step) for step in stored.feature] for name, stored in lists.items()}
    return {name: values_of(feature) for name, feature in features.items()} | steps


def as_lists(value, depth):
    """Where no record has more than one value, xloader gives a scalar, and null for none."""
    if depth == 2:
        return value and [as_lists(step, 1) for step in value]
    return (value if isinstance(value, list) else None if value is None else [value]) or None


@each("tfrecord")
def test_records_have_tensorflows_values(corpus, entry):
    compression = {"none": "", "gzip": "GZIP", "zlib": "ZLIB"}[entry["compression"]]
    stored = tf.data.TFRecordDataset(str(corpus / "public" / entry["path"]), compression)
    records = [record for batch in stored.batch(1000).as_numpy_iterator() for record in batch]
    dataset = open_entry(corpus, entry)
    assert dataset.num_rows == len(records) == int(entry["rows"])
    if not records:
        return
    ours = read_whole(dataset).to_pydict()
    if entry["payload kind"].startswith("not Example"):
        assert ours == {"record": records}
        return
    reference = [parse(record, entry["payload kind"]) for record in records]
    assert set(ours) == {name for row in reference for name in row}
    sequences = set(tf.train.SequenceExample.FromString(records[0]).feature_lists.feature_list)
    for name, values in ours.items():
        depth = 2 if name in sequences else 1
        expected = [as_lists(row.get(name), depth) for row in reference]
        assert repr([as_lists(value, depth) for value in values]) == repr(expected), name  # As text, for NaN.


def count_rows(batch):
    column = next(iter(batch.values()))
    return (
        count_rows(column) if isinstance(column, dict) else len(column) if isinstance(column, list) else column.shape[0]
    )


@pytest.mark.parametrize("facade", FACADES)
@each("parquet", "tfrecord")
def test_a_file_passes_through_a_framework(corpus, entry, facade):
    batches = getattr(open_entry(corpus, entry).fill_nulls().batch(1000), facade)()
    assert sum(map(count_rows, batches)) == int(entry["rows"])


@pytest.mark.parametrize("version", ["0.4.0", "0.7.0", "0.7.6"])
def test_a_petastorm_store_of_any_age(corpus, version):
    folder = corpus / "public" / "petastorm" / version
    reference = pq.read_table(folder).to_pydict()
    dataset = xl.open(folder).fill_nulls().batch(30)
    ours = columns_of(dataset.to_numpy())
    assert set(ours) == set(reference)
    for field in read_unischema(
        pq.read_metadata(folder / "_common_metadata").metadata[b"dataset-toolkit.unischema.v1"]
    ):
        for value, cell in zip(ours[field.name], reference[field.name], strict=True):
            if cell is None:
                assert not np.any(value)
            elif field.codec == "CompressedImageCodec":
                assert value == np.asarray(PIL.Image.open(io.BytesIO(cell))).tolist()
            elif field.codec == "NdarrayCodec":
                assert value == np.load(io.BytesIO(cell)).tolist()
            else:
                assert value == (float(cell) if field.name == "decimal" else cell)
    assert next(iter(dataset))["python_primitive_uint8"].dtype == np.uint8
    assert [sum(map(count_rows, getattr(dataset, facade)())) for facade in FACADES] == [100, 100]


def microseconds(*day, hours=0):
    return (datetime.datetime(*day) - datetime.datetime(1970, 1, 1, hours)) // datetime.timedelta(microseconds=1)


def petastorm_row(i):
    return {
        "part": f"p{i % 2}",
        "level": 200 + i,
        "photo": (np.arange(16 * 24 * 3).reshape(16, 24, 3) + i) % 256,
        "depth": np.arange(16 * 24).reshape(16, 24) * 100 + i,
        "pose": np.arange(16).reshape(4, 4) + i,
        "points": np.arange(i % 5 * 3).reshape(-1, 3) + i,
    }


def spark_row(i):
    return {
        "features": [i, 0, 0, 1],
        "price": i + 0.25,
        "valid_to": microseconds(2024, 1, 1 + i) if i else microseconds(9999, 12, 31),
        "big_id": 0 if i == 3 else 2**53 + 1 + i,
        "year": 2023 + i % 2,
        "city": ["Lyon", "A/B c", ""][i % 3],
    }


def huggingface_row(i):
    return {
        "image": np.broadcast_to([10 * i, 20, 30], (8, 12, 3)),
        "label": i % 2 if i < 8 else -1,
        "grid": np.full((2, 3), i),
        "tokens": list(range(i % 4)),
        "text": f"café {i}",
    }


def pandas_row(i):
    return {
        "colour": ["red", "blue", "red", "green", "blue", "red"][i],
        "at": microseconds(2024, 3, 30, hours=1 if i < 2 else 2) + i * 86_400 * 10**6,
    }


def tfds_row(i):
    return {
        "image": np.full((8 + i, 12, 3), 10 * i),
        "image/filename": f"{i}.png",
        "label": i % 2,
        "pose": np.arange(6).reshape(2, 3) + i,
        "flag": i % 3 == 0,
        "objects/bbox": [[0, 0.25, 0.5, 1]] * (i % 3),
        "objects/area": [i + k for k in range(i % 3)],
    }


@pytest.mark.parametrize("facade", FACADES)
@pytest.mark.parametrize(
    ("folder", "split", "ids", "row"),
    [
        ("petastorm-0.13.1", None, range(20), petastorm_row),
        ("spark-3.5", None, range(12), spark_row),
        ("huggingface", "train", range(8), huggingface_row),
        ("huggingface", "test", range(8, 12), huggingface_row),
        ("pandas", None, range(6), pandas_row),
        ("tfds/shapes/1.0.0", "train", range(8), tfds_row),
        ("tfds/shapes/1.0.0", "test", range(8, 12), tfds_row),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_generated_set_has_its_writers_values(corpus, facade, folder, split, ids, row):
    dataset = xl.open(corpus / "generated" / folder, split=split).shuffle(seed=0).fill_nulls()
    if "image" in row(0):
        dataset = dataset.decode(image=xl.Image())
    read = columns_of(getattr(dataset.batch(1 if row is tfds_row else 5), facade)())
    numbers = read.pop("id")
    assert sorted(numbers) == list(ids)
    if row is pandas_row:
        stored = pq.read_table(corpus / "generated" / folder).take(numbers)
        assert (read.pop("count"), read.pop("ok")) == (
            stored["count"].fill_null(0).to_pylist(),
            stored["ok"].to_pylist(),
        )
    assert read == {name: [plain(row(i)[name], facade == "to_tf") for i in numbers] for name in row(0)}


@pytest.mark.parametrize("folder", ["generated/huggingface", "generated/tfds/shapes/1.0.0", "public/tfx/penguin/data"])
def test_several_splits_are_never_read_together_by_default(corpus, folder):
    with pytest.raises(xl.Error, match=r"several splits: '(test|eval)', 'train'"):
        xl.open(corpus / folder)


def test_a_declared_codec_keeps_nulls_in_arrow_and_can_be_padded(corpus):
    old = xl.open(corpus / "public/petastorm/0.7.6", columns=["matrix_nullable", "string_array_nullable"]).batch(1000)
    (decoded,), (stored,) = old.to_arrow(), old.decode(matrix_nullable=None, string_array_nullable=None).to_arrow()
    assert stored["matrix_nullable"].null_count > 0
    assert [column.is_null() for column in decoded.columns] == [column.is_null() for column in stored.columns]
    store = xl.open(corpus / "generated/petastorm-0.13.1", columns=["id", "points"])
    (batch,) = store.decode(points=xl.Pad(4, value=-1)).batch(20)
    for row, points in zip(batch["id"], batch["points"], strict=True):
        count = 3 * (row % 5)
        assert points.ravel().tolist() == [*range(row, row + count), *[-1] * (12 - count)]
