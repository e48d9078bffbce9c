"""`loader.batches` inside another `DataLoader`: torch's own, and torchdata's stateful one."""

import copy
import gc
import itertools
import json
import multiprocessing
import pickle
import tempfile
from pathlib import Path

import pytest
import torch
from support.jobs import ROWS, assert_whole_and_different, ids, planned
from support.tfrecords import write_examples
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from torchdata.stateful_dataloader import StatefulDataLoader

import xloader as xl

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*set_vital")


def wrap(dataset, workers=2, method="fork", persistent=False, kind=DataLoader):
    if not workers:
        return kind(dataset, batch_size=None)
    return kind(
        dataset, batch_size=None, num_workers=workers, multiprocessing_context=method, persistent_workers=persistent
    )


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_epochs_advance_and_a_state_reaches_the_workers(train, method, persistent):
    expected, loader = planned(train, 6), train.to_torch()
    wrapper = wrap(loader.batches, 2, method, persistent)
    epochs = [ids(wrapper), ids(wrapper)]
    assert_whole_and_different(*epochs)
    assert epochs == expected[:2]
    assert loader.state_dict() == train.state_after(26)

    loader.load_state_dict(train.state_after(3 * 13 + 4))
    assert ids(wrapper) == expected[3][4:]
    if method == "fork" or persistent:  # Spawning is slow.
        assert ids(wrapper) == expected[4]
        loader.set_epoch(7)
        loader.set_epoch(5)
        assert ids(wrapper) == expected[5]


@pytest.mark.parametrize("persistent", [False, True])
def test_a_peek_uses_nothing_up_and_has_no_state(train, persistent):
    loader = train.to_torch()
    wrapper = wrap(loader.batches, persistent=persistent)
    ids(itertools.islice(wrapper, 2))
    with pytest.raises(xl.UsageError, match="StatefulDataLoader"):
        loader.state_dict()
    assert [ids(wrapper), ids(wrapper)] == planned(train)


@pytest.mark.parametrize(("method", "persistent"), [("fork", False), ("fork", True), ("spawn", True)])
def test_an_endless_stream_goes_on_where_a_loop_with_workers_broke(train, method, persistent):
    loader = train.repeat().to_torch()
    wrapper = wrap(loader.batches, 2, method, persistent)
    seen = [step for each in (wrapper, wrapper, loader, wrapper) for step in ids(itertools.islice(each, 3))]
    assert seen == planned(train)[0][:12]


@pytest.mark.parametrize("persistent", [False, True])
def test_a_break_counts_and_workers_that_reach_the_end_do_not(shuffled, persistent):
    train = shuffled.batch(25)
    wrapper, expected = wrap(train.to_torch().batches, persistent=persistent), planned(train, 3)
    for epoch, count in [(0, 2), (0, 3), (1, 3), (2, 4)]:
        assert ids(itertools.islice(wrapper, count)) == expected[epoch][:count]


@pytest.mark.parametrize("persistent", [False, True])
def test_loops_with_and_without_workers_share_one_count(train, persistent):
    loader = train.to_torch()
    wrapper = wrap(loader.batches, persistent=persistent)
    assert [ids(each) for each in (wrapper, loader, wrapper, loader)] == planned(train, 4)


@pytest.mark.parametrize("batch", [8, 50, 100])
def test_more_workers_than_steps_and_one_seed_for_every_loop(shuffled, batch):
    train = shuffled.batch(batch)
    wrapper = wrap(train.to_torch().batches, 3)
    for expected in planned(train, 3):
        torch.manual_seed(0)
        assert ids(wrapper) == expected


def test_a_worker_takes_the_rank_of_a_job_that_began_after_the_loader_was_made(shuffled, monkeypatch):
    wrapper = wrap(shuffled.shard().batch(8).to_torch().batches, 1, "spawn")
    # Unlike RANK and WORLD_SIZE, a process group is not passed on to a spawned process.
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 1)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 2)
    assert ids(wrapper) == ids(shuffled.shard(1, 2).batch(8))


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_tfrecord_files_in_workers_after_a_loop_without(tmp_path, compression):
    write_examples(tmp_path / "a.tfrecord", [{"id": [row]} for row in range(ROWS)], compression)
    loader = xl.open(tmp_path).shuffle(1).batch(8).to_torch()
    assert_whole_and_different(ids(loader), ids(wrap(loader.batches)), ids(wrap(loader.batches)))


def test_passes_of_an_endless_stream_follow_each_other(train):
    stream = train.repeat().take(9)
    wrapper = wrap(stream.to_torch().batches)
    assert [ids(wrapper) for _ in range(3)] == planned(stream, 3)


class Made(IterableDataset):
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        return iter(self.make())


def test_a_wrapper_that_loops_twice_in_a_worker_gets_two_epochs(shuffled):
    train = shuffled.batch(10)
    inner = train.to_torch().batches
    first, second = planned(train)
    assert ids(wrap(Made(lambda: itertools.chain(inner, inner)))) == first + second


def test_a_loop_that_breaks_inside_a_wrapper_is_followed_by_the_next_epoch(train):
    inner = train.to_torch().batches
    wrapper = wrap(Made(lambda: inner))
    assert [ids(itertools.islice(wrapper, 3)) for _ in range(2)] == [epoch[:3] for epoch in planned(train)]


def test_a_wrapper_may_loop_over_the_loader_itself_in_a_worker(train):
    loader = train.to_torch()
    assert ids(wrap(Made(lambda: loader))) == planned(train)[0]


