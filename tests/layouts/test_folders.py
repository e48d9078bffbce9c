"""What the names of folders and files say: partitions and splits."""

import datetime
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from support.sources import column_of, layout_of, table_of, write
from support.tfrecords import write_examples

import xloader as xl
from xloader.errors import SchemaError, UsageError


def numbered(folder, *names, metadata=None):
    for number, name in enumerate(names):
        write(folder / name, {"id": [number]}, metadata)
    return folder


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["01", "-2", "__HIVE_DEFAULT_PARTITION__"], [1, -2, None]),
        ([str(2**53 + 1)], [2**53 + 1]),
        ([str(2**70), "1"], [str(2**70), "1"]),
        (["1", "2.5", "1.0E10"], [1.0, 2.5, 1e10]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["1.10", "1.2"], ["1.10", "1.2"]),
        (["01.5"], ["01.5"]),
        (["0.12345678901234567891"], ["0.12345678901234567891"]),
        (["0.1", "1.0", "-2.5e-07"], [0.1, 1.0, -2.5e-7]),
        (["1", "NULL"], [1, None]),
        (["2024-02-29", "NULL"], [datetime.date(2024, 2, 29), None]),
        (["SMITH", "NULL"], ["SMITH", "NULL"]),
        (["true", "false"], [True, False]),
        (["2024-02-29"], [datetime.date(2024, 2, 29)]),
        (["2023-02-29"], ["2023-02-29"]),
        (["2024-01-01 10%3A30%3A00"], [datetime.datetime(2024, 1, 1, 10, 30)]),
        (["a%2Fb+c", "caf%C3%A9", "x=y", "7", ""], ["a/b+c", "café", "x=y", "7", ""]),
    ],
    ids=str,
)
def test_partition_values_are_typed(tmp_path, texts, values):
    rows = table_of(numbered(tmp_path, *(f"key={text}/a.parquet" for text in texts))).sort_by("id")
    assert [(type(value), value) for value in rows["key"].to_pylist()] == [(type(value), value) for value in values]


def test_only_folders_below_what_was_named_are_partitions(tmp_path):
    table = numbered(tmp_path / "run=1", "year=1/day=2/a.parquet", "year=2/day=3/a.parquet", "year=2/b.parquet")
    assert table_of(table).to_pydict() == {"id": [0, 2, 1], "year": [1, 2, 2], "day": [2, None, 3]}
    assert column_of(table, "year") == [1, 2, 2]
    assert layout_of(table / "year=1").partitions == ("day",)
    assert layout_of([table / "year=1", table / "year=2"]).partitions == ("year", "day")
    assert layout_of(table / "year=2" / "b.parquet").partitions == ()


def test_a_partition_takes_its_type_from_schema_or_from_the_files(tmp_path):
    numbered(tmp_path, "zip=00123/id=9/a.parquet")
    assert table_of(tmp_path, schema=pa.schema({"zip": pa.string()})).to_pydict() == {"id": [0], "zip": ["00123"]}
    with pytest.raises(SchemaError, match=r"'zip'=\.\.\. cannot be read as date32"):
        layout_of(tmp_path, schema=pa.schema({"zip": pa.date32()}))


@pytest.mark.parametrize(
    "stored",
    [pa.array([1], pa.int8()), pa.array(["1"]), pa.array(["1"]).dictionary_encode()],
    ids=lambda array: str(array.type),
)
def test_a_file_without_its_partitions_column_takes_the_folders_value(tmp_path, stored):
    write(tmp_path / "key=1/a.parquet", {"id": [0], "key": stored})
    write(tmp_path / "key=2/a.parquet", {"id": [1, 2]})
    write(tmp_path / "key=NULL/a.parquet", {"id": [3], "key": pa.nulls(1, stored.type)})  # As DuckDB writes it.
    write(tmp_path / "key=__HIVE_DEFAULT_PARTITION__/a.parquet", {"id": [4]})
    one = stored[0].as_py()
    two, table = type(one)(2), table_of(tmp_path).sort_by("id")
    assert (table["key"].type, table["key"].to_pylist()) == (stored.type, [one, two, two, None, None])
    assert xl.open(tmp_path).filter(pc.field("key") == two).num_rows == 2
    assert xl.open(tmp_path).filter(pc.field("key").is_null()).num_rows == 2


