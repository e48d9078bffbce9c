import json
import pickle
import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from support.plain import columns_of, plain
from support.samples import tfds_row
from support.sources import column_of, layout_of, write

import xloader as xl
from xloader.layouts import open_layout
from xloader.storage.context import ReadContext

WRITTEN = Path(__file__).parents[1] / "data" / "tfds"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(WRITTEN, tmp_path / "kinds" / "1.0.0")


def edit_features(folder, change):
    tree = json.loads((folder / "features.json").read_text())
    change(tree["featuresDict"]["features"])
    (folder / "features.json").write_text(json.dumps(tree))


def flat_row(i):
    row = tfds_row(i)
    steps, deep, says, variants = map(row.pop, ("steps", "deep", "says", "variants"))
    return row | {
        "maybe": row["maybe"] if i % 2 else [0, 0],
        "deep/words": [item["words"] for item in deep],
        **{f"steps/{name}": [step[name] for step in steps] for name in ("reward", "a/b")},
        **{f"says/{language}": text for language, text in says.items()},
        "variants/language": ["en"] + ["fr"] * len(variants["fr"]),
        "variants/translation": [variants["en"], *variants["fr"]],
    }


@pytest.mark.parametrize("facade", ["to_numpy", "to_arrow"])
def test_every_kind_of_feature_comes_back_as_it_was_written(facade):
    dataset = pickle.loads(pickle.dumps(xl.open(WRITTEN))).fill_nulls().shuffle(seed=1).batch(2)
    read = columns_of(getattr(dataset, facade)())
    assert sorted(read["id"]) == [0, 1, 2, 3, 4]
    assert read == {name: [plain(flat_row(i)[name]) for i in read["id"]] for name in flat_row(0)}


def test_dtypes_and_class_names():
    batch = next(iter(xl.open(WRITTEN).fill_nulls().batch(5)))
    expected = {"byte": "u1", "huge": "u8", "half": "f2", "maybe": "i4", "raw": "f8", "mask": "u2", "depth": "f4"}
    assert {name: batch[name].dtype for name in expected} == expected
    layout = layout_of(WRITTEN)
    assert (layout.name, layout.splits, layout.class_names) == ("tfds", ("train",), {"steps/a/b": ("left", "höger")})
    assert column_of(WRITTEN, "maybe") == [None, [1, -1], None, [3, -3], None]


def test_files_saved_by_an_editor_read_alike(folder):
    for name in ("features.json", "dataset_info.json", "steps-a.b.labels.txt"):
        (folder / name).write_bytes(b"\xef\xbb\xbf" + (folder / name).read_bytes().replace(b"\n", b"\r\n"))
    assert layout_of(folder).reader.schema == layout_of(WRITTEN).reader.schema
    assert layout_of(folder).class_names == layout_of(WRITTEN).class_names


def test_row_counts_come_without_a_walk(folder):
    shard = next(folder.glob("*tfrecord*"))
    shard.write_bytes(shard.read_bytes()[:-100] + bytes(100))
    assert open_layout(folder, context=ReadContext()).reader.units.rows.tolist() == [5]
    with pytest.raises(xl.DataError, match="record 4"):
        column_of(folder, "id")


def test_the_older_form_of_features(folder):
    def node(name, content, **more):
        return {"type": f"tensorflow_datasets.core.features.module.{name}", "content": content, **more}

    def tensor(shape, dtype):
        return node("Tensor", {"shape": shape, "dtype": dtype})

    as_proto = json.dumps({"shape": {"dimensions": ["2"]}, "dtype": "uint64", "encoding": "none"})
    inner = node("Sequence", {"feature": tensor([2], "int32"), "length": None})
    features = {
        "middle": tensor([2, None, 3], "int16"),
        "huge": node("Tensor", as_proto, proto_cls="tensorflow_datasets.TensorFeature"),
        "nested": node("Sequence", {"feature": inner, "length": None}),
        "says": node("Translation", {"languages": ["en", "fr"]}),
        "photo": node("Image", {"shape": [4, 6, 3], "dtype": "uint8", "encoding_format": "png"}),
    }
    (folder / "features.json").write_text(json.dumps(node("FeaturesDict", features)))
    names = ["middle", "huge", "nested", "says/en", "says/fr", "photo"]
    assert columns_of(xl.open(folder).batch(5)) == {
        name: [plain(flat_row(i)[name]) for i in range(5)] for name in names
    }


