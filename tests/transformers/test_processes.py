"""One real job of two processes, whose reports all these tests share."""

from pathlib import Path

import numpy as np
import pytest
import transformers
from support.jobs import joined, reports, torchrun
from support.trainers import (
    ROWS,
    Line,
    arguments,
    language_model,
    loss_one_by_one,
    packed,
    summaries,
    summarizer,
    trainer_of,
)

import xloader as xl


@pytest.fixture(scope="module")
def out(path, tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    job = torchrun(2, Path(__file__).with_name("jobs") / "two_processes.py", path, folder)
    try:
        output, _ = job.communicate(timeout=600)
    finally:
        job.terminate()
    assert "SIGKILL" in output and (folder / "killed" / "checkpoint-5").exists(), output[-5000:]
    return folder


@pytest.fixture(scope="module")
def ranks(out):
    return reports(out, 2)


def test_each_row_counts_once_and_in_stored_order(ranks, rows):
    [batch] = rows.batch(ROWS)
    errors = (0.5 * batch["x"] - batch["label"]) ** 2
    for report in ranks:
        for name, result in report["predictions"].items():
            order = result["predicted"]
            assert (sorted(order) if name == "shuffled" else order) == list(range(ROWS)), name
            assert result["eval_ids"] == order, name
            assert result["eval_labels"] == pytest.approx(batch["label"][np.int64(order)].tolist(), rel=1e-5), name
            assert len(result["eval_losses"]) == ROWS
            assert [result["eval_loss"], np.mean(result["eval_losses"])] == pytest.approx([errors.mean()] * 2), name
        assert report["predictions"]["singles"]["eval_losses"] == pytest.approx(errors.tolist(), rel=1e-3)
        assert (report["one row"]["predicted"], report["one row"]["eval_loss"]) == ([0], pytest.approx(errors[0]))
        assert sorted(row for step, _ in report["batchwise"] for row in step) == list(range(ROWS))
        assert [is_last for _, is_last in report["batchwise"]] == [False, False, False, True]


def test_generation_gives_what_one_process_gives(ranks, path, tmp_path):
    alone = summarizer(tmp_path).predict(summaries(path).batch(ROWS))
    assert len(np.unique(alone.predictions, axis=0)) > 3
    assert ranks[0]["generated"] == [alone.predictions.tolist(), pytest.approx(alone.metrics["test_loss"], rel=1e-4)]


def test_a_step_is_that_of_one_batch_with_all_the_rows(ranks, rows, path, tmp_path):
    whole = trainer_of(tmp_path, rows.batch(ROWS))
    expected = pytest.approx([whole.train().training_loss, whole.model.slope.item()])
    assert ranks[0]["steps"] == ranks[1]["steps"] == {"uneven": expected, "stand-ins": expected}
    loss = loss_one_by_one(language_model("llama"), packed(path).batch(3)).item()
    assert ranks[0]["packed"] == pytest.approx([loss, loss], rel=1e-5)


@pytest.mark.parametrize(("batch", "accumulation"), [(8, 2), (4, 4), (4, 2)])
def test_a_run_that_is_killed_in_its_second_epoch_resumes_on_one_process(out, ranks, rows, batch, accumulation):
    unbroken = joined([report["unbroken"] for report in ranks])  # 7 batches an epoch, in 4 optimizer steps.
    assert len(unbroken) == 21
    options = {"num_train_epochs": 3, "gradient_accumulation_steps": accumulation}
    trainer = trainer_of(out / "killed", rows.shuffle(1).batch(batch), **options)
    trainer.train(resume_from_checkpoint=True)
    seen, rest = [row for each in trainer.model.seen for row in each], []
    for step in unbroken[7 + 2 :]:
        rest.append(sorted(seen[: len(step)]))
        del seen[: len(step)]
    assert (rest, seen) == (unbroken[7 + 2 :], [])
    if batch * accumulation == 16:
        assert (trainer.state.global_step, trainer.model.slope.item()) == (12, pytest.approx(ranks[0]["slope"]))


def test_the_stock_trainer_trains_but_cannot_resume_on_another_number_of_processes(out, ranks, rows):
    class Stock(transformers.Trainer):
        def get_train_dataloader(self):
            return rows.shuffle(1).shard().batch(8).to_torch()

    assert sorted(row for step in joined([each["stock"] for each in ranks]) for row in step) == list(range(ROWS))
    with pytest.raises(xl.UsageError, match="cannot find its place"):
        Stock(Line(), arguments(out / "stock")).train(str(out / "stock" / "checkpoint-2"))
