"""Accelerate on two processes, with its defaults and with dispatch_batches off."""

import json
import sys
from pathlib import Path

import pytest
import torch
from accelerate import Accelerator, DataLoaderConfiguration, ParallelismConfig
from torch.utils.data import DataLoader

import xloader as xl

data, out = map(Path, sys.argv[1:])
shuffled = xl.open(data).shuffle(1)
train = shuffled.shard().batch(4)
report = {}
for dispatch in (None, False):
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=dispatch))
    model, loader = accelerator.prepare(torch.nn.Linear(1, 1), train.to_torch())
    epochs = report[str(dispatch)] = [[], []]
    for epoch in epochs:
        for batch in loader:
            accelerator.backward(model(batch["x"][:, None]).sum())
            epoch.append(batch["id"].tolist())

    with pytest.raises(xl.UsageError, match=r"Add \.shard\(\)"):
        accelerator.prepare(shuffled.batch(4).to_torch())
    with pytest.raises(xl.UsageError, match="no DataLoader around it"):
        next(iter(accelerator.prepare(DataLoader(train.to_torch().batches, batch_size=None))))

report["gathered"] = []
for batch in accelerator.prepare(shuffled.shard().batch(7, remainder="pad").to_torch()):
    rows, valid = accelerator.gather_for_metrics((batch["id"], batch["_valid"]))
    report["gathered"] += rows[valid].tolist()

# Accelerator itself refuses tensor parallelism on CPUs, so its state is given the configuration.
for name in ("tp_size", "cp_size"):
    accelerator.state.parallelism_config = config = ParallelismConfig(**{name: 2})
    accelerator.state.device_mesh = config.build_device_mesh("cpu")
    loaders = accelerator.prepare(train.to_torch(), shuffled.batch(4).to_torch())
    report[name] = [[batch["id"].tolist() for batch in loader] for loader in loaders]
(out / f"{accelerator.process_index}.json").write_text(json.dumps(report))
accelerator.end_training()