def test_a_feature_of_an_unknown_class_is_read_as_stored(folder):
    edit_features(
        folder, lambda features: features.update(byte={"pythonClassName": "mine.Own", "jsonFeature": {"json": "{}"}})
    )
    schema = layout_of(folder).reader.schema
    assert (schema.field("byte").type, schema.field("half").type) == (pa.int64(), pa.float16())


def test_values_that_miss_their_declared_shape(folder):
    edit_features(folder, lambda features: features["middle"]["tensor"]["shape"].update(dimensions=["4", "-1", "3"]))
    with pytest.raises(xl.DataError, match=r"record 1.*'middle'.*6 values.*\(4, None, 3\)"):
        column_of(folder, "middle")
    (batch,) = xl.open(folder, columns=["id", "middle"], max_errors=2).batch(5)
    assert batch["id"][batch["_valid"]].tolist() == [0, 2, 3]


def test_schema_converts_what_is_restored_and_records_stay_whole():
    assert column_of(WRITTEN, "byte", schema=pa.schema({"byte": pa.string()})) == ["250", "251", "252", "253", "254"]
    assert layout_of(WRITTEN, format="records").reader.schema.names == ["record"]


def test_two_versions_are_never_read_together(folder):
    assert xl.open(folder.parent).num_rows == 5
    shutil.copytree(folder, folder.with_name("2.0.0"))
    with pytest.raises(ValueError, match=r"several TFDS .*1\.0\.0 and .*2\.0\.0"):
        xl.open(folder.parent)


@pytest.mark.parametrize(
    "text", ["", "{", "[1]", '{"featuresDict": {"features": {"x": {"tensor": {}}}}}', "[" * 10**5], ids=len
)
def test_damaged_metadata_is_named(folder, text):
    (folder / "features.json").write_text(text)
    with pytest.raises(xl.DataError, match=r"features\.json is not as TFDS writes it"):
        xl.open(folder)


def test_class_names_with_any_line_ends_and_in_another_encoding(folder):
    labels = folder / "steps-a.b.labels.txt"
    labels.write_bytes("café\rbig cat\r\nowl\n".encode())
    assert ("café", "big cat", "owl") in layout_of(folder).class_names.values()
    labels.write_text("café\nowl\n", "utf-16")
    with pytest.warns(xl.LoaderWarning, match="not UTF-8"):
        assert not layout_of(folder).class_names


def test_renamed_shards_are_read_as_stored_only_if_they_are_named(folder):
    renamed = next(folder.glob("*tfrecord*")).rename(folder / "renamed")
    with pytest.raises(xl.DataError, match="lists none of these files, only names such as 'kinds-train"):
        layout_of(folder)
    with pytest.warns(xl.LoaderWarning, match="read as they are stored"):
        assert column_of(renamed, "id") == [0, 1, 2, 3, 4]


def edit_info(folder, split=(), **changes):
    info = json.loads((folder / "dataset_info.json").read_text()) | changes
    info["splits"][0].update(split)
    (folder / "dataset_info.json").write_text(json.dumps(info))


def test_a_template_with_folders(folder):
    expected, template = xl.open(folder).schema, "{SPLIT}/shards/data.{FILEFORMAT}-{SHARD_INDEX}"
    (folder / "train/shards").mkdir(parents=True)
    shard = next(folder.glob("*tfrecord*")).rename(folder / "train/shards/data.tfrecord-00000")
    edit_info(folder, {"filepathTemplate": template})
    for paths in (folder, folder / "train", shard):
        assert xl.open(paths, split="train").schema == expected
    assert layout_of(folder).class_names == {"steps/a/b": ("left", "höger")}
    edit_info(folder, {"shardLengths": ["5", "5"]})
    with pytest.raises(xl.PathError, match=r"data\.tfrecord-00001 is missing, though dataset_info\.json lists it"):
        layout_of(folder)


@pytest.mark.parametrize("main", ["array_record", "parquet"])
def test_records_as_an_alternative_format(folder, main):
    expected, records = xl.open(folder).schema, next(folder.glob("*tfrecord*"))
    other = folder / records.name.replace("tfrecord", main)
    write(other, {"data": [b""]}) if main == "parquet" else other.write_bytes(bytes(64))
    edit_info(folder, fileFormat=main, alternativeFileFormats=["tfrecord"])
    assert xl.open(folder).schema == expected
    records.unlink()
    if main == "array_record":
        with pytest.raises(xl.DataError, match="array_record format, which is not read"):
            layout_of(folder)


def test_a_feature_of_an_unknown_dtype_is_read_as_stored(folder):
    (folder / "features.json").write_text((folder / "features.json").read_text().replace('"int64"', '"int65"'))
    assert column_of(folder, "id") == [0, 1, 2, 3, 4]
