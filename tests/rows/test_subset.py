"""`random_split`, and `slice` and `filter` of its parts."""

import datetime
import decimal
import itertools
import math
import pickle
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.numbered import FORMATS, ids, write_numbered, write_table
from support.sequences import all_rows, check_epoch_and_resume, damage_group

import xloader as xl
from xloader.plan import split
from xloader.rows import picking, row_codes, subset
from xloader.rows.value_hash import hash_values

placements = st.tuples(st.integers(1, 4), st.integers(1, 4))


def listed(dataset):
    return ids(dataset.batch(4096))


def real_ids(batch):
    return ids([batch])


def written(folder, group=None, **columns):
    folder.mkdir(exist_ok=True)
    table = pa.table({"id": np.arange(len(next(iter(columns.values()))))} | columns)
    pq.write_table(table, folder / "a.parquet", write_page_checksum=True, row_group_size=group)
    return xl.open(folder, columns="id")


@settings(max_examples=25)
@given(
    st.lists(st.integers(1, 30), min_size=1, max_size=3),
    st.sampled_from(FORMATS),
    st.lists(st.sampled_from(["split", "by", "filter", "slice"]), min_size=1, max_size=4),
    st.data(),
)
def test_parts_hold_each_row_once_and_resume_on_any_ranks(tmp_path_factory, files, kind, verbs, data):
    folder = write_numbered(tmp_path_factory.mktemp("split"), files, kind, 7, user=lambda n: f"user {n % 11}")
    dataset, expected = xl.open(folder, columns="id"), list(range(sum(files)))
    with (
        mock.patch.object(split, "_MIN_CELL_ROWS", 6),
        mock.patch.object(row_codes, "MIN_CELL_ROWS", 5),
        mock.patch.object(picking, "_GAP_BYTES", data.draw(st.sampled_from([0, 1000]))),
    ):
        for earlier, verb in itertools.pairwise([None, *verbs, "split"]):
            if verb == "filter":
                dataset, expected = dataset.filter(pc.field("user") != "user 3"), [n for n in expected if n % 11 != 3]
            elif verb == "slice" and earlier != "filter":
                dataset, expected = dataset.slice(1, -1), expected[1:-1]
            elif verb != "slice":
                parts = dataset.random_split([0.6, 0, 0.4], by="user" if verb == "by" else None, seed=1)
                found = list(map(listed, parts))
                assert sorted(itertools.chain(*found)) == expected
                assert found == list(map(sorted, found))
                assert not found[1]
                if verb == "by":
                    assert not {n % 11 for n in found[0]} & {n % 11 for n in found[2]}
                else:
                    assert len(found[2]) == math.floor(len(expected) * 0.4)
                chosen = data.draw(st.sampled_from([0, 2]))
                dataset, expected = parts[chosen], found[chosen]
        dataset = pickle.loads(pickle.dumps(dataset.shuffle(2, memory=data.draw(st.sampled_from([200, None])))))
        check_epoch_and_resume(dataset, expected, data.draw(placements), data.draw(placements), 0.5, real_ids)


