"""Which rows `slice` and `filter` leave, and what it costs to find out."""

import numpy as np
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.numbered import FORMATS, ids, write_numbered

import xloader as xl

ID = pc.field("id")
BOUND = st.none() | st.integers(-70, 70)


@pytest.fixture(scope="module", params=FORMATS)
def opened(request, tmp_path_factory):
    return xl.open(write_numbered(tmp_path_factory.mktemp("data"), [25, 1, 34], request.param, group=7))


@settings(max_examples=25)
@given(slices=st.lists(st.tuples(BOUND, BOUND), max_size=2), wanted=st.none() | st.sets(st.integers(0, 59), min_size=1))
def test_slices_and_a_filter_leave_what_they_would_of_a_list(opened, slices, wanted):
    dataset, expected = opened, list(range(60))
    for start, stop in slices:
        dataset, expected = dataset.slice(start, stop), expected[start:stop]
    if wanted:
        dataset, expected = dataset.filter(ID.isin(wanted)), [row for row in expected if row in wanted]
    assert dataset.num_rows == len(expected)
    assert ids(dataset.batch(8)) == expected
    assert sorted(ids(dataset.shuffle(0).batch(8))) == expected


def test_a_filter_counts_from_its_own_columns_and_skips_ruled_out_groups(tmp_path):
    noise = np.random.default_rng(0)
    folder = write_numbered(
        tmp_path, [1000], group=100, blob=lambda _: noise.bytes(1000), rare=lambda row: row % 9 or None
    )
    loader = xl.open(folder, columns="blob").filter((ID >= 900) & (pc.field("rare") > 0)).batch(50).to_numpy()
    assert [list(batch) for batch in loader] == [["blob"], ["blob"]]
    assert loader.stats()["rows"] == sum(row % 9 > 0 for row in range(900, 1000))
    assert loader.stats()["bytes_read"] < 120_000


def test_windows_are_sized_for_the_files_with_the_largest_rows(tmp_path):
    noise = np.random.default_rng(0)
    write_numbered(tmp_path / "small", [100_000], blob=lambda _: b"x")
    write_numbered(tmp_path / "large", [200], group=20, first=100_000, blob=lambda _: noise.bytes(100_000))
    both = xl.open([tmp_path / "small", tmp_path / "large"])
    for dataset in (both, both.filter(ID >= 100_000), both.slice(100_000)):
        window = dataset.shuffle(memory="8MiB").batch(8).state_after(0)["sources"][0]["window"]
        assert 2 << 20 < window * 100_000 <= 4 << 20
