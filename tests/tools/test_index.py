import pytest
from support.commands import numbered, run_json, write_shards, write_table
from support.tfrecords import write_records

import xloader as xl
from xloader import tools


def test_an_index_spares_the_walk(tmp_path, monkeypatch):
    write_shards(tmp_path / "data", "tfrecord")
    assert run_json("index", tmp_path / "data")["indexes"] == [str(tmp_path / ".data.xloader_index")]
    monkeypatch.setenv("XLOADER_CACHE", str(tmp_path / "another machine"))
    monkeypatch.delattr("xloader.formats.tfrecord.index.store.scan_file")
    assert xl.open(tmp_path / "data").num_rows == 120
    assert tools.index(write_table(tmp_path / "a.parquet", numbered(3))).indexes == []


def test_records_that_are_no_examples_are_indexed_and_shown_unparsed(tmp_path):
    (tmp_path / "data").mkdir()
    path = write_records(tmp_path / "data" / "a.tfrecord", [b"\xff no example"] * 3)
    assert tools.index(path).format == tools.inspect(path).format == "records"
    assert tools.head(path, rows=1).rows == [{"record": b"\xff no example"}]
    with pytest.raises(xl.DataError, match='format="records"'):
        tools.index(path, format="tfrecord")
