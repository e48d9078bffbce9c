"""However a shuffle's rows are read and kept, they come in the planner's order, with their values."""

import os
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.numbered import ids, write_numbered

import xloader as xl
from xloader._native.rows import copy
from xloader.columns.buffers import import_batch
from xloader.engine.planning import fitted_shuffles
from xloader.engine.read import fragments, reader, scratch, spec, windows
from xloader.formats.base import Footprint
from xloader.rows.selection import Selection
from xloader.utils.ranges import counting_up, lengths_of, one_range

COLUMNS = {
    "a": lambda row: row if row % 3 else None,
    "b": float,
    "c": lambda row: -row,
    "text": lambda row: str(row) * (row % 4),
    "tokens": lambda row: [row] * (row % 3),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("rows"), [300, 7, 193], group=110, **COLUMNS)


@pytest.fixture
def spilled(monkeypatch):
    """The size of each write to the scratch file."""
    sizes, write = [], scratch.write_batches

    def noted(batches):
        sizes.extend(batch.stored_bytes for batch, _ in batches)
        write(batches)

    monkeypatch.setattr(scratch, "write_batches", noted)
    return sizes


def planned(dataset, epoch, lanes):
    rows, (shuffle,) = dataset.num_rows, fitted_shuffles(dataset._recipe)
    order = np.empty(rows, np.int64)
    for number in range(lanes):
        lane, own = shuffle.lane(rows, epoch, number, lanes), []
        for window in range(lane.windows):
            ranges = lane.blocks(window, window + 1).ranges
            own += np.sort(counting_up(ranges[:, 0], lengths_of(ranges)))[lane.shuffle(window)].tolist()
        order[number::lanes] = own
    return order


