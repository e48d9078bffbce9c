import os
import pickle
import signal
import subprocess
import sys
import threading
import types

import numpy as np
import pytest
from support.arrow_values import rows_of
from support.numbered import ids, workers, write_numbered

import xloader as xl


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = write_numbered(tmp_path_factory.mktemp("data"), [90], text=str, tokens=lambda row: [row] * (row % 3))
    return xl.open(folder).shuffle().batch(8, remainder="pad")


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def test_processes_give_what_threads_give(dataset):
    def augment(batch, rng):
        batch["id"] += 1
        return batch | {"noise": rng.random((8, 3000)), "text": [text + "!" for text in batch["text"]]}

    expected = [rows_of(batch) for batch in dataset.map(augment).repeat(2)]
    batches = list(dataset.map(augment, processes=2).repeat(2))
    assert [rows_of(batch) for batch in batches] == expected
    assert all(batch["noise"].flags.writeable and batch["noise"].ctypes.data % 64 == 0 for batch in batches)


def test_processes_last_from_epoch_to_epoch_and_end_with_the_loader(dataset):
    with dataset.map(lambda batch: {"id": np.full(8, os.getpid())}, processes=2).to_numpy() as loader:
        pids = {*ids(loader), *ids(loader)}
        assert len(pids) == 2
        assert os.getpid() not in pids
    assert not any(map(is_alive, pids))


def test_an_exception_arrives_with_its_traceback(dataset):
    with pytest.raises(KeyError, match="lable") as caught:
        list(dataset.map(lambda batch: batch["lable"], processes=1))
    assert "in <lambda>" in str(caught.value.__cause__)


def test_closing_ends_the_processes_while_their_exception_is_held(dataset):
    def fail(batch):
        raise KeyError(os.getpid())

    with pytest.raises(KeyError) as caught, dataset.map(fail, processes=1).take(1).to_numpy() as loader:
        list(loader)
    assert not is_alive(caught.value.args[0])


def test_a_batch_may_have_thousands_of_arrays_and_empty_ones(dataset):
    def spread(batch):
        return {str(size): batch["id"][:, None] + np.arange(size % 7) for size in range(2500)}

    (expected,), (batch,) = (dataset.map(spread, processes=count).take(1) for count in (0, 1))
    np.testing.assert_equal(batch, expected)


def test_short_reads_and_writes_are_continued(dataset, monkeypatch):
    def shortened(call):
        return lambda descriptor, views, offset: call(descriptor, [views[0][:5]], offset)

    expected = list(map(rows_of, dataset))
    for name in ("preadv", "pwritev"):
        monkeypatch.setattr(os, name, shortened(getattr(os, name)))
    assert list(map(rows_of, dataset.map(dict, processes=1))) == expected


def test_a_death_is_noticed_while_a_child_of_the_function_lives(dataset, tmp_path):
    def die(batch):
        sleeper = subprocess.Popen(["sleep", "60"], close_fds=False)
        (tmp_path / "pid").write_text(str(sleeper.pid))
        os._exit(3)

    with pytest.raises(xl.Error, match="code 3"):
        list(dataset.map(die, processes=1).take(1))
    sleeper = int((tmp_path / "pid").read_text())
    assert is_alive(sleeper)
    os.kill(sleeper, signal.SIGKILL)


@pytest.mark.parametrize(
    ("die", "message"),
    [(lambda _: os.kill(os.getpid(), signal.SIGKILL), "signal 9"), (lambda _: os._exit(3), "code 3")],
)
def test_a_process_that_dies_is_an_error(dataset, die, message):
    with pytest.raises(xl.Error, match=rf"process of map\(<lambda>\).*{message}"):
        list(dataset.map(die, processes=2))
    assert not workers()


def test_an_exit_arrives_as_it_does_from_a_thread_while_the_process_lives_on(dataset):
    def leave(batch):
        threading.Thread(target=threading.Event().wait).start()
        sys.exit("bad config")

    with pytest.raises(SystemExit, match="bad config"), dataset.map(leave, processes=1).to_numpy() as loader:
        list(loader)


def test_a_result_that_cannot_be_sent_back_says_why(dataset):
    def with_a_lock(batch):
        text = type("Text", (str,), {})("a")
        text.lock = threading.Lock()
        return {"id": np.fromiter([text] * 8, object)}

    with pytest.raises(TypeError, match="cannot pickle"):
        list(dataset.map(with_a_lock, processes=1))


def test_a_function_whose_module_only_this_process_can_find(dataset, monkeypatch):
    monkeypatch.setitem(sys.modules, "by_path", module := types.ModuleType("by_path"))
    exec("def keep(batch): return batch", vars(module))
    with pytest.raises(xl.UsageError, match=r"cannot be loaded .*by_path.* sys\.path"):
        list(dataset.map(module.keep, processes=1))


def test_a_function_that_cannot_be_sent_is_refused(dataset):
    lock = threading.Lock()
    with pytest.raises(xl.UsageError, match="cannot be sent"):
        dataset.map(lambda batch: lock and batch, processes=1).to_numpy()


def test_a_dataset_with_a_lambda_pickles(dataset):
    shifted = dataset.map(lambda batch: {"id": batch["id"] + 1})
    assert ids(pickle.loads(pickle.dumps(shifted))) == ids(shifted)


def test_a_script_needs_no_main_guard(dataset, tmp_path):
    script = tmp_path / "train.py"
    script.write_text(f"""
import xloader as xl
print("started")
def double(batch):
    return {{"id": batch["id"] * 2}}
print(sum(batch["id"].sum() for batch in xl.open({dataset.files!r}).batch(8).map(double, processes=2)))
""")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert (done.stdout.split(), done.stderr) == (["started", str(2 * sum(range(90)))], "")