def test_an_example_without_its_partitions_feature_takes_the_folders_value(tmp_path):
    (tmp_path / "key=2").mkdir()
    write_examples(tmp_path / "key=2/a.tfrecord", [{"id": [0], "key": [7]}, {"id": [1]}])
    assert column_of(tmp_path, "key") == [7, 2]


def test_a_stored_partition_still_rules_out_files(tmp_path):
    write(tmp_path / "key=1/a.parquet", {"id": [0], "key": [1]})
    write(tmp_path / "key=2/a.parquet", {"id": [1]})
    reader = layout_of(tmp_path).reader
    assert [reader.may_match(pc.field("key") == key).tolist() for key in (1, 2)] == [[True, False], [False, True]]
    write(tmp_path / "key=x/a.parquet", {"id": [2]})
    with pytest.raises(SchemaError, match=r"key=x/a\.parquet lacks the column 'key'.*int64.*schema="):
        table_of(tmp_path)
    assert column_of(tmp_path, "key", schema=pa.schema({"key": pa.string()})) == ["1", "2", "x"]


@pytest.mark.parametrize(
    "names",
    [
        ("data/train-00000-of-00001.parquet", "data/test-00000-of-00001-0a1b2c.parquet"),
        ("train/a.parquet", "test/a.parquet"),
        ("Split-train/test_1.parquet", "Split-test/a.parquet"),
        ("my_train.parquet", "test2.parquet"),
        ("trainset.parquet", "testset.parquet"),
        ("TrainData/a.parquet", "TestDataset/a.parquet"),
        ("testdata/train.parquet", "testdata/test.parquet"),
        ("training_data/train.parquet", "training_data/test.parquet"),
        ("train_test_split/train/a.parquet", "train_test_split/test/a.parquet"),
        ("dev_set_train.parquet", "dev_set_test.parquet"),
        ("split=train/a.parquet", "split=test/a.parquet"),
        ("set=train/a.parquet", "set=test/a.parquet"),
        ("year=1/subset=train/a.parquet", "year=1/subset=test/a.parquet"),
        ("env=dev/train.parquet", "env=dev/test.parquet"),
        ("is_train=true/a.parquet", "is_train=false/a.parquet"),
        ("isTest=0/a.parquet", "isTest=1/a.parquet"),
        ("istest=no/a.parquet", "istest=yes/a.parquet"),
        ("in_test_set=false/a.parquet", "in_test_set=true/a.parquet"),
        ("digitsTrain.parquet", "digitsTest.parquet"),
        ("MNISTTrain/a.parquet", "MNISTTest/a.parquet"),
        ("xtrain.parquet", "xtest.parquet"),
        ("train/train-00000-of-00001.parquet", "test/train-00000-of-00001.parquet"),
    ],
    ids=str,
)
def test_a_folder_of_several_splits_needs_one_chosen(tmp_path, names):
    numbered(tmp_path, *names)
    with pytest.raises(UsageError, match=r"several splits: '(test', 'train|train', 'test)'.*split='train'"):
        layout_of(tmp_path)
    assert (column_of(tmp_path, "id", split="train"), column_of(tmp_path, "id", split="test")) == ([0], [1])
    assert column_of(tmp_path, "id", split="train+test") == column_of(tmp_path, "id", split=["train", "test"]) == [0, 1]
    assert sorted(column_of(tmp_path, "id", split="all")) == [0, 1]
    assert sorted(layout_of(tmp_path, split="test").splits) == ["test", "train"]
    assert column_of([tmp_path / name for name in names], "id") == [0, 1]


