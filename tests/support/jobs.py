"""Small numbered data, and real jobs of several processes on loopback."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

ROOT = Path(__file__).parents[2]
ROWS = 100


def write_numbered(folder):
    rng = np.random.default_rng(0)
    x = rng.normal(size=ROWS).astype(np.float32)
    table = pa.table({"id": np.arange(ROWS), "x": x, "y": 3 * x + rng.normal(size=ROWS).astype(np.float32)})
    for part, (start, stop) in enumerate([(0, 45), (45, ROWS)]):
        pq.write_table(table[start:stop], folder / f"part-{part}.parquet", row_group_size=10)
    return folder


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def planned(dataset, epochs=2):
    """Each epoch's batches, from the plain NumPy loader."""
    loader = dataset.to_numpy()
    return [ids(loader) for _ in range(epochs)]


def assert_whole_and_different(*epochs):
    """Each epoch, a list of batches, has every row once, and no two have the same order."""
    orders = [tuple(row for batch in epoch for row in batch) for epoch in epochs]
    assert [sorted(order) for order in orders] == [list(range(ROWS))] * len(epochs)
    assert len(set(orders)) == len(epochs) > 1


def joined(ranks):
    """The rows of each step over all ranks, which must have taken equally many."""
    return [sorted(row for batch in step for row in batch) for step in zip(*ranks, strict=True)]


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def start(*arguments, **variables):
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    variables |= {"PYTHONPATH": f"{ROOT}:{ROOT}/tests", "GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def torchrun(ranks, *arguments):
    meeting = ["--rdzv-backend=static", "--master-addr=127.0.0.1", f"--master-port={free_ports(1)[0]}"]
    return start(
        "-m", "torch.distributed.run", *meeting, "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}", *arguments
    )


def finish(*processes, succeeds=True):
    try:
        for process in processes:
            output, _ = process.communicate(timeout=600)
            assert (process.returncode == 0) == succeeds, output[-6000:]
    finally:
        for process in processes:
            process.terminate()


def reports(folder, ranks):
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(ranks)]