@settings(max_examples=60)
@given(
    memory=st.sampled_from([2000, 20_000, None]),
    seek_rows=st.sampled_from([0, 3, 20, 1000]),
    window_bytes=st.sampled_from([1, 5000, 1 << 30]),
    waiting_bytes=st.sampled_from([0, 20_000, 1 << 30]),
    limit=st.sampled_from(["0", "30KB", ""]),
    packs=st.booleans(),
    filtered=st.booleans(),
    lanes=st.integers(1, 3),
    skipped=st.integers(0, 3),
)
def test_costs_and_room_never_change_the_order(
    folder, memory, seek_rows, window_bytes, waiting_bytes, limit, packs, filtered, lanes, skipped
):
    opened, table = xl.open(folder), pq.read_table(folder)
    if filtered:
        opened, table = (each.filter(pc.field("a") > 20) for each in (opened, table))
    shuffled = opened.shuffle(3, memory=memory)
    dataset = shuffled.shard(0, 1, lanes=lanes).batch(60)
    with (
        mock.patch.object(Selection, "seek_rows", return_value=seek_rows),
        mock.patch.object(reader, "LaneBudget", lambda _, __, room: spec.LaneBudget(window_bytes, waiting_bytes, room)),
        mock.patch.object(reader, "pays_to_pack", return_value=packs),
        mock.patch.object(spec, "_TASK_BYTES", 2000),
        mock.patch.dict(os.environ, XLOADER_SCRATCH_LIMIT=limit),
    ):
        found = pa.Table.from_batches(list(dataset.resume(dataset.state_after(skipped)).to_arrow()))
    positions = np.arange(60 * skipped, len(table))
    by_step_and_lane = positions[np.lexsort((positions % lanes, positions // 60))]
    assert found.to_pylist() == table.take(planned(shuffled, 0, lanes)[by_step_and_lane]).to_pylist()


def write_wide(path, sizes, **options):
    values = [bytes([row % 256]) * size for row, size in enumerate(sizes)]
    pq.write_table(pa.table({"id": range(len(sizes)), "blob": values}), path, use_dictionary=False, **options)
    return path


@pytest.mark.parametrize("limit", ["", "0"])
def test_one_huge_page_is_decoded_once_unless_there_is_no_scratch_space(tmp_path, monkeypatch, spilled, limit):
    monkeypatch.setenv("XLOADER_SCRATCH", str(place := tmp_path / "scratch"))
    monkeypatch.setenv("XLOADER_SCRATCH_LIMIT", limit)
    place.mkdir()
    path = write_wide(tmp_path / "a.parquet", [60_000] * 1000, compression="zstd", data_page_size=1 << 30)
    shuffled = xl.open(path).shuffle(memory="8MiB")
    loader, once = shuffled.batch(50).to_numpy(), xl.open(path).batch(50).to_numpy()
    found = []
    for batch in loader:
        assert [(blob[-1], len(blob)) for blob in batch["blob"]] == [(row % 256, 60_000) for row in batch["id"]]
        assert not list(place.iterdir())
        found += batch["id"].tolist()
    assert found == planned(shuffled, 0, 1).tolist()
    assert len(ids(once)) == 1000
    passes = loader.stats()["bytes_read"] / once.stats()["bytes_read"]
    assert (passes > 2 and not spilled) if limit else (passes < 1.2 and 20e6 < sum(spilled) < 60e6)


def test_a_window_far_larger_than_its_estimate_is_held_in_slices(tmp_path, monkeypatch):
    path = write_wide(tmp_path / "a.parquet", [200_000] * 300, compression="none", row_group_size=50)
    monkeypatch.setattr(Selection, "footprint", lambda *_: Footprint(row_bytes=100, reader_bytes=1 << 20))
    sizes, load = [], windows.load

    def noted(own, spec):
        sizes.extend(each.nbytes for each in own if isinstance(each, fragments.SpilledFragment))
        return load(own, spec)

    monkeypatch.setattr(windows, "load", noted)
    shuffled = xl.open(path).shuffle(memory="4MiB")
    batches = iter(shuffled.batch(4).options(prefetch=1))
    found = ids([next(batches)])
    sizes.clear()
    assert found + ids(batches) == planned(shuffled, 0, 1).tolist()
    assert 40e6 < sum(sizes) < 61e6


def filled(size, value, columns=1):
    """A batch that can go to scratch space, of `size` rows of bytes."""
    batch = pa.record_batch({str(number): np.full(size, value, np.uint8) for number in range(columns)})
    return copy(batch.schema.__arrow_c_schema__(), windows.hold(batch), [one_range(0, size)], None)[0]


def contents(capsule, columns=1):
    batch = import_batch(pa.schema({str(number): pa.uint8() for number in range(columns)}), capsule)
    return len(batch), set(np.concatenate(batch.columns).tolist())


def test_scratch_space_is_used_again_and_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("XLOADER_SCRATCH", str(tmp_path))
    monkeypatch.setenv("XLOADER_SCRATCH_LIMIT", "10KiB")
    space, batches = scratch.ScratchSpace(), [filled(3900, value) for value in (1, 2, 3)]
    first, second, third = space.put(batches)
    assert third is None
    assert contents(batches[2].capsule()) == (3900, {3})
    del first
    assert space.put([filled(3900, 4)]) != [None]
    assert contents(*space.get([second])) == (3900, {2})
    assert 7800 < sum(os.fstat(descriptor).st_size for descriptor in space.descriptors) <= 8192


@given(st.lists(st.tuples(st.integers(1, 5000), st.integers(0, 9)), min_size=1, max_size=60))
def test_scratch_slots_of_any_size_keep_their_bytes_and_free_space_is_joined(puts):
    space, slots = scratch.ScratchSpace(), {}
    for number, (size, key) in enumerate(puts):
        slots[key] = *space.put([filled(size, number)]), size, number
    while slots:
        slot, size, number = slots.popitem()[1]
        assert contents(*space.get([slot])) == (size, {number})
    del slot
    sizes = [os.fstat(descriptor).st_size for descriptor in space.descriptors]
    space.put([filled(max(1, max(sizes) - 256), 0)])  # The rest is for its outline and its padding.
    assert sum(os.fstat(descriptor).st_size for descriptor in space.descriptors) < sum(sizes) + 512


def test_a_batch_of_more_buffers_than_one_system_call_takes_comes_back_whole():
    space = scratch.ScratchSpace()
    assert contents(*space.get(space.put([filled(70, 9, columns=2500)])), columns=2500) == (70, {9})


def test_batches_stay_whole_when_a_write_fails_midway():
    space, batches = scratch.ScratchSpace(), [filled(100, value) for value in range(4)]
    with open(os.devnull, "rb") as unwritable:
        os.dup2(unwritable.fileno(), space.descriptors[3])
    assert space.put(batches) == [None] * 4
    assert [contents(batch.capsule()) for batch in batches] == [(100, {value}) for value in range(4)]


@pytest.mark.parametrize("kept", [0, 20, 500])
def test_a_scratch_file_that_was_cut_short_is_an_error(kept):
    space = scratch.ScratchSpace()
    slots = space.put([filled(1000, 1)])
    os.ftruncate(slots[0].place[0], kept)
    with pytest.raises(xl.StorageError, match="Set XLOADER_SCRATCH to a folder on another disk"):
        space.get(slots)


def test_a_scratch_folder_that_cannot_be_written_costs_only_time(folder, tmp_path, monkeypatch, spilled):
    monkeypatch.setattr(reader, "_SLACK_BYTES", 0)
    monkeypatch.setattr(Selection, "seek_rows", lambda *_: 1000)
    dataset = xl.open(folder, columns=["id", "text"]).shuffle(memory=5000).batch(50)
    expected = ids(dataset)
    assert spilled
    spilled.clear()
    monkeypatch.setenv("XLOADER_SCRATCH", str(tmp_path / "missing"))
    assert ids(dataset) == expected
    assert not spilled


def test_a_memory_beyond_any_machines_holds_all_rows(folder):
    whole = xl.open(folder, columns=["id"])
    assert ids(whole.shuffle(memory=1 << 70).batch(50)) == ids(whole.shuffle().batch(50))