@pytest.mark.parametrize(
    "names",
    [
        ("latest.parquet", "trains.parquet"),
        ("testsetup.parquet", "validated.parquet"),
        ("a-00000-of-00001.parquet", "b-00000-of-00001.parquet"),
    ],
    ids=str,
)
def test_names_that_are_no_splits(tmp_path, names):
    folder = numbered(tmp_path / "test", *names)
    assert column_of(folder, "id") == column_of(folder, "id", split="train") == [0, 1]


def test_shards_named_trainset_answer_to_train(tmp_path):
    numbered(tmp_path, "trainset-00000-of-00001.parquet", "testset-00000-of-00001.parquet")
    assert (column_of(tmp_path, "id", split="train"), column_of(tmp_path, "id", split="testset")) == ([0], [1])


def test_hugging_face_splits_may_have_any_name(tmp_path):
    numbered(tmp_path, "a-00000-of-00001.parquet", "b-00000-of-00001.parquet", metadata={"huggingface": "{}"})
    with pytest.raises(UsageError, match="several splits: 'a', 'b'"):
        layout_of(tmp_path)
    assert column_of(tmp_path, "id", split="b") == [1]


def test_another_split_may_be_damaged_or_differ(tmp_path):
    numbered(tmp_path, "train-00000-of-00001.parquet")
    (tmp_path / "test-00000-of-00009.parquet").touch()
    assert column_of(tmp_path, "id", split="train") == [0]


def test_the_error_offers_the_training_split_by_any_of_its_names(tmp_path):
    with pytest.raises(UsageError, match="as in split='training'"):
        layout_of(numbered(tmp_path, "holdout/a.parquet", "training/a.parquet"))


def test_a_split_that_is_not_there(tmp_path):
    numbered(tmp_path, "train.parquet", "val.parquet")
    assert column_of(tmp_path, "id", split="validation") == column_of(tmp_path, "id", split="valset") == [1]
    for split, hint in (("trian", "Did you mean 'train'"), ("train[:80%]", r"\.slice"), ("test", "'train', 'val'")):
        with pytest.raises(UsageError, match=f"has no split .*{hint}"):
            layout_of(tmp_path, split=split)
    with pytest.raises(UsageError, match="split takes a name"):
        layout_of(tmp_path, split=0)


@pytest.mark.parametrize(
    "splits",
    [
        {"train": ["train"], "validate": ["validate"], "holdout": ["hold-out"]},
        {"trn": ["trn_0", "trn_1"], "tst": ["tst_0"]},
        {"trainval": ["trainval"], "test": ["test"]},
        {"train": ["train"], "train_val": ["train_val"]},
        {"train": ["train_0", "train_1"], "train_holdout": ["train_holdout"]},
        {"train": ["train"], "test_matched": ["test_matched"], "test_mismatched": ["test_mismatched"]},
        {"test": ["test_0", "test_1"], "test_hard": ["test_hard_0", "test_hard_1"]},
        {"train_sft": ["train_sft"], "train_gen": ["train_gen"], "test": ["test_sft"]},
        {"train.clean.100": ["train.clean.100/0"], "train.clean.360": ["train.clean.360/0"]},
        {"Train": ["mode=Train/0"], "oot": ["mode=oot/0"]},
        {"val": ["set=val/0"], "test": ["set=test/0"]},
        {"tr": ["data_split=tr/0"], "te": ["data_split=te/0"]},
        {"fit": ["phase=fit/0"], "test": ["phase=test/0"]},
        {"train": ["train/train"], "valid": ["train/valid"], "test": ["test/test"]},
        {"train": ["train/my_train"], "val": ["train/my_val"], "test": ["test/0"]},
        {"train": ["train/0"], "val": ["train/val/0"], "test": ["test/0"]},
        {"train": ["train/train"], "train/test": ["train/test"], "test": ["test/test"]},
        # The parts of one split stay together.
        {"train": ["train/cat/0", "train/test_tube/0", "train/web_dev/0"], "test": ["test/cat/0"]},
        {"train": ["train_1", "train_2", "train_final"], "test": ["test_a", "test_b"]},
        {"train": ["train_aachen", "train_ulm"], "val": ["val_frankfurt", "val_lindau"]},
        {"train": ["train-Qwxyz-0", "train-k3j9a-0", "train-ny-0"], "test": ["test-Zzyzx-0", "test-ab12c-0"]},
        {"train": ["cats_train", "dogs_train"], "test": ["cats_test", "dogs_test"]},
        {"train": ["train-part1.snappy", "train-part2"], "test": ["test"]},
    ],
    ids=lambda splits: "+".join(splits),
)
def test_each_file_lands_in_its_own_split(tmp_path, splits):
    for names in splits.values():
        for name in names:
            write(tmp_path / f"{name}.parquet", {"name": [name]})
    with pytest.raises(UsageError, match="several splits"):
        layout_of(tmp_path)
    assert {
        split: column_of(tmp_path, "name", split=split) for split in layout_of(tmp_path, split="all").splits
    } == splits


