"""A real MultiWorkerMirroredStrategy job of two workers."""

import json
from pathlib import Path

from support.jobs import assert_whole_and_different, finish, free_ports, ids, joined, reports, start


def test_two_workers_see_each_row_once_and_torch_goes_on_from_their_state(numbered, shuffled, tmp_path):
    cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(2)]}
    configs = (json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in range(2))
    script = Path(__file__).with_name("jobs") / "multi_worker.py"
    finish(*[start(script, numbered, tmp_path, TF_CONFIG=config) for config in configs])
    first, second = reports(tmp_path, 2)
    assert first["lengths"] == second["lengths"] == [13, 13]

    # experimental_distribute_dataset cuts each batch into a step for each worker.
    for way, steps in (("split", 26), ("from function", 13)):
        epochs = [joined([one["rows"], other["rows"]]) for one, other in zip(first[way], second[way], strict=True)]
        assert_whole_and_different(*epochs)
        assert [len(epoch) for epoch in epochs] == [steps, steps]
        assert [each["totals"] for each in first[way]] == [list(map(sum, epoch)) for epoch in epochs]

    assert first["state"] == second["state"]
    for ranks in (1, 4):
        loaders = [
            shuffled.shard(rank, ranks).batch(8 // ranks).resume(first["state"]).to_torch() for rank in range(ranks)
        ]
        assert joined(map(ids, loaders)) == epochs[1][5:]
