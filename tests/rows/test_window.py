"""`window`, against slices of a Python list."""

import io
import itertools
import pickle
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support.numbered import FORMATS, write_table
from support.sequences import all_rows, check_epoch_and_resume, damage_group, rows_of

import xloader as xl
from xloader.engine.read import fragments, reader
from xloader.rows import regrouped, window


def windows_by_hand(rows, size, stride):
    """`rows` pair an id with a key."""
    runs = ([number for number, _ in run] for _, run in itertools.groupby(rows, lambda row: row[1]))
    return [(tuple(run[at : at + size]),) for run in runs for at in range(0, len(run) - size + 1, stride)]


def written(folder, **columns):
    pq.write_table(pa.table(columns), folder / "a.parquet", write_page_checksum=True, row_group_size=10)
    return xl.open(folder)


placements = st.tuples(st.integers(1, 4), st.integers(1, 4))


@pytest.mark.filterwarnings("ignore::xloader.LoaderWarning")
@settings(max_examples=80)
@given(
    st.lists(st.integers(1, 6) | st.integers(1, 40), min_size=1, max_size=12),
    st.tuples(st.sampled_from(FORMATS), st.integers(1, 3), st.integers(1, 30)),
    st.tuples(st.integers(1, 9), st.just(1) | st.integers(1, 12), st.sampled_from([None, "key", "key"])),
    st.booleans(),
    st.none() | st.sampled_from([1, 900, "1MiB"]),
    st.tuples(placements, placements, st.floats(0, 1)),
    st.tuples(st.sampled_from([1, 5, 16]), st.sampled_from([100, 4 << 20]), st.sampled_from([0, 16 << 20])),
)
def test_every_window_comes_once(tmp_path_factory, runs, files, arguments, selects, memory, resume, sizes):
    keys = [f"key {number % 2}" for number, rows in enumerate(runs) for _ in range(rows)]
    (kind, count, group), (size, stride, by), (cell_rows, group_bytes, slack) = files, arguments, sizes
    folder, table = tmp_path_factory.mktemp("data"), pa.table({"id": range(len(keys)), "key": keys})
    for number, own in enumerate(np.array_split(np.arange(len(keys)), count)):
        write_table(folder / f"part-{number}.{kind}", table.take(own), kind, group)
    dataset, rows = xl.open(folder, columns="id"), list(enumerate(keys if by else [None] * len(keys)))
    if selects:
        dataset = dataset.slice(1).filter(pc.bit_wise_and(pc.field("id"), 7) != 2)
        rows = [row for row in rows[1:] if row[0] & 7 != 2]
    with (
        mock.patch.object(window, "_MIN_CELL_ROWS", cell_rows),
        mock.patch.object(regrouped, "GROUP_BYTES", group_bytes),
        mock.patch.object(reader, "_SLACK_BYTES", slack),
    ):
        dataset, expected = dataset.window(size, stride=stride, by=by), windows_by_hand(rows, size, stride)
        assert all_rows(dataset) == expected
        check_epoch_and_resume(dataset.shuffle(3, memory=memory) if memory else dataset, expected, *resume)


@pytest.mark.parametrize(
    "keys",
    [
        [1.0, 1.0, float("nan"), float("nan"), None, None, 2.0, None],
        pa.array(["a", "a", None, None, "b", "b", "a", "b"]).dictionary_encode(),
        pa.array([1, 1, 2, 2, 1, 1, 3, 4], pa.timestamp("s")),
        [True, True, False, False, None, None, True, False],
    ],
)
def test_runs_of_any_kind_of_key(tmp_path, keys):
    written(tmp_path, id=range(8), key=keys)
    assert all_rows(xl.open(tmp_path, columns="id").window(2, by="key")) == [((0, 1),), ((2, 3),), ((4, 5),)]


def test_runs_by_a_partition_and_a_column(tmp_path):
    for store in (1, 2):
        write_table(
            tmp_path / f"store={store}/a.parquet", pa.table({"x": [1, 2, 3], "item": [7, 7, 8 - store]}), "parquet"
        )
    assert xl.open(tmp_path).window(2, by=["store", "item"]).num_rows == 3


def test_every_column_gains_a_dimension_in_every_facade(tmp_path):
    columns = {
        "x": [float(row) for row in range(12)],
        "count": [None, *range(1, 12)],
        "name": pa.array([f"n{row}" for row in range(12)]).dictionary_encode(),
        "vector": pa.array([[row, -row] for row in range(12)], pa.list_(pa.int32(), 2)),
        "items": [[row] * (row % 3) for row in range(12)],
        "pair": [{"a": row} for row in range(12)],
    }
    dataset = written(tmp_path, **columns).window(3, stride=2).fill_nulls(count=0).batch(2)
    table = pa.table(columns | {"count": range(12)})
    expected = {name: [table[name][at : at + 3].to_pylist() for at in range(0, 10, 2)] for name in columns}
    assert pa.Table.from_batches(dataset.to_arrow()).to_pydict() == expected
    assert next(iter(dataset.to_arrow())).schema.types == dataset.schema.types
    first = next(iter(pickle.loads(pickle.dumps(dataset))))
    assert first["pair"]["a"].tolist() == [[0, 1, 2], [2, 3, 4]]
    assert all(first[name].tolist() == expected[name][:2] for name in columns.keys() - {"pair"})
    in_tf = next(iter(dataset.to_tf()))
    assert in_tf["items"].to_list() == expected["items"][:2]
    assert in_tf["name"].numpy().tolist() == [[b"n0", b"n1", b"n2"], [b"n2", b"n3", b"n4"]]
    assert dataset.to_tf().element_spec["vector"].shape.as_list() == [None, 3, 2]
    padded = list(dataset.decode(items=xl.Pad(value=-1, lengths="lengths")).to_torch())
    assert padded[0]["items"][0].tolist() == [[-1, -1], [1, -1], [2, 2]]
    assert padded[2]["lengths"].tolist() == [[2, 0, 1]]
    assert padded[1]["x"].tolist() == expected["x"][2:4]


