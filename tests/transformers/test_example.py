import re
import runpy
import shutil
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "packed_lm.py"


def test_the_language_model_learns_and_resumes_to_the_same_loss(tmp_path, monkeypatch, capsys):
    def run():
        monkeypatch.setattr(sys, "argv", ["packed_lm.py", str(tmp_path), "--epochs", "3"])
        runpy.run_path(str(EXAMPLE), run_name="__main__")
        steps, loss = re.findall(r"[\d.]+", capsys.readouterr().out.splitlines()[-1])
        return int(steps), float(loss)

    steps, loss = run()
    assert steps > 30
    assert loss < 1.5
    for later in (30, 40, steps):
        shutil.rmtree(tmp_path / "run" / f"checkpoint-{later}", ignore_errors=True)
    shutil.rmtree(tmp_path / "run" / "checkpoint-10")
    assert run() == (steps, loss)
    assert {each.name for each in (tmp_path / "run").iterdir()} & {"checkpoint-10", "checkpoint-30"} == {
        "checkpoint-30"
    }
