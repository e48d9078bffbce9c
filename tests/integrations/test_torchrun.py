"""A plain DDP loop under the real `torchrun`: 9 steps an epoch."""

from pathlib import Path

import pytest
from support.jobs import assert_whole_and_different, finish, joined, reports, torchrun

SCRIPT = Path(__file__).with_name("jobs") / "ddp.py"
NEVER = -1


def test_a_killed_job_resumes_on_fewer_ranks_and_on_more(numbered, tmp_path):
    def launch(name, ranks, checkpoint="checkpoint.pt", fatal_step=NEVER):
        (tmp_path / name).mkdir()
        return torchrun(ranks, SCRIPT, numbered, tmp_path / name, tmp_path / checkpoint, fatal_step)

    def outcome(name, ranks):
        each = reports(tmp_path / name, ranks)
        return joined(report["steps"] for report in each), each[0]["weights"]

    finish(launch("unbroken", 2, "none.pt"))
    steps, weights = outcome("unbroken", 2)
    assert_whole_and_different(steps[:9], steps[9:])

    finish(launch("killed", 2, fatal_step=6), succeeds=False)
    assert not list((tmp_path / "killed").iterdir())
    finish(launch("1", 1), launch("3", 3))
    for ranks in (1, 3):
        assert outcome(str(ranks), ranks) == (steps[4:], pytest.approx(weights, abs=1e-5))
