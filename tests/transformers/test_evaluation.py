import numpy as np
import pytest
import torch
import transformers
from support.trainers import ROWS, documents, language_model, packed, summaries, summarizer, trainer_of

import xloader as xl


def squared_errors(rows):
    [batch] = rows.batch(ROWS)
    return (0.5 * batch["x"] - batch["label"]) ** 2


def test_a_dict_of_datasets_is_evaluated_while_training_goes_on(rows, tmp_path):
    parts = {"all": rows.batch(25), "some": rows.slice(0, 9).shuffle(0).batch(4, remainder="pad")}
    given = {"eval_dataset": parts, "compute_metrics": lambda results: {"rows": len(results.label_ids)}}
    trainer = trainer_of(tmp_path, rows.batch(30), given=given, learning_rate=0.0, eval_strategy="steps", eval_steps=1)
    trainer.train()
    assert trainer.model.seen == [list(range(30)), list(range(30, ROWS))]
    for name, count, steps in (("all", ROWS, 3), ("some", 9, 3)):
        logs = [log for log in trainer.state.log_history if f"eval_{name}_loss" in log]
        assert [log[f"eval_{name}_rows"] for log in logs] == [count] * 2
        assert [log[f"eval_{name}_loss"] for log in logs] == pytest.approx([squared_errors(rows)[:count].mean()] * 2)
        ratio = logs[0][f"eval_{name}_samples_per_second"] / logs[0][f"eval_{name}_steps_per_second"]
        assert ratio == pytest.approx(count / steps, rel=0.01)


def test_prediction_without_labels(path, tmp_path):
    output = trainer_of(tmp_path).predict(xl.open(path, columns=["id", "x"]).batch(8))
    assert output.predictions[:, 0].tolist() == list(range(ROWS))
    assert output.label_ids is None
    assert "test_loss" not in output.metrics


def test_an_endless_dataset_needs_a_take(rows, tmp_path):
    endless = xl.mix([rows, rows]).batch(8)
    with pytest.raises(xl.UsageError, match=r"\.take\(steps\)"):
        trainer_of(tmp_path).evaluate(endless)
    assert len(trainer_of(tmp_path).predict(endless.take(3)).predictions) == 24


def test_seq2seq_trains_and_generates(path, tmp_path):
    dataset = summaries(path).batch(20)
    trainer = summarizer(tmp_path, train_dataset=dataset)
    assert trainer.train().global_step == 3
    output, total, count = trainer.predict(dataset), 0.0, 0
    assert len(output.predictions) == ROWS
    for row, text in enumerate(documents()):
        tokens, labels = torch.tensor([text]), torch.tensor([text[3::-1]])
        total, count = total + trainer.model(tokens, labels=labels).loss.item() * labels.numel(), count + labels.numel()
        if row % 10 == 0:
            [alone] = trainer.model.generate(tokens, max_length=5)
            np.testing.assert_equal(output.predictions[row, : len(alone)], alone.numpy())
    assert output.metrics["test_loss"] == pytest.approx(total / count, rel=1e-4)


def test_nothing_is_generated_from_packed_rows(path, tmp_path):
    trainer = summarizer(tmp_path)
    trainer.model, trainer.data_collator = language_model(), transformers.default_data_collator
    with pytest.raises(xl.UsageError, match="no prompt"):
        trainer.predict(packed(path).batch(4))
