import itertools
from pathlib import Path

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint, OnExceptionCheckpoint
from lightning.pytorch.loops import _FitLoop, fetchers
from support.jobs import assert_whole_and_different, finish, free_ports, joined, planned, reports, start
from support.upstream import rename_method

import xloader as xl

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning", "error::xloader.LoaderWarning")


class Recorder(lightning.LightningModule):
    def __init__(self, estimates=False):
        super().__init__()
        self.weight, self.estimates = torch.nn.Parameter(torch.zeros(())), estimates
        self.epochs, self.validated = {}, []

    @property
    def steps(self):
        return list(itertools.chain(*self.epochs.values()))

    def training_step(self, batch):
        self.epochs.setdefault(self.current_epoch, []).append(batch["id"].tolist())
        return ((self.weight * batch["x"] - batch["y"]) ** 2).mean()

    def validation_step(self, batch):
        self.validated.append(batch["id"].tolist())

    def predict_step(self, batch):
        return batch["id"].tolist()

    def configure_optimizers(self):
        if self.estimates:
            assert self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), 0.05)


def trainer(*callbacks, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(
        accelerator="cpu", callbacks=list(callbacks), enable_checkpointing=bool(callbacks), **quiet, **options
    )


def fit(dataset, *callbacks, validation=None, ckpt_path=None, estimates=False, **options):
    model = Recorder(estimates)
    trainer(*callbacks, **options).fit(model, dataset.to_torch(), validation, ckpt_path=ckpt_path)
    return model


def saver(folder, **when):
    return ModelCheckpoint(folder, "{step}", save_top_k=-1, auto_insert_metric_name=False, **when)


def test_two_epochs_with_validation(train):
    model = fit(train, validation=train.to_torch(), max_epochs=2)
    first, second = planned(train)
    assert_whole_and_different(*model.epochs.values())
    assert model.epochs == {0: first, 1: second}
    assert model.validated == first[:2] + first + second


def test_a_limited_epoch_is_followed_by_a_new_order(train):
    assert fit(train, max_epochs=4, limit_train_batches=3).epochs == {
        epoch: batches[:3] for epoch, batches in enumerate(planned(train, 4))
    }


@pytest.mark.parametrize("limit", [1, 5])
def test_limited_epochs_of_an_endless_stream_follow_each_other_and_resume(train, tmp_path, limit):
    limits = {"max_epochs": 5, "limit_train_batches": limit}
    unbroken = fit(train.repeat(), saver(tmp_path), **limits)
    assert unbroken.steps == list(itertools.chain(*planned(train)))[: 5 * limit]
    assert fit(train.repeat(), ckpt_path=tmp_path / f"{2 * limit}.ckpt", **limits).steps == unbroken.steps[2 * limit :]


def test_predict_rebuilds_the_loader(train):
    class Hooked(Recorder):
        def predict_dataloader(self):
            return train.to_torch()

    assert trainer().predict(Recorder(), train.to_torch()) == planned(train)[0]
    assert trainer().predict(Hooked()) == planned(train)[0]


WHEN = {
    "mid-epoch": ({"every_n_train_steps": 1}, [5, 18]),
    "last batch": ({"every_n_train_steps": 13}, [13, 26]),
    "epoch end": ({"save_on_train_epoch_end": True}, [13, 26]),
    "validation": ({"save_on_train_epoch_end": False}, [13, 26]),
}


@pytest.mark.parametrize("estimates", [False, True], ids=["", "estimated_stepping_batches"])
@pytest.mark.parametrize("limit", [{"max_epochs": 4}, {"max_steps": 52}], ids=["max_epochs", "max_steps"])
@pytest.mark.parametrize(("when", "stops"), WHEN.values(), ids=WHEN)
def test_a_run_that_is_resumed_twice_equals_the_unbroken_one(train, tmp_path, when, stops, limit, estimates):
    def run(name, ckpt_path=None):
        validation = train.take(1).to_torch()
        save = saver(tmp_path / name, **when)
        return fit(train, save, validation=validation, ckpt_path=ckpt_path, estimates=estimates, **limit)

    unbroken = run("0")
    assert unbroken.steps == list(itertools.chain(*planned(train, 4)))
    for number, stop in enumerate(stops):
        resumed = run(str(number + 1), tmp_path / str(number) / f"{stop}.ckpt")
        if number and when == {"every_n_train_steps": 13} and "max_epochs" in limit:
            # Lightning has lost count, and runs one epoch too many with any loader. That one must be new too.
            assert resumed.steps[:26] == unbroken.steps[26:]
            assert resumed.steps[26:] in ([], planned(train, 5)[4])
        else:
            assert resumed.steps == unbroken.steps[stop:]
            assert torch.equal(resumed.weight, unbroken.weight)


@pytest.mark.parametrize("estimates", [False, True])
def test_an_endless_stream_resumes_without_the_batch_fetched_ahead(train, tmp_path, estimates):
    unbroken = fit(train.repeat(), saver(tmp_path, every_n_train_steps=15), max_steps=30)
    resumed = fit(train.repeat(), ckpt_path=tmp_path / "15.ckpt", estimates=estimates, max_steps=30)
    assert resumed.steps == unbroken.steps[15:]


@pytest.mark.parametrize(("when", "stop"), [({"every_n_train_steps": 1}, 6), ({"every_n_epochs": 1}, 4)])
def test_limited_epochs_resume(train, tmp_path, when, stop):
    limits = {"max_epochs": 3, "limit_train_batches": 4}
    unbroken = fit(train, saver(tmp_path, **when), **limits)
    assert fit(train, ckpt_path=tmp_path / f"{stop}.ckpt", **limits).steps == unbroken.steps[stop:]


@pytest.mark.parametrize("endless", [False, True])
def test_a_run_that_max_steps_ended_within_an_epoch_can_be_extended(train, tmp_path, endless):
    steps, checkpoint = [], None
    for limit in (5, 18, 26, 45):
        save = saver(tmp_path / str(limit))
        steps += fit(train.repeat() if endless else train, save, ckpt_path=checkpoint, max_steps=limit).steps
        checkpoint = save.best_model_path
    assert steps == list(itertools.chain(*planned(train, 4)))[:45]


@pytest.mark.parametrize("batch", [3, 16, 40])
@pytest.mark.parametrize("stop", [1, 5, 13])
def test_with_another_batch_the_rest_of_the_epoch_still_comes_once(train, shuffled, tmp_path, batch, stop):
    before = fit(train, saver(tmp_path, every_n_train_steps=stop), max_epochs=1)
    after = fit(shuffled.batch(batch), ckpt_path=tmp_path / f"{stop}.ckpt", max_epochs=2)
    assert_whole_and_different(before.steps[:stop] + after.epochs.get(0, []), after.epochs[1])


@pytest.mark.parametrize("stop", [5, 12, 13])
def test_a_batch_whose_step_failed_comes_again(train, tmp_path, stop):
    def fail(trainer, *_):
        if trainer.global_step == stop:
            raise MemoryError

    with pytest.raises(MemoryError):
        savers = saver(tmp_path), OnExceptionCheckpoint(tmp_path, "failed")
        fit(train, *savers, LambdaCallback(on_train_batch_start=fail), max_epochs=2)
    resumed = fit(train, ckpt_path=tmp_path / "failed.ckpt", max_epochs=2)
    assert resumed.steps == list(itertools.chain(*planned(train)))[stop:]


@pytest.mark.parametrize("limits", [{"max_steps": 1}, {"max_steps": 5}, {"max_epochs": 2, "limit_train_batches": 3}])
def test_the_batch_fetched_ahead_comes_again_after_training_has_ended(train, tmp_path, limits):
    loader, model, first = train.repeat().to_torch(), Recorder(), trainer(**limits)
    first.fit(model, loader)
    first.save_checkpoint(tmp_path / "end.ckpt")
    done, stream = len(model.steps), planned(train)[0]
    resumed = fit(train.repeat(), ckpt_path=tmp_path / "end.ckpt", max_steps=10)
    assert resumed.steps == stream[done:10]
    trainer(max_steps=4).fit(again := Recorder(), loader)
    assert model.steps + again.steps == stream[: done + 4]


def test_renamed_functions_of_the_loop_change_no_rows(train, tmp_path, monkeypatch):
    rename_method(monkeypatch, _FitLoop, "on_advance_start")
    rename_method(monkeypatch, lightning.Trainer, "_run")
    unbroken = fit(train, saver(tmp_path, every_n_train_steps=5), max_epochs=2)
    assert fit(train, ckpt_path=tmp_path / "5.ckpt", estimates=True, max_epochs=2).steps == unbroken.steps[5:]


def test_a_renamed_checkpoint_function_is_an_error_only_under_lightning(train, tmp_path, monkeypatch):
    rename_method(monkeypatch, _FitLoop, "on_save_checkpoint")
    with pytest.raises(xl.UsageError, match=r"on_save_checkpoint.*install lightning 2\."):
        fit(train, saver(tmp_path), max_epochs=1)
    assert train.to_torch().state_dict() == train.state_after(0)


def test_a_missing_attribute_of_the_loop_is_an_error_unless_the_release_predates_it(train, monkeypatch):
    monkeypatch.setattr(_FitLoop, "is_resuming", property(lambda loop: loop.renamed))
    with pytest.raises(xl.UsageError, match="is_resuming"):
        fit(train, max_epochs=1)
    monkeypatch.setattr(lightning, "__version__", "2.4.0")
    assert fit(train, max_epochs=1).steps == planned(train)[0]


def test_a_fetcher_that_hides_its_batches_is_an_error(train, monkeypatch):
    monkeypatch.setattr(lightning.pytorch.loops.utilities, "_PrefetchDataFetcher", fetchers._DataFetcher)
    with pytest.raises(xl.UsageError, match="attribute batches"):
        fit(train.repeat(), max_steps=1)


def test_a_model_parallel_strategy_names_the_data_parallel_rank(shuffled):
    job, model = trainer(max_epochs=1), Recorder()
    job.strategy.device_mesh, job.strategy.distributed_sampler_kwargs = object(), {"rank": 1, "num_replicas": 2}
    job.fit(model, shuffled.shard().batch(8).to_torch())
    assert model.steps == planned(shuffled.shard(1, 2).batch(8))[0]


def test_two_processes_and_a_resume_on_one(numbered, shuffled, tmp_path):
    script = Path(__file__).with_name("jobs") / "lightning_ddp.py"
    # Both processes inherit the RANK that a cluster sets for the node.
    finish(start(script, numbered, tmp_path, RANK="0", MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free_ports(1)[0])))
    epochs = [joined(ranks) for ranks in zip(*reports(tmp_path, 2), strict=True)]
    assert_whole_and_different(*epochs)
    steps = list(itertools.chain(*epochs))
    for stop in (5, 13):
        resumed = fit(shuffled.shard().batch(8), ckpt_path=tmp_path / f"{stop}.ckpt", max_epochs=2)
        assert list(map(sorted, resumed.steps)) == steps[stop:]
