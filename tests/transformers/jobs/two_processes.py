"""The `Trainer` on two processes: evaluations, exact steps, an unbroken run, and then one that is killed."""

import gc
import json
import os
import signal
import sys
from pathlib import Path

import pytest
import torch
import transformers
from support.trainers import Line, arguments, language_model, packed, summaries, summarizer, trainer_of

import xloader as xl

gc.freeze()  # The Trainer collects garbage at every start.
path, out = map(Path, sys.argv[1:])
rows, report = xl.open(path), {}


def predicted(dataset, **options):
    def metrics(results):
        parts = (results.predictions, results.label_ids, results.losses)
        joined = [torch.cat(list(map(torch.tensor, part))) if isinstance(part, list) else part for part in parts]
        return {"ids": joined[0][:, 0].tolist(), "labels": joined[1].tolist(), "losses": joined[2].tolist()}

    trainer = trainer_of(out, given={"compute_metrics": metrics}, include_for_metrics=["loss"], **options)
    trainer.log = lambda logs: None
    output = trainer.predict(dataset)
    predictions = output.predictions if isinstance(output.predictions, list) else [output.predictions]
    return {"predicted": [row for part in predictions for row in part[:, 0].tolist()], **trainer.evaluate(dataset)}


report["predictions"] = {
    "unsharded": predicted(rows.batch(8)),
    "lent": predicted(rows.shard().batch(5)),
    "padded": predicted(rows.shard().batch(5, remainder="pad")),
    "singles": predicted(rows.shard().batch(1), eval_accumulation_steps=4),
    "lanes": predicted(rows.shard(lanes=3).batch(8)),
    "buckets": predicted(rows.bucket("input_ids").batch(8)),
    "copies": predicted(rows.shard(0, 1).batch(8)),
    "lists": predicted(rows.batch(5, remainder="pad"), eval_do_concat_batches=False),
    "shuffled": predicted(rows.shuffle(0).batch(8)),
}
report["one row"] = predicted(rows.slice(0, 1).batch(8))

report["batchwise"] = []


def batchwise(results, compute_result):
    report["batchwise"].append([results.predictions[:, 0].tolist(), compute_result])
    return {}


trainer_of(out, given={"compute_metrics": batchwise}, batch_eval_metrics=True).evaluate(rows.batch(8))
output = summarizer(out).predict(summaries(path).batch(13))
report["generated"] = [output.predictions.tolist(), output.metrics["test_loss"]]

report["steps"] = {}
for name, dataset in {"uneven": rows.batch(8), "stand-ins": rows.batch(5, remainder="pad")}.items():
    trainer = trainer_of(out, dataset, gradient_accumulation_steps=9)
    report["steps"][name] = [trainer.train().training_loss, trainer.model.slope.item()]

trainer = trainer_of(out, packed(path).batch(3), language_model("llama"), gradient_accumulation_steps=9)
report["packed"] = [trainer.evaluate(packed(path).batch(3))["eval_loss"], trainer.train().training_loss]


class Stock(transformers.Trainer):
    def get_train_dataloader(self):
        return self.train_dataset

    def get_test_dataloader(self, loader):
        return self.accelerator.prepare(loader)


with pytest.raises(xl.UsageError, match="miscount"):
    Stock(Line(), arguments(out)).predict(rows.shard().batch(8).to_torch())
with pytest.raises(xl.UsageError, match="lose or repeat rows"):
    Stock(Line(), arguments(out), train_dataset=rows.batch(8).to_torch()).train()
stock = Stock(Line(), arguments(out / "stock", save_strategy="steps", save_steps=2))
stock.train_dataset = rows.shuffle(1).shard().batch(4).map(lambda batch: batch | {"labels": batch["x"]}).to_torch()
stock.train()
report["stock"] = stock.model.seen

train, options = rows.shuffle(1).batch(4), {"num_train_epochs": 3, "gradient_accumulation_steps": 2}
unbroken = trainer_of(out, train, **options)
unbroken.train()
report["unbroken"], report["slope"] = unbroken.model.seen, unbroken.model.slope.item()
(out / f"{unbroken.args.process_index}.json").write_text(json.dumps(report))


class Kill(transformers.TrainerCallback):
    def on_substep_end(self, args, state, control, **others):
        if state.global_step == 6:
            torch.distributed.barrier()
            os.kill(os.getpid(), signal.SIGKILL)


trainer_of(out / "killed", train, given={"callbacks": [Kill]}, save_strategy="steps", save_steps=5, **options).train()
