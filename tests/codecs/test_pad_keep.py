import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.decoding import decode

import xloader as xl
from xloader.engine.stages import fused
from xloader.errors import UsageError

ROWS = [list(range(1, row + 1)) for row in range(7)]


def last(row, side, blank):
    blanks = [blank] * (3 - len(row))
    return blanks + row[-3:] if side == "left" else row[-3:] + blanks


@pytest.mark.parametrize("side", ["right", "left"])
def test_the_last_items_stay(tmp_path, monkeypatch, side):
    codec = xl.Pad(3, side=side, truncate=True, keep="last", lengths="n")
    for item, blank in ((int, 0), (str, ""), (lambda number: [number, -number], [0, 0])):
        rows = [list(map(item, row)) for row in ROWS]
        assert decode(codec, [*rows, None])["x"].tolist() == [last(row, side, blank) for row in [*rows, []]]

    made, gather = [], fused.native.gather_padded
    monkeypatch.setattr(fused.native, "gather_padded", lambda *given: made.append(gather(*given)) or made[-1])
    pq.write_table(pa.table({"x": pa.array(ROWS, pa.list_(pa.int16()))}), tmp_path / "a.parquet")
    (batch,) = xl.open(tmp_path).decode(x=codec).batch(7)
    assert made and None not in made
    assert batch["x"].tolist() == [last(row, side, 0) for row in ROWS]
    assert batch["n"].tolist() == [0, 1, 2, 3, 3, 3, 3]


def test_it_needs_truncation():
    with pytest.raises(UsageError, match="truncate=True"):
        xl.Pad(3, keep="last")
