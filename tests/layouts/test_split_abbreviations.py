"""Names such as "tr" and "te" are splits where they stand together, unless they are among languages."""

import pytest
from support.sources import column_of, layout_of, write

from xloader.errors import UsageError


def named(folder, *names):
    for name in names:
        write(folder / f"{name}.parquet", {"name": [name]})
    return folder


@pytest.mark.parametrize(
    "splits",
    [
        {"train": ["tr"], "test": ["te"]},
        {"train": ["tr"], "validation": ["va"]},
        {"train": ["tr"], "validation": ["va"], "test": ["te"]},
        {"train": ["trn"], "validation": ["val"], "test": ["tst"]},
        {"train": ["x_trn"], "test": ["x_tst"]},
        {"train": ["tr"], "validation": ["val"], "test": ["te"]},
        {"train": ["train"], "test": ["te"]},
        {"train": ["tr/0", "tr/1"], "validation": ["cv/0"], "test": ["tt/0"]},
        {"train": ["tr/de", "tr/fr"], "test": ["te/de", "te/fr"]},
        {"train": ["de/tr", "fr/tr"], "test": ["de/te", "fr/te"]},
        {"train": ["en_tr", "fr_tr"], "test": ["en_te", "fr_te"]},
        {"train": ["X_tr"], "test": ["X_ts"]},
        {"train": ["digitsTr"], "test": ["digitsTe"]},
        {"train": ["TR"], "test": ["TE"]},
        {"train": ["tr_big"], "test": ["te_small"]},
        {"train": ["tr01", "tr02"], "test": ["te01"]},
        {"train": ["tr-00000-of-00002", "tr-00001-of-00002"], "test": ["te-00000-of-00001"]},
        {"train": ["set=tr/0"], "test": ["set=te/0"]},
        {"train": ["data_split=tr/0"], "test": ["data_split=te/0"]},
    ],
    ids=lambda splits: "+".join(names[0] for names in splits.values()),
)
def test_held_out_rows_stay_apart(tmp_path, splits):
    named(tmp_path, *(name for names in splits.values() for name in names))
    with pytest.raises(UsageError, match=r"several splits.*as in split='tr(n|ain)?'.*split='all'"):
        layout_of(tmp_path)
    assert {split: column_of(tmp_path, "name", split=split) for split in splits} == splits


def test_a_split_answers_to_its_own_abbreviation(tmp_path):
    named(tmp_path, "tr", "te")
    assert column_of(tmp_path, "name", split="tr") == ["tr"]
    assert column_of([tmp_path / "tr.parquet", tmp_path / "te.parquet"], "name") == ["tr", "te"]


@pytest.mark.parametrize(
    "names",
    [
        ("tr", "te", "de", "fr"),
        ("tr", "te", "en"),
        ("tr", "te", "va", "ca", "es"),
        ("tr", "de"),
        ("te", "ta"),
        ("tr_0", "tr_1"),
        ("te", "va"),
        ("tr/0", "te/0", "hi/0"),
        ("wiki.tr", "wiki.te", "wiki.de", "wiki.fr"),
        ("en-tr", "en-te", "en-fr"),
        ("tr-TR", "te-IN", "fr-FR", "de-DE"),
        ("lang=tr/0", "lang=te/0"),
        ("train/tr", "train/te", "train/fr"),
        ("shard_de", "shard_fr", "shard_te", "shard_tr"),
        ("str", "date"),
        ("AAPL", "MSFT", "NVDA", "TR", "TT"),
        ("train/AAPL", "train/MSFT", "train/NVDA", "train/TR", "train/TT"),
        ("cc=US/0", "cc=TR/0", "cc=CV/0"),
        ("sensor=TT101/0", "sensor=TR102/0", "sensor=PH103/0"),
        ("store=CA_1/0", "store=TX_1/0", "store=VA_1/0", "store=TR_1/0"),
        ("train/train_0", "train/part-1", "train/ts_0"),
        ("ts_train", "train_b"),
        ("train/cv1/0", "train/cv2/0", "train/train_extra"),
    ],
    ids="+".join,
)
def test_languages_and_other_names_are_one_table(tmp_path, names):
    named(tmp_path, *names)
    for split in (None, "train"):
        assert sorted(column_of(tmp_path, "name", split=split)) == sorted(names)


@pytest.mark.parametrize("pattern", ["{split}/{language}", "{language}/{split}"])
def test_languages_that_recur_in_each_split_are_no_splits(tmp_path, pattern):
    names = {split: [pattern.format(split=split, language=one) for one in ("te", "tr")] for split in ("train", "test")}
    named(tmp_path, *names["train"], *names["test"])
    assert {split: column_of(tmp_path, "name", split=split) for split in names} == names


@pytest.mark.parametrize(
    ("names", "training"),
    [
        (("tr", "de", "te"), "tr"),
        (("tr", "va", "te", "en"), "tr"),
        (("tr", "te", "my_notes"), "tr"),
        (("tr", "te", "notes"), "tr"),
        (("train/tr", "train/te"), "train/tr"),
        (("train/tr", "train/te", "train/notes", "train/0"), "train/tr"),
        (("train_tr", "train_va", "test"), "train/tr"),
    ],
    ids=str,
)
def test_a_doubt_is_refused_with_both_remedies(tmp_path, names, training):
    named(tmp_path, *names)
    with pytest.raises(UsageError, match=f"as in split='{training}', or pass split='all'"):
        layout_of(tmp_path)
    with pytest.raises(UsageError, match=f"has no split 'train'.*'{training}'"):
        layout_of(tmp_path, split="train")
    assert column_of(tmp_path, "name", split=training) == [names[0]]
    assert sorted(column_of(tmp_path, "name", split="all")) == sorted(names)
