"""The chunks of tiny files are read together, and joined."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import xloader as xl
from xloader.engine.read import spec, windows

NARROW = ["id", "a", "b", "c", "d"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Seventy files of five rows, and two large ones among them. The pages of file 30 are damaged."""
    folder, first = tmp_path_factory.mktemp("tiny"), 0
    for number in range(72):
        ids = range(first, first := first + (5000 if number in (20, 21) else 5))
        columns = {name: [row if row % 3 or name == "id" else None for row in ids] for name in NARROW}
        pq.write_table(pa.table(columns | {"text": list(map(str, ids))}), folder / f"{number}.parquet")
    data = (folder / "30.parquet").read_bytes()
    (folder / "30.parquet").write_bytes(data[:4] + b"\xff" * 20 + data[24:])
    return folder


@pytest.mark.parametrize("packs", [False, True])
def test_joined_rows_keep_their_values_places_and_losses(folder, packs, monkeypatch):
    monkeypatch.setattr(spec, "_MIN_PACKED_BYTES", 0 if packs else 1 << 40)
    dataset, held, rows_of = xl.open(folder, max_errors=1).shuffle(1).batch(999), [], windows.ChunkedRows
    monkeypatch.setattr(windows, "ChunkedRows", lambda capsules: held.append(len(capsules)) or rows_of(capsules))
    joined = pa.Table.from_batches(list(dataset.to_arrow()))
    assert held[-1] <= 15

    monkeypatch.setattr(spec, "_MAX_UNITS_IN_A_READ", 1)
    assert joined.equals(pa.Table.from_batches(list(dataset.to_arrow())))
    assert max(held) == 71
    rows = [row for row in joined.to_pylist() if row["_valid"]]
    assert sorted(row["id"] for row in rows) == [*range(10_140), *range(10_145, 10_350)]
    assert all((row["text"], row["d"]) == (str(row["id"]), row["id"] if row["id"] % 3 else None) for row in rows)
