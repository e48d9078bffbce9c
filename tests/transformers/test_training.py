import json
import subprocess
import sys

import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from support.jobs import planned
from support.trainers import ROWS, Line, arguments, trainer_of

import xloader as xl
from xloader.transformers import Trainer, TrainerMixin

SAVING = {"save_strategy": "steps", "save_steps": 1}


@pytest.fixture
def train(rows):
    """7 steps an epoch, the last one short."""
    return rows.shuffle(1).batch(8)


def flat(batches):
    return [row for batch in batches for row in batch]


def test_the_counts_follow_the_datasets_batch_size(rows, tmp_path):
    train = rows.shuffle(1).batch(5)
    trainer = trainer_of(tmp_path, train, num_train_epochs=2, gradient_accumulation_steps=3, logging_steps=4)
    metrics = trainer.train().metrics
    assert trainer.model.seen == flat(planned(train))
    assert [(log["step"], log["epoch"]) for log in trainer.state.log_history] == [(4, 1), (8, 2), (8, 2)]
    assert trainer.state.train_batch_size == trainer.args.per_device_train_batch_size == 5
    assert trainer.get_total_train_batch_size(trainer.args) == 15
    assert metrics["train_samples_per_second"] * metrics["train_runtime"] == pytest.approx(2 * ROWS, abs=0.1)


@pytest.mark.parametrize("remainder", ["keep", "pad"])
def test_rows_of_uneven_batches_weigh_the_same(rows, tmp_path, remainder):
    whole = trainer_of(tmp_path, rows.batch(ROWS))
    parts = trainer_of(tmp_path, rows.batch(25, remainder=remainder), gradient_accumulation_steps=3)
    assert parts.train().training_loss == pytest.approx(whole.train().training_loss)
    assert flat(parts.model.seen) == list(range(ROWS))
    torch.testing.assert_close(parts.model.slope, whole.model.slope)


def test_a_loss_function_gets_the_count_of_the_whole_step(rows, tmp_path):
    def loss(outputs, labels, num_items_in_batch):
        return ((outputs["logits"][:, 1] - labels) ** 2).sum() / num_items_in_batch

    whole = trainer_of(tmp_path, rows.batch(ROWS))
    parts = trainer_of(tmp_path, rows.batch(25), given={"compute_loss_func": loss}, gradient_accumulation_steps=3)
    assert parts.train().training_loss == pytest.approx(whole.train().training_loss)
    assert parts.evaluate(rows.batch(25))["eval_loss"] == pytest.approx(whole.evaluate(rows.batch(ROWS))["eval_loss"])


