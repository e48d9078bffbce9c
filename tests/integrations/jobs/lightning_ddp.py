"""Lightning starts the second process itself, after the first has made its loader."""

import json
import os
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import xloader as xl
from xloader.runtime import ranks

data, out = map(Path, sys.argv[1:])
epochs = [[], []]
os.sched_getaffinity, ranks.quota_cores = lambda _: range(8), lambda: None


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch):
        assert ranks.default_threads() == 4
        epochs[self.current_epoch].append(batch["id"].tolist())
        return (self.weight - batch["y"]).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.05)


loader = xl.open(data).shuffle(1).shard().batch(4).to_torch()
savers = [
    ModelCheckpoint(out, "{step}", save_top_k=-1, auto_insert_metric_name=False, **when)
    for when in ({"every_n_train_steps": 5}, {"every_n_epochs": 1})
]
trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=2, logger=False, callbacks=savers)
trainer.fit(Model(), loader)
(out / f"{trainer.global_rank}.json").write_text(json.dumps(epochs))
