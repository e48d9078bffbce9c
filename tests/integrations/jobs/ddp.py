"""A plain DDP loop with a global batch of 12. It logs each step, and may be killed in one."""

import json
import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import xloader as xl

data, out, checkpoint = map(Path, sys.argv[1:4])
fatal_step = int(sys.argv[4])
dist.init_process_group("gloo")
rank = dist.get_rank()

torch.manual_seed(0)
model = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.5)
loader = xl.open(data).shuffle(1).shard().batch(12 // dist.get_world_size(), remainder="pad").to_torch()
step = 0
if checkpoint.exists():
    saved = torch.load(checkpoint)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    loader.load_state_dict(saved["loader"])
    step = saved["step"]
parallel = torch.nn.parallel.DistributedDataParallel(model)

steps = []
for epoch in range(loader.state_dict()["epoch"], 2):
    loader.sampler.set_epoch(epoch)
    for batch in loader:
        if step == fatal_step and rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        errors = (parallel(batch["x"][:, None])[:, 0] - batch["y"]).square()
        optimizer.zero_grad()
        (errors * batch["_valid"]).mean().backward()
        optimizer.step()
        step += 1
        steps.append(batch["id"][batch["_valid"]].tolist())
        if fatal_step >= 0 and step % 4 == 0 and rank == 0:
            parts = {"model": model, "optimizer": optimizer, "loader": loader}
            torch.save({name: part.state_dict() for name, part in parts.items()} | {"step": step}, checkpoint)

weights = [model.weight.item(), model.bias.item()]
(out / f"{rank}.json").write_text(json.dumps({"steps": steps, "weights": weights}))
dist.destroy_process_group()
os._exit(0)  # gloo's threads live on, and abort the process if they free their last work while Python shuts down.
