import pyarrow.compute as pc
from support.commands import HOSTILE_NAMES, numbered, write_table

import xloader as xl


def test_a_dataset_shows_itself_without_reading(tmp_path):
    path = write_table(tmp_path / "a.parquet", {name: [[1], [2]] for name in HOSTILE_NAMES} | {"id": [1, 2]})
    dataset = xl.open(path).filter(pc.field("id") > 1).shuffle(3).batch(8).decode({"[bold]": xl.Pad(4)})
    path.unlink()
    text, page = repr(dataset), dataset._repr_html_()
    assert "2 rows before the filter in 1 parquet file" in text
    assert ".shuffle(seed=3).batch(8)" in text
    assert "int64[?] -> Pad(" in text
    assert "\x1b" not in text + page
    assert "<script>" not in page
    assert "&lt;script&gt;alert(1)" in page
    assert "75%: 2 rows" in repr(xl.mix([xl.open(write_table(path, numbered(2)))] * 2, weights=[3, 1]))