@pytest.mark.parametrize("options", [{"batch_size": None}, {"batch_size": 8, "collate_fn": list}, {"num_workers": 1}])
def test_a_dataloader_around_the_rows_is_refused(train, options):
    with pytest.raises(xl.UsageError, match=r"loader\.batches and batch_size=None.*Trainer"):
        next(iter(DataLoader(train.to_torch().dataset, **options)))


def test_the_length_of_a_loaders_dataset_is_the_rows_of_a_loop_over_all_ranks(shuffled, train):
    on_four = shuffled.shard(1, 4).batch(8, remainder="pad")
    shapes = [train, on_four, train.repeat(2), train.take(3), train.take(99), train.repeat().take(15), on_four.take(2)]
    assert [len(each.to_torch().dataset) for each in shapes] == [100, 100, 200, 24, 100, 116, 64]
    assert len(DataLoader(train.to_torch().batches, batch_size=None)) == 13
    with pytest.raises(TypeError):
        len(train.repeat().to_torch().dataset)


def test_a_loader_made_inside_a_worker_is_that_workers_alone(shuffled):
    own = Made(lambda: shuffled.shard(get_worker_info().id, 2).batch(8).to_torch())
    assert sorted(itertools.chain(*ids(wrap(own)))) == list(range(ROWS))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda loader: pickle.loads(pickle.dumps(loader))])
def test_a_copy_goes_its_own_way(train, duplicate):
    loader, expected = train.to_torch(), planned(train)
    ids(wrap(loader.batches))
    assert ids(wrap(duplicate(loader).batches)) == expected[1]
    assert ids(wrap(loader.batches)) == expected[1]


def test_ranks_forked_from_one_process_do_not_share_a_position(train):
    loader, expected = train.to_torch(), planned(train)

    def rank():
        wrapper = wrap(loader.batches)
        assert [ids(wrapper), ids(wrapper)] == expected

    child = multiprocessing.get_context("fork").Process(target=rank)
    child.start()
    child.join()
    assert child.exitcode == 0
    assert ids(loader) == expected[0]


def test_no_temporary_file_outlives_the_loader(train, tmp_path, monkeypatch):
    gc.collect()
    ids(wrap(train.to_torch().batches))  # Any other live loader gets its folder now, elsewhere.
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    wrapper = wrap(train.to_torch().batches)
    ids(wrapper)
    assert list(tmp_path.glob("xloader-*"))
    del wrapper
    gc.collect()
    assert not list(tmp_path.glob("xloader-*"))


@pytest.mark.parametrize("kind", [DataLoader, StatefulDataLoader])
@pytest.mark.parametrize("options", [{}, {"batch_size": 4}, {"batch_size": 4, "num_workers": 1}])
def test_batching_the_batches_is_refused(train, kind, options):
    with pytest.raises(xl.UsageError, match="batch_size=None"):
        next(iter(kind(train.to_torch().batches, **options)))


def test_a_collate_fn_of_ones_own_may_group_batches(train):
    pairs = DataLoader(train.to_torch().batches, batch_size=2, collate_fn=list)
    assert ids(itertools.chain(*pairs)) == planned(train)[0]


STATEFUL = [(0, False), (2, False), (3, True)]


@pytest.mark.parametrize(("workers", "persistent"), STATEFUL)
@pytest.mark.parametrize("stop", [0, 5, 12, 13, "after the loop"])
def test_a_stateful_loader_resumes_in_its_second_epoch(train, workers, persistent, stop):
    def fresh():
        return wrap(train.to_torch().batches, workers, "fork", persistent, StatefulDataLoader)

    before, after = fresh(), fresh()
    seen = ids(before)
    seen += ids(before if stop == "after the loop" else itertools.islice(iter(before), stop))
    after.load_state_dict(pickle.loads(pickle.dumps(before.state_dict())))
    for _ in range(3):
        seen += ids(after)
    assert_whole_and_different(seen[:13], seen[13:26])
    assert len(seen) >= 4 * 13
    assert seen == list(itertools.chain(*planned(train, len(seen) // 13)))


def test_a_stateful_loaders_state_can_be_taken_again_after_a_resume(train):
    state, seen = {}, []
    for steps in (3, 4, 6):
        wrapper = wrap(train.to_torch().batches, kind=StatefulDataLoader)
        wrapper.load_state_dict(state)
        seen += ids(itertools.islice(wrapper, steps))
        state = wrapper.state_dict()
    assert seen == planned(train)[0]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stateful_loaders_state_of_order_1_finishes_its_epoch_and_moves_on(workers):
    golden = Path(__file__).parents[1] / "engine/golden"
    old = json.loads((golden / "order-1-torchdata.json").read_text())[str(workers)]
    train = xl.open(golden / "parquet", columns=["id"]).shuffle(0, memory=600).batch(32)
    state, seen = old["state"], []
    for steps in (3, None):
        wrapper = wrap(train.to_torch().batches, workers, kind=StatefulDataLoader)
        wrapper.load_state_dict(state)
        seen += ids(itertools.islice(wrapper, steps))
        state = wrapper.state_dict()
    assert seen == old["rest of epoch 1"]
    assert [ids(wrapper), ids(wrapper)] == planned(train, 4)[2:]


def test_a_workers_state_is_refused_for_another_global_batch(shuffled):
    before, after = (wrap(shuffled.batch(n).to_torch().batches, kind=StatefulDataLoader) for n in (8, 10))
    next(iter(before))
    after.load_state_dict(before.state_dict())
    with pytest.raises(xl.StateError, match="global batch of 8 rows"):
        iter(after)