@pytest.mark.parametrize("fractions", [[0.8, 0.2], [0.7, 0.2, 0.1], [1 / 3] * 3, [9000, 1001, 6]])
def test_sizes_are_torchs_and_each_part_covers_the_range(tmp_path, fractions):
    torch = pytest.importorskip("torch")
    dataset = written(tmp_path, 1000, x=np.zeros(10_007))
    with mock.patch.object(type(dataset._recipe.sources[0].layout.reader), "read_ranges", side_effect=AssertionError):
        parts = dataset.random_split(fractions)
        assert [part.num_rows for part in parts] == list(
            map(len, torch.utils.data.random_split(range(10_007), fractions))
        )
    second = np.array(listed(parts[1]))
    assert np.bincount(second // 1001).min() > len(second) / 10 * 0.7
    assert len(set(np.diff(second))) > 10
    assert listed(dataset.random_split(fractions, seed=1)[1]) != second.tolist()


def test_sizes_are_exact_for_a_trillion_rows():
    sizes = split.part_sizes([0.7, 0.2, 0.1], 10**12 + 1)
    parts = [split.DealtPart(sizes, part, 5) for part in range(3)]
    assert [part.bounds[-1] for part in parts] == sizes
    assert np.array_equal(sum(part.bounds for part in parts), parts[0].edges)


def parts_by(folder, keys, kind="parquet"):
    write_table(folder / f"a.{kind}", pa.table({"id": range(len(keys)), "key": keys}), kind)
    parts = xl.open(folder, columns="id").random_split([0.5, 0.3, 0.2], by="key", seed=7)
    found = {row: number for number, part in enumerate(parts) for row in listed(part)}
    return "".join(str(found[row]) for row in range(len(keys)))


NUMBERS = [*range(-10, 20), None]
TEXTS = ["", "\0", "é", *("abcdefgh"[n % 8] * n for n in range(1, 28)), None]
DAYS = [datetime.datetime(2024, 1, day) for day in range(1, 31)]
GOLDEN = {
    "numbers": "1201000120012210101200021002000",
    "texts": "2100001020110000011101200201100",
    "days": "010002000000000200122120011012",
}


@pytest.mark.parametrize(
    ("name", "keys", "kind"),
    [
        *(("numbers", pa.array(NUMBERS, each), "parquet") for each in (pa.int8(), pa.int64(), pa.float32())),
        ("numbers", pa.array([*NUMBERS[:-1], math.nan], pa.float64()), "parquet"),
        ("numbers", pa.array(NUMBERS), "tfrecord"),
        *(("texts", pa.array(TEXTS).cast(each), "parquet") for each in (pa.string(), pa.large_string(), pa.binary())),
        ("texts", pa.array(TEXTS).dictionary_encode(), "parquet"),
        ("texts", pa.array(TEXTS), "tfrecord"),
        *(("days", pa.array(DAYS).cast(each), "parquet") for each in (pa.date32(), "timestamp[ms]", "timestamp[ns]")),
    ],
)
def test_a_values_part_never_changes(tmp_path, name, keys, kind):
    """Users' validation sets depend on these. Never regenerate them."""
    assert parts_by(tmp_path / "all", keys, kind) == GOLDEN[name]
    assert parts_by(tmp_path / "some", keys[:4:-1], kind) == GOLDEN[name][:4:-1]


@pytest.mark.parametrize("keys", [NUMBERS, [day.date() for day in DAYS], [2**64 - 1, 2**63], [-(2**63), -100]])
def test_a_key_hashes_alike_as_text_and_as_a_decimal(keys):
    column = pa.array(keys, pa.uint64() if keys[0] == 2**64 - 1 else None)
    decimals = [pa.decimal128(38, scale) for scale in (0, 2, 10) if isinstance(keys[0], int)]
    for kind in (pa.string(), *decimals):
        assert hash_values(column.cast(kind), 3).tolist() == hash_values(column, 3).tolist()


def test_a_decimals_scale_does_not_count():
    keys = list(map(decimal.Decimal, ["1.5", "1.05", "10.5", "1e-7", "1.5e-7"]))
    narrow, wide = (hash_values(pa.array(keys, pa.decimal128(20, scale)), 3).tolist() for scale in (8, 12))
    assert narrow == wide
    assert len(set(wide)) == len(keys)


def test_a_partition_that_makes_its_key_text_moves_no_row(tmp_path):
    def held_out():
        return set(listed(xl.open(tmp_path).random_split([0.5, 0.5], by="store")[1])) - {99}

    for store in range(12):
        write_numbered(tmp_path / f"store={store}", [1], first=store)
    before = held_out()
    write_numbered(tmp_path / "store=online", [1], first=99)
    assert held_out() == before


def test_a_rows_part_never_changes(tmp_path):
    assert listed(written(tmp_path, x=np.zeros(10_000)).random_split([0.999, 0.001], seed=7)[1]) == [
        1628,
        2722,
        2884,
        3233,
        4972,
        6329,
        6655,
        6911,
        9058,
        9144,
    ]


@given(st.lists(st.none() | st.binary(max_size=20), min_size=2, max_size=20))
def test_a_hash_depends_on_its_value_alone(values):
    together = hash_values(pa.array(values, pa.binary())[1:], 3).tolist()
    assert together == [hash_values(pa.array([value], pa.binary()), 3)[0] for value in values[1:]]
    assert len(set(together)) == len(set(values[1:]))


@pytest.mark.parametrize(
    "keys",
    [
        np.arange(8000) * 1024,
        np.arange(8000) / 7,
        np.arange(8000, dtype=np.uint64) + np.uint64(2**63),
        [f"customer-{n:020}" for n in range(8000)],
        pa.array([n.to_bytes(16, "big") for n in range(8000)], pa.binary(16)),
        pa.array(map(decimal.Decimal, range(8000))),
    ],
)
def test_a_split_of_a_split_with_one_seed_has_its_fractions(tmp_path, keys):
    train, test = written(tmp_path, key=keys).random_split([0.75, 0.25], by="key")
    sizes = [part.num_rows for half in (train, test) for part in half.random_split([0.75, 0.25], by="key")]
    assert sizes == pytest.approx([4500, 1500, 1500, 500], abs=140)


def test_a_parts_filter_takes_a_date_as_text(tmp_path):
    parts = written(tmp_path, 4, day=DAYS).random_split([0.5, 0.5])
    assert sorted(row for part in parts for row in listed(part.filter(pc.field("day") > "2024-01-27"))) == [27, 28, 29]


def test_one_pass_serves_all_parts_and_later_runs(tmp_path):
    dataset = written(tmp_path, key=np.arange(100))
    with mock.patch.object(subset, "hash_values", wraps=hash_values) as hashing:
        for _ in range(2):
            assert sum(part.num_rows for part in dataset.random_split([0.5, 0.3, 0.2], by="key")) == 100
    assert hashing.call_count == 1


def test_a_damaged_or_unwritable_cache_changes_no_part(tmp_path, monkeypatch):
    monkeypatch.setenv("XLOADER_CACHE", str(tmp_path / "cache"))
    dataset = written(tmp_path / "data", key=np.arange(100))
    expected = listed(dataset.random_split([0.5, 0.5], by="key")[0])
    (entry,) = (path for path in (tmp_path / "cache" / "rows-v1").iterdir() if not path.suffix)
    entry.write_bytes(bytes([1] * 100) + entry.read_bytes()[100:])
    assert listed(dataset.random_split([0.5, 0.5], by="key")[0]) == expected
    monkeypatch.setenv("XLOADER_CACHE", str(entry))
    with pytest.warns(xl.LoaderWarning, match="XLOADER_CACHE"):
        loader = dataset.random_split([0.5, 0.5], by="key")[0].batch(9).to_numpy()
    assert ids(pickle.loads(pickle.dumps(loader))) == expected


@pytest.mark.parametrize("by", [None, "key"])
def test_a_state_is_for_one_part(tmp_path, by):
    dataset = written(tmp_path, key=np.arange(100))
    first, second = (part.batch(5) for part in dataset.random_split([0.5, 0.5], by=by))
    for other in (second, dataset.random_split([0.5, 0.5], by=by, seed=1)[0].batch(5), dataset.batch(5)):
        with pytest.raises(xl.StateError, match="the part of random_split"):
            other.resume(first.state_after(1))
    assert ids(pickle.loads(pickle.dumps(first.resume(first.state_after(1)).to_numpy()))) == ids(first)[5:]


def test_a_row_whose_key_is_lost_reaches_no_part(tmp_path):
    whole = list(map(listed, written(tmp_path, 10, key=np.arange(40)).random_split([0.5, 0.5], by="key")))
    damage_group(tmp_path / "a.parquet", 1, column=1)
    with pytest.raises(xl.DataError, match=r"a\.parquet"):
        listed(xl.open(tmp_path, columns="id").random_split([0.5, 0.5], by="key")[0])
    parts = xl.open(tmp_path, columns="id", max_errors=1).random_split([0.5, 0.5], by="key")
    assert sum(part.num_rows for part in parts) == 40
    assert list(map(listed, parts)) == [[row for row in part if row // 10 != 1] for part in whole]


def test_parts_are_packed_cut_into_windows_and_mixed(tmp_path):
    dataset = xl.open(write_numbered(tmp_path, [30, 30], group=8, user=lambda n: n // 5, tokens=lambda n: [n, n]))
    parts = dataset.random_split([0.5, 0.5], by="user")
    for part in parts:
        own = listed(part)
        assert [row[0] for row in all_rows(part.pack("tokens", 2))] == [(row, row) for row in own]
        windows = part.window(5, by="user").batch(100)
        assert next(iter(windows))["id"].ravel().tolist() == own
    mixed = ids(xl.mix([parts[0].shuffle(0), parts[1]], weights=[1, 0]).batch(parts[0].num_rows).take(1))
    assert sorted(mixed) == listed(parts[0])
    assert ".random_split([0.5, 0.5], by='user', seed=0)[1].slice(0, 3)" in repr(parts[1].slice(0, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda rows: rows.random_split(0.8), "list of up to"),
        (lambda rows: rows.random_split([1.2, -0.2]), "list of up to"),
        (lambda rows: rows.random_split([0.8, 0.1]), "add up to 0.9"),
        (lambda rows: rows.random_split([80, 20]), "there are 4 rows"),
        (lambda rows: rows.random_split([3, 1], by="id"), "add up to 1"),
        (lambda rows: rows.random_split([1], by="idd"), "idd"),
        (lambda rows: rows.random_split([1], by="tokens"), "single values"),
        (lambda rows: rows.fill_nulls().random_split([1], by="id"), "Put it first"),
        (lambda rows: rows.shuffle().random_split([1]), r"before \.shuffle"),
        (lambda rows: rows.window(2).random_split([1]), r"before \.window"),
        (lambda rows: rows.random_split([0.5, 0.5])[0].slice(1).window(2), "Split whole series"),
        (lambda rows: xl.mix([rows]).random_split([1]), "each source"),
    ],
)
def test_refusals(tmp_path, call, message):
    with pytest.raises(xl.Error, match=message):
        call(xl.open(write_numbered(tmp_path, [4], tokens=lambda n: [n, n])))
