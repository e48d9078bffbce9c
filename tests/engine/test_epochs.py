"""When a loader moves on, and what its state says."""

import copy
import itertools
import pickle

import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.numbered import ids, steps, write_numbered

import xloader as xl


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("data"), [20, 25], group=8)


@pytest.fixture(scope="module")
def dataset(folder):
    return xl.open(folder).shuffle(3, memory=400).batch(10)


@pytest.fixture(scope="module")
def epochs(dataset):
    run = steps(dataset.repeat(8))
    return [run[start : start + 5] for start in range(0, 40, 5)]


def first_steps(loader, count):
    return steps(itertools.islice(loader, count))


def test_each_loop_is_a_new_epoch_and_a_new_loader_starts_afresh(dataset, epochs):
    loader = dataset.to_numpy()
    assert [steps(loader) for _ in range(3)] == epochs[:3]
    assert len({str(epoch) for epoch in epochs}) == 8
    assert [len(step) for step in epochs[1]] == [10, 10, 10, 10, 5]
    assert steps(dataset) == steps(dataset) == steps(pickle.loads(pickle.dumps(dataset))) == epochs[0]
    assert steps(pickle.loads(pickle.dumps(loader))) == epochs[3]


def test_the_epoch_ends_with_its_last_batch(dataset, epochs):
    loader = dataset.to_numpy()
    batches = iter(loader)
    for _ in range(5):
        next(batches)
    assert (loader.state_dict()["epoch"], loader.state_dict()["position"]) == (1, 0)
    assert steps(loader) == epochs[1]


def test_iter_and_a_peek_use_nothing_up(dataset, epochs):
    loader = dataset.to_numpy()
    early = iter(loader)
    loader.load_state_dict(dataset.state_after(7))
    assert steps([next(early)]) == steps([next(iter(loader))]) == epochs[1][2:3]
    assert len(loader) == 5
    assert [steps(loader), steps(loader)] == [epochs[1][2:], epochs[2]]


def test_loops_straight_over_a_dataset_go_on_and_its_copies_start_afresh(dataset, epochs):
    own = dataset.options()
    assert [steps(iter(own)), first_steps(own, 3), first_steps(own, 1), steps(iter(own))] == [
        epochs[0],
        epochs[1][:3],
        epochs[2][:1],
        epochs[2],
    ]
    copies = [own.options(), copy.copy(own), copy.deepcopy(own), pickle.loads(pickle.dumps(own)), own.to_numpy()]
    assert [steps(iter(each)) for each in copies] == [epochs[0]] * 5
    assert steps(iter(own)) == epochs[3]


def test_a_loop_that_breaks_is_followed_by_the_next_epoch_and_its_state_names_the_break(dataset, epochs):
    loader = dataset.to_numpy()
    for epoch in range(3):
        assert first_steps(loader, 3) == epochs[epoch][:3]
        assert loader.state_dict() == dataset.state_after(5 * epoch + 3)
    loader.load_state_dict(loader.state_dict())
    assert [steps(loader), steps(loader)] == [epochs[2][3:], epochs[3]]


@pytest.mark.parametrize("take", [None, 7])
def test_an_endless_stream_goes_on_where_a_loop_broke(dataset, epochs, take):
    loader = (dataset.repeat() if take is None else dataset.repeat().take(take)).to_numpy()
    seen = [step for count in (3, 6, 7, 4) for step in first_steps(loader, count)]
    assert seen == list(itertools.chain(*epochs[:4]))


def test_peeks_count_from_the_third_in_a_row(dataset, epochs):
    loader = dataset.to_numpy()
    for epoch in range(2):
        assert [first_steps(loader, 2), first_steps(loader, 1)] == [epochs[epoch][:2], epochs[epoch][:1]]
        assert steps(loader) == epochs[epoch]
    assert [first_steps(loader, 1) for _ in range(5)] == [epochs[epoch][:1] for epoch in (2, 2, 2, 3, 4)]
    endless = dataset.repeat().to_numpy()
    assert [first_steps(endless, 2) for _ in range(4)] == [epochs[0][:2]] * 3 + [epochs[0][2:4]]


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("repeat", [1, None])
def test_set_epoch_outranks_a_break(dataset, epochs, count, repeat):
    loader = dataset.repeat(repeat).to_numpy()
    for epoch in (0, 0, 0, 0, 1, 1, 5, 2):
        loader.set_epoch(epoch)
        assert first_steps(loader, count) == epochs[epoch][:count]


