"""Whole epochs through `xl.open`, against the same files on local disk."""

import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.proxy import FAULTS, at_random
from support.tfrecords import write_examples

import xloader as xl

FILES, ROWS = 10, 300


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root, chance = tmp_path_factory.mktemp("formats"), np.random.default_rng(0)
    for kind in ("parquet", "tfrecord"):
        (root / kind).mkdir()
    for number in range(FILES):
        blobs = [chance.bytes(8000 if number == 0 else 200) for _ in range(ROWS)]
        table = pa.table({"id": np.arange(ROWS) + number * ROWS, "blob": blobs})
        pq.write_table(table, root / f"parquet/part-{number}.parquet", row_group_size=100)
        write_examples(root / f"tfrecord/part-{number}.tfrecord", table)
    packed = root / "tfrecord/part-1.tfrecord"
    packed.write_bytes(gzip.compress(packed.read_bytes()))
    return root


@pytest.fixture(params=["parquet", "tfrecord"])
def folder(request, folders):
    return folders / request.param


def epochs(dataset, count=1):
    return list(dataset.shuffle(seed=1, memory="1MiB").batch(64).repeat(count).to_arrow())


def test_with_one_request_in_twenty_spoiled_every_batch_is_the_same(site, folder, monkeypatch):
    monkeypatch.setenv("XLOADER_TIMEOUT_SECONDS", "1")
    site.put_folder(folder)
    site.proxy.spoil = at_random(0.05)
    expected = epochs(xl.open(folder))
    assert sorted(row for batch in expected for row in batch["id"].to_pylist()) == list(range(FILES * ROWS))
    while not set(FAULTS) <= {request.fault for request in site.proxy.requests}:
        assert epochs(xl.open(site.url())) == expected


def test_a_server_that_goes_away_stops_the_run_whatever_max_errors_allows(site, folder, monkeypatch):
    site.put_folder(folder)
    dataset = xl.open(site.url(), max_errors=1000)
    assert dataset.num_rows == FILES * ROWS
    monkeypatch.setenv("XLOADER_RETRY_SECONDS", "0.2")
    site.proxy.stop()
    with pytest.raises(xl.StorageError, match=f"{site.shown}/part-"):
        epochs(dataset)


def test_a_second_epoch_with_a_cache_fetches_nothing(site, folder, tmp_path):
    site.put_folder(folder)
    dataset = xl.open(site.url()).cache(tmp_path, limit="1GiB")
    epochs(dataset)
    site.proxy.requests.clear()
    assert epochs(dataset, 2) == epochs(xl.open(folder), 2)
    assert site.proxy.requests == []


def test_a_cache_is_not_taken_for_a_local_folder_when_it_is_a_url(folder):
    with pytest.raises(xl.UsageError, match="not a URL"):
        xl.open(folder).cache("s3://bucket/cache")


def test_five_of_two_hundred_columns_fetch_under_a_tenth(site, tmp_path):
    chance = np.random.default_rng(0)
    table = pa.table({f"f{number}": chance.normal(size=4000) for number in range(200)})
    pq.write_table(table, tmp_path / "wide.parquet")
    site.put_folder(tmp_path)
    columns = table.column_names[::40]
    batches = xl.open(site.url(), columns=columns).batch(1000).to_arrow()
    assert pa.Table.from_batches(batches).to_pydict() == table.select(columns).to_pydict()
    assert 0 < site.proxy.bytes_sent < (tmp_path / "wide.parquet").stat().st_size / 10
