"""Numbers go from a window straight into NumPy, beside the columns that need Arrow."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import given, settings
from hypothesis import strategies as st

import xloader as xl
from xloader._native.rows import RowFiles

DTYPES = [np.dtype(kind + str(width)) for kind in "iuf" for width in (1, 2, 4, 8) if (kind, width) != ("f", 1)]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    dtypes=st.lists(st.sampled_from(DTYPES), min_size=1, max_size=14),
    rows=st.sampled_from([70, 150_000]),  # The larger are held row by row.
    with_nulls=st.sets(st.integers(0, 13)),
)
def test_numbers_keep_their_values_types_and_order_of_columns(tmp_path_factory, dtypes, rows, with_nulls):
    ids, holes = np.arange(rows), np.arange(rows) == 33  # So only some batches have a null.
    stored = {f"c{at}": ((ids + at) % 100).astype(dtype) for at, dtype in enumerate(dtypes)}
    masks = {name: holes if at in with_nulls else None for at, name in enumerate(stored)}
    columns = {name: pa.array(values, mask=masks[name]) for name, values in stored.items()}
    table = pa.table({"even": ids % 2 == 0, **columns, "id": ids})
    pq.write_table(table, path := tmp_path_factory.mktemp("numbers") / "a.parquet")
    seen = 0
    for batch in xl.open(path).fill_nulls(dict.fromkeys(stored, 101)).shuffle(0).batch(rows // 70):
        assert list(batch) == table.column_names and np.array_equal(batch["even"], batch["id"] % 2 == 0)
        for name, values in stored.items():
            is_filled = (batch["id"] == 33) & (masks[name] is not None)
            assert np.array_equal(batch[name], np.where(is_filled, 101, values[batch["id"]]))
            assert batch[name].dtype.type is values.dtype.type and batch[name].flags.writeable
        seen += len(batch["id"])
    assert seen == rows


def test_the_lengths_of_padded_rows_are_of_numpys_own_int64(tmp_path):
    pq.write_table(pa.table({"ids": [[1, 2], [3]]}), path := tmp_path / "a.parquet")
    (batch,) = xl.open(path).decode(ids=xl.Pad(lengths="length")).batch(2)
    assert batch["length"].tolist() == [2, 1] and batch["length"].dtype.type is np.int64


@settings(max_examples=100, deadline=None, derandomize=True)
@given(ranges=st.lists(st.tuples(st.sampled_from([1, 2, 50, 20_000]), st.integers(0, 3)), min_size=1, max_size=12))
def test_each_row_has_the_file_of_its_range(ranges):
    lengths, files = (np.array(each) for each in zip(*ranges, strict=True))
    order = np.random.default_rng(0).permutation(lengths.sum()).astype(np.uint32)
    assert np.array_equal(RowFiles(lengths, files).of(order), np.repeat(files, lengths)[order])