def test_splits_that_share_a_word_are_read_together_on_request(tmp_path):
    numbered(tmp_path, "test_easy.parquet", "test_hard.parquet", "train.parquet")
    with pytest.raises(UsageError, match=r"no split 'test'.*split='test\*'"):
        layout_of(tmp_path, split="test")
    assert column_of(tmp_path, "id", split="test*") == [0, 1]


@pytest.mark.parametrize(
    "names",
    [
        ("train.parquet", "leaderboard.parquet"),
        ("all.parquet", "test.parquet"),
        ("train/a.parquet", "oot/a.parquet"),
        ("training_data/a.parquet", "training_data/test.parquet"),
    ],
    ids=str,
)
def test_a_split_beside_files_of_none_needs_a_choice(tmp_path, names):
    numbered(tmp_path, *names)
    with pytest.raises(UsageError, match=r"of the split '(train|test)', but also .* of none.*split='all'"):
        layout_of(tmp_path)
    assert sorted(column_of(tmp_path, "id", split="all")) == [0, 1]


def test_folders_tell_splits_apart_whose_hugging_face_shards_have_one_name(tmp_path):
    names = (f"{split}/data-00000-of-00001.parquet" for split in ("train", "test"))
    assert column_of(numbered(tmp_path, *names, metadata={"huggingface": "{}"}), "id", split="test") == [1]


def test_a_partition_has_one_type_in_all_splits(tmp_path):
    numbered(tmp_path, "train/zone=7/a.parquet", "test/zone=7b/a.parquet")
    assert column_of(tmp_path, "zone", split="train") == ["7"]


def test_a_partition_above_the_paths_is_there_on_request(tmp_path):
    path = numbered(tmp_path, "year=2024/day=1/a.parquet") / "year=2024/day=1/a.parquet"
    (batch,) = xl.open([path], columns=["day", "id"]).batch(1).to_arrow()
    assert batch.to_pydict() == {"day": [1], "id": [0]}


def test_a_file_outside_a_partition_does_not_give_nan(tmp_path):
    numbered(tmp_path, "rate=0.5/a.parquet", "b.parquet")
    with pytest.raises(SchemaError, match=r"b\.parquet lacks the column 'rate'"):
        list(xl.open(tmp_path).batch(2))


def test_null_among_text_is_null_only_from_a_duckdb_that_wrote_it_so(tmp_path):
    shutil.copytree(Path(__file__).parent / "data" / "duckdb-1.4", tmp_path, dirs_exist_ok=True)
    assert table_of(tmp_path).sort_by("id").to_pydict() == {"id": [1, 2], "city": ["Lyon", None]}
