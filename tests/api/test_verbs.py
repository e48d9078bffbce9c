import shutil
import subprocess
import sys

import numpy as np
import pyarrow.compute as pc
import pytest
from support.numbered import FORMATS, ids, steps, write_numbered

import xloader as xl
from xloader.utils.arguments import parse_size

ID = pc.field("id")


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    return xl.open(
        write_numbered(tmp_path_factory.mktemp("data"), [30, 30], group=10, tokens=lambda row: [1] * (row % 4))
    )


def test_verbs_in_any_order_that_means_the_same(opened):
    pad = xl.Pad(3)
    usual = opened.filter(ID > 4).shuffle(2).shard(1, 2).batch(4).decode(tokens=pad).repeat(2)
    other = opened.repeat(2).decode(tokens=pad).batch(4).shard(1, 2).shuffle(2).filter(ID > 4)
    assert steps(usual) == steps(other)


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        (lambda ds: ds.shuffle().slice(0, 5), r"Write \.slice\(\.\.\.\) before \.shuffle"),
        (lambda ds: ds.batch(2).slice(0, 5), "slice after batch"),
        (lambda ds: ds.filter(ID > 1).slice(0, 5), "slice after filter"),
        (lambda ds: ds.map(dict).decode(tokens=xl.Pad()), "decode after map"),
        (lambda ds: ds.map(dict).filter(ID > 1), "filter after map"),
        (lambda ds: ds.fill_nulls().filter(ID > 1), "stored values"),
        (lambda ds: ds.batch(2).take(3).repeat(), "repeat after take"),
        (lambda ds: ds.batch(2).map(dict).shuffle(), r"Write \.shuffle\(\.\.\.\) before \.batch"),
        (lambda ds: ds.take(3), r"\.slice\(0, n\)"),
        (lambda ds: ds.batch(2).batch(2), "batch already"),
        (list, r"Add \.batch\(n\)"),
        (lambda ds: ds.batch(0), "at least 1"),
        (lambda ds: ds.batch(2.5), "whole number"),
        (lambda ds: ds.batch(2, remainder="fill"), '"keep", "drop" or "pad"'),
        (lambda ds: ds.shard(2, 2), "rank must be at most 1"),
        (lambda ds: ds.shard(1), "both rank and world_size"),
        (lambda ds: ds.shuffle(memory="lots"), "256MiB"),
        (lambda ds: ds.filter(lambda row: True), "pyarrow.compute expression"),
        (lambda ds: ds.filter(pc.field("idd") > 1), "Did you mean 'id'"),
        (lambda ds: ds.filter(ID == "a"), "types"),
        (lambda ds: ds.filter(ID + 1), "true or false"),
        (lambda ds: ds.decode(tokens=xl.Pad), "takes a codec"),
        (lambda ds: ds.decode(token=xl.Pad()), "Did you mean 'tokens'"),
        (lambda ds: ds.fill_nulls(0), "by column"),
        (lambda ds: xl.open(ds.files, columns=["id", "Tokens"]), "Did you mean 'tokens'"),
        (lambda ds: xl.open(ds.files, columns=["id", "id"]), "twice"),
        (lambda ds: xl.open(ds.files, columns=[]), "at least one"),
        (lambda ds: list(ds.batch(2).map(lambda batch: batch["id"])), "must return a dict"),
        (lambda ds: list(ds.batch(4).map(lambda batch: {"x": [[1], 2]})), "one depth"),
    ],
)
def test_mistakes_are_refused_with_the_remedy(opened, chain, message):
    with pytest.raises(xl.Error, match=message):
        chain(opened)


def test_a_data_loader_straight_around_a_dataset_is_refused_with_the_remedy(opened):
    from torch.utils.data import DataLoader

    for dataset in (opened, opened.batch(4)):
        with pytest.raises((TypeError, xl.UsageError), match=r"\.batch\(n\)"):
            next(iter(DataLoader(dataset, batch_size=4, shuffle=True)))


def test_slices_filters_and_maps_compose(opened):
    dataset = opened.slice(10, 50).slice(5, -5).filter(ID > 17).filter(ID < 40).batch(5)
    doubled = dataset.map(lambda batch: {"id": batch["id"] * 2}).map(lambda batch: {"id": batch["id"][:2] + 1})
    assert ids(dataset) == list(range(18, 40))
    assert steps(doubled) == [[2 * row + 1 for row in step[:2]] for step in steps(dataset)]
    assert (opened.slice(70, 80).num_rows, list(opened.slice(9, 2).batch(3).repeat())) == (0, [])


def test_each_batch_is_padded_to_its_own_longest_row(opened):
    batches = list(opened.decode(tokens=xl.Pad()).batch(2))
    assert [batch["tokens"].shape for batch in batches] == [(2, 1), (2, 3)] * 15
    assert ids(batches) == list(range(60))


def test_a_map_that_changes_the_rows_must_heed_the_mask(opened):
    padded = opened.batch(50, remainder="pad")
    with pytest.raises(xl.UsageError, match="without looking at '_valid'"):
        list(padded.map(lambda batch: {"pairs": batch["id"].reshape(-1, 2)}))
    assert ids(padded.map(lambda batch: {"id": batch["id"][batch["_valid"]]})) == list(range(60))


def test_a_map_that_forgets_the_mask_keeps_it(opened):
    assert ids(opened.batch(50, remainder="pad").map(lambda batch: {"id": batch["id"]})) == list(range(60))


@pytest.mark.parametrize("kind", FORMATS)
def test_the_order_ignores_threads_prefetch_location_and_the_index_cache(tmp_path, kind, monkeypatch):
    folder = write_numbered(tmp_path / "here", [300, 10, 250], kind, 40, text=lambda row: "x" * (row % 50))

    def order(folder, **options):
        return steps(xl.open(folder).shuffle(9, memory="8KiB").batch(7).repeat(2).options(**options))

    expected = order(folder, threads=1, prefetch=0)
    assert order(folder, threads=8) == order(folder, threads=3, prefetch=100) == expected
    monkeypatch.setenv("XLOADER_CACHE", str(tmp_path / "other cache"))
    assert order(shutil.copytree(folder, tmp_path / "there", copy_function=shutil.copy)) == expected


@pytest.mark.parametrize("kind", FORMATS)
def test_files_of_one_label_each_give_mixed_batches(tmp_path, kind):
    folder = write_numbered(tmp_path, [200] * 64, kind, label=lambda row: row // 200)
    batches = xl.open(folder).shuffle(memory=64 * 200 * 16 // 5).batch(256)
    assert np.median([len(set(batch["label"])) for batch in batches]) >= 24


@pytest.mark.parametrize(("text", "size"), [("256MiB", 2**28), ("1.5 gb", 1_500_000_000), ("12", 12), (2e9, 2 * 10**9)])
def test_sizes(text, size):
    assert parse_size(text, "memory") == size


def test_no_framework_is_imported_and_a_missing_one_gives_its_install_line(opened):
    script = f"""
import sys
import xloader as xl
dataset = xl.open({opened.files!r}).batch(8)
assert len(list(dataset)) == 8
assert not {{"torch", "tensorflow", "keras", "PIL"}} & set(sys.modules)
sys.modules.update(torch=None, tensorflow=None)
for facade in (dataset.to_torch, dataset.to_tf):
    try:
        facade()
    except ImportError as error:
        print(isinstance(error, xl.Error), error)
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert [(line[:4], line.partition("Run: ")[2]) for line in printed.splitlines()] == [
        ("True", 'pip install "xloader[torch]"'),
        ("True", 'pip install "xloader[tensorflow]"'),
    ]