def test_peeks_from_within_a_loop_leave_it_and_its_state_alone(dataset, epochs):
    loader = dataset.to_numpy()
    for step, _ in enumerate(loader, 1):
        if step == 3:
            assert first_steps(loader, 1) == epochs[1][:1]
        assert loader.state_dict() == dataset.state_after(step)
    assert steps(loader) == epochs[1]


def test_a_slow_old_iterator_does_not_hold_later_loops_back(dataset, epochs):
    loader = dataset.repeat(2).to_numpy()
    old = iter(loader)
    for _ in range(3):
        next(old)
    for epoch in (2, 4, 6):
        assert first_steps(loader, 3) == epochs[epoch][:3]
        next(old)


def test_set_epoch_moves_freely_but_not_behind_a_loaded_state(dataset, epochs):
    loader = dataset.to_numpy()
    for epoch in (4, 1, 1):
        loader.set_epoch(epoch)
        assert steps(loader) == epochs[epoch]
    loader.load_state_dict(dataset.state_after(12))
    loader.set_epoch(2)
    assert steps(loader) == epochs[2][2:]
    loader.set_epoch(5)
    assert steps(loader) == epochs[5]


def test_a_trainer_that_counts_from_zero_again_repeats_no_epoch(dataset, epochs):
    loader = dataset.resume(dataset.state_after(12)).to_numpy()
    seen = []
    for epoch in range(5):
        loader.set_epoch(epoch)
        seen.append(steps(loader))
    assert seen == [epochs[2][2:], *epochs[3:7]]


def test_passes_of_repeat_and_take(dataset, epochs):
    run = [step for epoch in epochs for step in epoch]
    for shaped, expected in [
        (dataset.repeat(2), [run[:10], run[10:20], run[20:30]]),
        (dataset.take(3), [epoch[:3] for epoch in epochs[:3]]),
        (dataset.take(99), epochs[:3]),
        (dataset.repeat().take(7), [run[:7], run[7:14], run[14:21]]),
        (dataset.take(0), [[], [], []]),
    ]:
        loader = shaped.to_numpy()
        assert [steps(loader) for _ in range(3)] == expected
        assert len(shaped) == len(loader) == len(expected[0])
        loader.set_epoch(1)
        assert steps(loader) == expected[1]
    with pytest.raises(TypeError, match="endless"):
        len(dataset.repeat())


@settings(max_examples=40)
@given(st.sampled_from([1, 3, None]), st.sampled_from([None, 3, 7]), st.integers(0, 24))
def test_a_loaded_state_goes_on_as_the_unbroken_loader_does(dataset, repeat, take, stop):
    shaped = dataset.repeat(repeat) if take is None else dataset.repeat(repeat).take(take)

    def passes(loader):
        for _ in itertools.count():
            yield from loader
            yield None

    def next_twenty(stream):
        return [
            batch and batch["id"].tolist()
            for batch in itertools.islice(itertools.dropwhile(lambda b: not b, stream), 20)
        ]

    unbroken, resumed = shaped.to_numpy(), shaped.to_numpy()
    stream = passes(unbroken)
    for _ in range(stop):
        next(filter(None, stream))
    assert unbroken.state_dict() == shaped.state_after(stop)
    resumed.load_state_dict(unbroken.state_dict())
    assert resumed.state_dict() == unbroken.state_dict()
    assert next_twenty(passes(resumed)) == next_twenty(stream)