SHAPES = {
    "epochs": (lambda rows: rows.shuffle(1).batch(8), {"num_train_epochs": 2.5}),
    "steps": (lambda rows: rows.shuffle(1).batch(8), {"max_steps": 7}),
    "repeat": (lambda rows: rows.shuffle(1).batch(16).repeat(2), {"num_train_epochs": 2}),
    "endless": (lambda rows: rows.shuffle(1).batch(16).repeat(), {"max_steps": 4}),
    "take": (lambda rows: rows.shuffle(1).batch(8).repeat().take(5), {"num_train_epochs": 3}),
    "bucket": (lambda rows: rows.shuffle(1).bucket("input_ids", pool=4).batch(8), {"max_steps": 4}),
    "mix": (lambda rows: xl.mix([rows.slice(0, 9).shuffle(1), rows.slice(9)]).batch(8), {"max_steps": 4}),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_checkpoint_resumes_with_the_unbroken_runs_rows(rows, tmp_path, shape):
    make, options = SHAPES[shape]
    options = options | {"gradient_accumulation_steps": 3, "logging_steps": 1}
    unbroken = trainer_of(tmp_path, make(rows), **options | SAVING)
    used = []
    unbroken.add_callback(On("step_end", lambda state, control: used.append(len(unbroken.model.seen))))
    unbroken.train()
    loader = make(rows).to_numpy()
    expected = (batch["id"].tolist() for _ in range(3) for batch in loader)
    assert unbroken.model.seen == [next(expected) for _ in range(used[-1])]
    for step, batches in enumerate(used, 1):
        resumed = trainer_of(tmp_path, make(rows), restore_callback_states_from_checkpoint=step == 2, **options)
        resumed.train(tmp_path / f"checkpoint-{step}")
        assert resumed.model.seen == unbroken.model.seen[batches:]
        assert resumed.model.slope == unbroken.model.slope
        assert (resumed.state.global_step, resumed.state.epoch) == (len(used), unbroken.state.epoch)


class On(transformers.TrainerCallback):
    def __init__(self, event, act):
        setattr(self, f"on_{event}", lambda args, state, control, **others: act(state, control))


def test_a_resume_reads_no_skipped_batch(rows, tmp_path):
    read = []
    train = rows.batch(8).map(lambda batch: read.extend(batch["id"].tolist()) or batch)
    trainer_of(tmp_path, train, num_train_epochs=2, **SAVING).train()
    read.clear()
    trainer_of(tmp_path, train, num_train_epochs=2).train(tmp_path / "checkpoint-11")
    assert sorted(read) == list(range(32, ROWS))


@pytest.fixture(scope="module")
def saved(path, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    train = xl.open(path).shuffle(1).batch(8)
    trainer_of(folder, train, num_train_epochs=2, gradient_accumulation_steps=2, **SAVING).train()
    return folder


@settings(max_examples=15)
@given(step=st.integers(1, 7), batch=st.integers(3, 60), accumulation=st.integers(1, 4))
def test_another_global_batch_gets_the_remaining_rows_once(path, saved, step, batch, accumulation):
    rows = xl.open(path).shuffle(1)
    options = {"gradient_accumulation_steps": accumulation, "logging_strategy": "epoch"}
    trainer = trainer_of(saved, rows.batch(batch), num_train_epochs=3, **options)
    trainer.train(saved / f"checkpoint-{step}")
    assert flat(trainer.model.seen) == flat(flat(planned(rows.batch(8), 3)))[step // 4 * ROWS + step % 4 * 16 :]
    assert trainer.state.global_step == trainer.state.max_steps
    assert [log["epoch"] for log in trainer.state.log_history if "loss" in log] == [1, 2, 3][step // 4 :]


def test_a_dataset_that_is_resumed_already_goes_on(train, tmp_path):
    trainer = trainer_of(tmp_path, train.resume(train.state_after(7 + 4)), num_train_epochs=2)
    trainer.train()
    assert trainer.model.seen == flat(planned(train, 3))[11:]
    assert trainer.state.max_steps == 10


@pytest.mark.parametrize("event", ["step_begin", "pre_optimizer_step", "step_end"])
def test_a_checkpoint_on_a_signal_leaves_out_what_was_only_fetched(train, tmp_path, event):
    def request(state, control):
        callback = next(each for each in trainer.callback_handler.callbacks if hasattr(each, "jit_manager"))
        callback.jit_manager.is_checkpoint_requested = state.global_step == 2

    options = {"num_train_epochs": 2, "gradient_accumulation_steps": 3}
    trainer = trainer_of(tmp_path, train, enable_jit_checkpoint=True, **options)
    trainer.callback_handler.callbacks.insert(0, On(event, request))
    trainer.train()
    resumed = trainer_of(tmp_path, train, **options)
    resumed.train(tmp_path / "checkpoint-2")
    assert resumed.model.seen == flat(planned(train))[6:]


def test_an_epoch_that_is_ended_early_is_followed_by_the_next(train, tmp_path):
    stop = {"callbacks": [On("step_end", lambda state, control: setattr(control, "should_epoch_stop", True))]}
    trainer = trainer_of(tmp_path, train, given=stop, num_train_epochs=3, save_strategy="epoch")
    trainer.train()
    assert trainer.model.seen == [epoch[0] for epoch in planned(train, 3)]
    resumed = trainer_of(tmp_path, train, given=stop, num_train_epochs=3)
    resumed.train(tmp_path / "checkpoint-1")
    assert resumed.model.seen == trainer.model.seen[1:]
    endless = trainer_of(tmp_path, train.repeat(), given=stop, max_steps=4)
    endless.train()
    assert endless.model.seen == planned(train)[0][:4]


def test_checkpoints_that_were_cut_off_are_passed_over_or_refused(train, tmp_path):
    (tmp_path / "checkpoint-1").mkdir()
    with pytest.raises(xl.StateError, match="no whole checkpoint"), pytest.warns(xl.LoaderWarning):
        trainer_of(tmp_path, train).train(True)
    (tmp_path / "checkpoint-1").rmdir()
    trainer_of(tmp_path, train, **SAVING).train(True)
    (tmp_path / "checkpoint-7" / "trainer_state.json").unlink()
    for file in ("checkpoint-6/trainer_state.json", "checkpoint-5/rng_state.pth"):
        (tmp_path / file).write_bytes((tmp_path / file).read_bytes()[:-100])
    trainer = trainer_of(tmp_path, train)
    with pytest.raises(xl.StateError, match="checkpoint-6 was not written to its end"):
        trainer.train(tmp_path / "checkpoint-6")
    with pytest.warns(xl.LoaderWarning, match="passed over"):
        trainer.train(True)
    assert trainer.model.seen == planned(train)[0][4:]


def test_a_checkpoint_that_is_cut_off_while_it_is_written_over_is_refused(train, tmp_path, monkeypatch):
    trainer_of(tmp_path, train, **SAVING).train()
    trainer = trainer_of(tmp_path, train, **SAVING)
    monkeypatch.setattr(trainer, "_save_optimizer_and_scheduler", sys.exit)
    with pytest.raises(SystemExit):
        trainer.train()
    with pytest.raises(xl.StateError, match="not written to its end"):
        trainer_of(tmp_path, train).train(tmp_path / "checkpoint-1")


def test_a_checkpoint_without_the_state_or_of_other_data(rows, train, tmp_path):
    plain = [{"id": row, "x": 1.0, "label": 1.0} for row in range(ROWS)]
    trainer_of(tmp_path / "plain", plain, max_steps=9, **SAVING).train()
    trainer_of(tmp_path / "other", rows.shuffle(2).batch(8), max_steps=9, **SAVING).train()
    for folder, problem in (("plain", "which rows were used"), ("other", "seed is 2")):
        with pytest.raises(xl.StateError, match=f"{problem}.*ignore_data_skip"):
            trainer_of(tmp_path / folder, train, max_steps=12).train(True)
        trainer = trainer_of(tmp_path / folder, train, max_steps=12, ignore_data_skip=True, **SAVING)
        trainer.train(True)
        assert trainer.model.seen == planned(train)[1][:3]
        state = json.loads((tmp_path / folder / "checkpoint-12" / "trainer_state.json").read_text())
        assert state["stateful_callbacks"]["xloader"] == train.state_after(7 + 3)


def test_what_cannot_work_is_refused(rows, train, tmp_path, monkeypatch):
    for loader in (train.to_torch(), train.to_torch().batches, train.to_torch().dataset, train.to_numpy()):
        with pytest.raises(xl.UsageError, match="the dataset itself"):
            trainer_of(tmp_path, loader)
    for dataset, problem in (
        (rows, r"\.batch\(n\)"),
        (train.shard(0, 2), "shard 0 of 2"),
        (train.take(0), "no batches"),
    ):
        with pytest.raises(xl.UsageError, match=problem):
            trainer_of(tmp_path, dataset).train()
    with pytest.raises(ValueError, match="max_steps"):
        trainer_of(tmp_path, train.repeat())
    with pytest.raises(xl.UsageError, match="auto_find_batch_size"):
        trainer_of(tmp_path, train, auto_find_batch_size=True).train()
    with pytest.raises(xl.UsageError, match="first base"):
        type("Late", (transformers.Trainer, TrainerMixin), {})

    class Wrapping(Trainer):
        def get_train_dataloader(self):
            return list(super().get_train_dataloader())

    with pytest.raises(xl.UsageError, match="has replaced"):
        Wrapping(Line(), arguments(tmp_path), train_dataset=train).train()
    monkeypatch.delattr(transformers.Trainer, "_init_training_state")
    with pytest.raises(xl.UsageError, match=r"Trainer\._init_training_state.*install transformers"):
        trainer_of(tmp_path, train)


def test_the_import_names_the_extra():
    script = "import sys; sys.modules['transformers'] = None; import xloader.transformers"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=600)
    assert 'pip install "xloader[transformers]"' in done.stderr