def test_a_batch_is_the_users_to_change(tmp_path):
    batches = []
    for batch in written(tmp_path, x=range(6)).window(3).batch(2):
        batch["x"] += 100
        batches += batch["x"].tolist()
    assert batches == [[100 + row + step for step in range(3)] for row in range(4)]


def test_the_frames_of_a_clip_are_cropped_alike(tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (32, 32, 3), np.uint8)).save(png := io.BytesIO(), "PNG")
    codec = xl.Image(size=(8, 8), crop="random", flip=True)
    (batch,) = written(tmp_path, frame=[png.getvalue()] * 6).window(3).decode(frame=codec).batch(4)
    assert batch["frame"].shape == (4, 3, 8, 8, 3)
    assert (batch["frame"] == batch["frame"][:, :1]).all()
    assert len({clip.tobytes() for clip in batch["frame"]}) == 4


@pytest.mark.parametrize("by", [None, "key"])
def test_an_error_names_the_stored_row(tmp_path, by):
    dataset = written(tmp_path, x=[*range(17), None, 1, 2], key=[0] * 5 + [1] * 15)
    with pytest.raises(xl.SchemaError, match=r"row group 1, row 7, column 'x'"):
        list(dataset.window(4, by=by).shuffle(0).batch(3))


@pytest.mark.parametrize(("by", "column"), [(None, 0), ("key", 0), ("key", 1)])
def test_windows_over_damaged_rows_are_marked(tmp_path, by, column):
    written(tmp_path, id=range(80), key=[0] * 60 + [1] * 20)
    damage_group(tmp_path / "a.parquet", 2, column)
    loader = xl.open(tmp_path, columns="id", max_errors=9).window(3, by=by).shuffle(0).batch(4).to_numpy()
    seen = [row for batch in loader for row in rows_of(batch)]
    intact = [(row, by and row >= 60) for row in range(80)]
    expected = windows_by_hand(intact[:20], 3, 1) + windows_by_hand(intact[30:], 3, 1)
    assert set(expected) >= set(seen) and len(set(seen)) == len(seen) >= len(expected) - (8 if by else 0)
    assert loader.stats()["bad_rows"] >= 10


@pytest.mark.parametrize("by", [None, "key"])
def test_overlapping_windows_are_read_and_held_about_once(tmp_path, monkeypatch, by):
    rows, held = 400_000, []
    values = np.random.default_rng(0).random((4, rows))
    table = pa.table({"key": np.arange(rows) // 5000} | {f"x{number}": each for number, each in enumerate(values)})
    pq.write_table(table, path := tmp_path / "a.parquet", row_group_size=100_000)
    add = fragments.FragmentStore.add
    monkeypatch.setattr(fragments.FragmentStore, "add", lambda *given: (held.append(given[2].nbytes), add(*given)))
    loader = xl.open(path).window(64, by=by).shuffle(0, memory="16MiB").batch(1024).to_numpy()
    keys = [len(set(batch["key"][:, 0].tolist())) for batch in loader]
    assert loader.stats()["bytes_read"] < 1.3 * path.stat().st_size
    assert sum(held) < 1.5 * table.nbytes
    assert np.mean(keys) > 75
    in_order = xl.open(path).window(64, by=by).batch(1024).to_numpy()
    assert sum(1 for _ in in_order) == len(keys)
    assert in_order.stats()["bytes_read"] < 1.3 * path.stat().st_size


@pytest.mark.parametrize(("memory", "ranks"), [(None, 1), ("8MiB", 1), ("8MiB", 4), (None, 32)])
def test_windows_of_large_rows_are_not_held_many_times(tmp_path, monkeypatch, memory, ranks):
    rows, held, add = 6000, [], fragments.FragmentStore.add
    frames = pa.FixedSizeListArray.from_arrays(np.random.default_rng(0).random(rows * 250), 250)
    pq.write_table(pa.table({"frame": frames}), tmp_path / "a.parquet")
    monkeypatch.setattr(fragments.FragmentStore, "add", lambda *given: (held.append(given[2].nbytes), add(*given)))
    windows = xl.open(tmp_path).window(64 if ranks < 32 else 8)
    windows = windows.shuffle(0, memory=memory)
    assert sum(1 for _ in windows.shard(0, ranks).batch(64)) >= rows // ranks // 64 - 1
    assert sum(held) < (2.2 if ranks == 1 else 3.3) * frames.nbytes / ranks


def test_windowed_sources_mix(tmp_path):
    dataset = written(tmp_path, id=range(40), key=[row // 10 for row in range(40)])
    sources = [dataset.slice(0, 20).window(3, by="key").shuffle(0), dataset.slice(20).window(3, stride=2)]
    rows = [row for batch in xl.mix(sources).batch(8).take(20) for row in rows_of(batch)]
    assert set(rows) == {*all_rows(sources[0]), *all_rows(sources[1])}
    with pytest.raises(xl.SchemaError, match="must agree"):
        xl.mix([sources[0], dataset.window(4)]).batch(8).to_arrow()


def test_runs_that_are_all_too_short_are_pointed_out(tmp_path):
    with pytest.warns(xl.LoaderWarning, match="stored together"):
        assert not all_rows(written(tmp_path, id=range(8), key=[0, 1] * 4).window(2, by="key"))
