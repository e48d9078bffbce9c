"""Each way to hand xloader to Hugging Face's own `Trainer` is right or refused."""

import traceback

import numpy as np
import pytest
import transformers
from support.jobs import ids, planned
from support.trainers import Line, arguments, fresh_accelerate  # noqa: F401
from support.upstream import rename_method
from torch.utils.data import DataLoader, IterableDataset

import xloader as xl

REMEDY = r"xloader\.transformers\.Trainer"
OPTIONS = {"num_train_epochs": 3, "gradient_accumulation_steps": 2}


class Stock(transformers.Trainer):
    def __init__(self, folder, loader, prepares=False, **options):
        super().__init__(Line(), arguments(folder, **OPTIONS | options))
        self.loader = self.accelerator.prepare(loader) if prepares else loader

    def get_train_dataloader(self, *dataset):
        return self.loader

    get_eval_dataloader = get_test_dataloader = get_train_dataloader


class OwnWrapper(IterableDataset):
    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        yield from self.loader


@pytest.fixture
def train(shuffled):
    return shuffled.map(lambda batch: batch | {"labels": batch["y"]}).batch(8)


@pytest.fixture
def saved(train, tmp_path):
    Stock(tmp_path, train.to_torch(), save_strategy="steps", save_steps=7 + 2).train()
    return str(tmp_path / "checkpoint-9")


@pytest.mark.parametrize("prepares", [False, True])
def test_the_loader_itself_resumes_in_the_second_epoch(train, saved, tmp_path, prepares):
    trainer = Stock(tmp_path, train.to_torch(), prepares)
    trainer.train(saved)
    _, second, third = planned(train, 3)
    assert trainer.model.seen == second[4:] + third


def test_any_other_resume_is_refused(train, shuffled, saved, tmp_path):
    loaders = [
        shuffled.batch(4).to_torch(),
        train.repeat().to_torch(),
        DataLoader(train.to_torch().batches, batch_size=None),
        DataLoader(train.to_torch().batches, batch_size=None, num_workers=1, multiprocessing_context="fork"),
        DataLoader(OwnWrapper(train.to_torch()), batch_size=None),
    ]
    for loader in loaders:
        with pytest.raises(xl.UsageError, match=f"cannot find its place.*{REMEDY}") as error:
            Stock(tmp_path, loader, max_steps=20).train(saved)
        traceback.clear_frames(error.tb)  # Left to the collector, a DataLoader waits long for its workers.


@pytest.mark.parametrize("workers", [0, 1])
def test_a_wrapper_trains_from_the_start(train, tmp_path, workers):
    trainer = Stock(tmp_path, DataLoader(train.to_torch().batches, batch_size=None, num_workers=workers))
    trainer.train()
    assert trainer.model.seen == [batch for epoch in planned(train, 3) for batch in epoch]


def test_stand_ins_and_packed_batches_are_refused(train, shuffled, tmp_path):
    packed = train.map(lambda batch: dict.fromkeys(["input_ids", "segment_ids", "position_ids"], np.ones((8, 2))))
    for dataset, problem in ((shuffled.batch(8, remainder="pad"), "'_valid'"), (packed, "packed documents")):
        with pytest.raises(xl.UsageError, match=f"{problem}.*{REMEDY}"):
            Stock(tmp_path, dataset.to_torch()).train()


def test_evaluation_and_prediction_are_refused(train, tmp_path):
    trainer = Stock(tmp_path, train.to_torch(), True)
    for call in (trainer.evaluate, trainer.predict):
        with pytest.raises(xl.UsageError, match=f"miscount.*{REMEDY}"):
            call(trainer.loader)
    trainer.args.eval_on_start = True
    with pytest.raises(xl.UsageError, match="miscount"):
        trainer.train()


@pytest.mark.parametrize("is_endless", [False, True])
def test_nothing_passes_for_a_dataset_of_rows(train, tmp_path, is_endless):
    dataset = train.repeat() if is_endless else train
    loader = dataset.to_torch()
    for given in (dataset, loader, loader.batches, loader.dataset):
        trainer = transformers.Trainer(Line(), arguments(tmp_path, max_steps=1), None, given, given)
        for call in (trainer.train, trainer.evaluate):
            with pytest.raises((xl.UsageError, TypeError), match=REMEDY if given is not dataset else "indexed|endless"):
                call()


def test_a_callback_may_loop_over_a_loader_of_its_own(train, saved, tmp_path):
    class Own(transformers.TrainerCallback):
        def on_train_end(self, *given, **others):
            seen.extend(ids(train.to_torch()))

    trainer, seen = Stock(tmp_path, train.to_torch()), []
    trainer.add_callback(Own)
    trainer.train(saved)
    assert seen == planned(train)[0]


def test_other_parts_of_transformers_may_loop_over_a_loader(train):
    from transformers.pipelines.pt_utils import PipelineIterator

    assert ids(PipelineIterator(train.to_torch(), dict, {})) == planned(train)[0]


def test_a_renamed_method_is_an_error(train, tmp_path, monkeypatch):
    rename_method(monkeypatch, transformers.Trainer, "train")
    with pytest.raises(xl.UsageError, match=r"Trainer\.train.*install transformers"):
        Stock(tmp_path, train.to_torch()).train()