@pytest.mark.parametrize("repeat", [1, None])
def test_resume_and_load_state_dict_both_finish_a_take(dataset, epochs, repeat):
    shaped = dataset.repeat(repeat).take(4)
    loaded, resumed = shaped.to_numpy(), shaped.resume(shaped.state_after(1)).to_numpy()
    loaded.load_state_dict(shaped.state_after(1))
    assert steps(loaded) == steps(resumed) == epochs[0][1:4]
    assert steps(loaded) == steps(resumed)
    assert steps(dataset.repeat(repeat).resume(shaped.state_after(1)).take(4)) == epochs[0][1:]


def test_take_counts_from_a_state_that_had_none(dataset, epochs):
    assert steps(dataset.repeat().take(4).resume(dataset.state_after(3))) == epochs[0][3:] + epochs[1][:2]
    assert dataset.resume(dataset.state_after(3)).state_after(4) == dataset.state_after(7)


def test_a_state_for_other_data_is_refused_with_the_difference(dataset, folder, tmp_path):
    state, opened = dataset.state_after(2), xl.open(folder)
    for other, difference in [
        (opened.shuffle(4), "seed is 3 in the state and 4 here"),
        (opened, "seed is 3 in the state and None here"),
        (opened.slice(0, 40).shuffle(3), "number of rows is 45 in the state and 40 here"),
        (opened.filter(pc.field("id") >= 0).shuffle(3), "filter"),
        (xl.open(opened.files[::-1]).shuffle(3), "names, sizes and row counts"),
        (xl.open(write_numbered(tmp_path, [45])).shuffle(3), "number of files is 2 in the state and 1 here"),
        (xl.mix([opened.shuffle(3)]), "a single dataset, and this is a mix of 1"),
    ]:
        with pytest.raises(xl.StateError, match=difference):
            other.batch(10).resume(state)
    for change, problem in [
        ({"version": 2}, "Upgrade xloader"),
        ({"order": 3}, "Upgrade xloader"),
        ({"position": 45}, "position"),
        ({"lanes": 0}, "lanes"),
        ({"epoch": "1"}, "epoch"),
        ({"sources": None}, "sources"),
    ]:
        with pytest.raises(xl.StateError, match=problem):
            dataset.to_numpy().load_state_dict(state | change)


def test_files_of_one_name_and_size_in_another_order_are_other_data(tmp_path):
    folders = [write_numbered(tmp_path / name, [10], "tfrecord", first=first) for name, first in (("a", 0), ("b", 10))]
    with pytest.raises(xl.StateError):
        xl.open(folders[::-1]).resume(xl.open(folders).batch(4).state_after(2))


def test_set_epoch_forgets_a_peek(dataset):
    loader = dataset.to_numpy()
    next(iter(loader))
    loader.set_epoch(0)
    assert loader.state_dict() == dataset.state_after(0)


def test_map_draws_the_same_numbers_after_a_resume(dataset):
    noisy = dataset.map(lambda batch, rng: {"id": rng.integers(0, 2**40, 3)}).repeat(2)
    drawn = ids(noisy)
    assert len(set(drawn)) == 30
    assert ids(noisy.resume(noisy.state_after(4))) == drawn[12:]


def test_stats_count_what_was_handed_over(dataset):
    loader = dataset.to_numpy()
    seen = ids(itertools.islice(loader, 2))
    stats = loader.stats()
    assert list(stats["rows_per_file"].items()) == list(
        zip(dataset.files, [sum(row < 20 for row in seen), sum(row >= 20 for row in seen)], strict=True)
    )
    assert (stats["batches"], stats["rows"], stats["bad_rows"]) == (2, 20, 0)
    assert 0 < stats["wait_seconds"] <= stats["elapsed_seconds"]
    assert stats["bytes_read"] > 0
    loader = dataset.repeat(30).to_numpy()
    assert len(ids(loader)) == loader.stats()["rows"] == 30 * 45


def test_synthetic_repeats_a_private_copy_of_the_first_batch(dataset, epochs):
    for shaped in (dataset, dataset.map(dict)):
        seen = []
        for batch in shaped.synthetic():
            seen.append(batch["id"].tolist())
            batch["id"][:] = -1
        assert seen == [epochs[0][0]] * 5
    assert [batch["id"].to_pylist() for batch in dataset.synthetic().to_arrow()] == seen
