"""Each way of installing gives a package that works outside the checkout. The git URL installs the last commit."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

pytestmark = pytest.mark.install

ROOT = Path(__file__).resolve().parents[1]


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=1200, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout


@pytest.fixture(params=["wheel from the sdist", "git"])
def source(request, tmp_path):
    if request.param == "git":
        if not (ROOT / ".git").exists():
            pytest.skip("this is not a git checkout")
        return f"git+{ROOT.as_uri()}"
    python("-m", "build", "--outdir", tmp_path / "dist", ROOT)
    [wheel] = (tmp_path / "dist").glob("*.whl")
    return wheel


def test_an_installed_package_reads_both_formats_into_both_frameworks(source, tmp_path):
    target = tmp_path / "installed"
    python("-m", "pip", "install", "--no-deps", "--no-cache-dir", "--target", target, source, cwd=tmp_path)

    # The frameworks are this environment's. -S skips its .pth files, through which the checkout would be imported.
    path = os.pathsep.join([str(target), sysconfig.get_path("purelib")])
    check = tmp_path / "check.py"
    check.write_bytes((ROOT / "tests" / "support" / "installed.py").read_bytes())
    output = python("-S", check, "torch", "tf", cwd=tmp_path, env=os.environ | {"PYTHONPATH": path})

    assert Path(output.splitlines()[-1]) == target / "xloader"
    assert (target / "xloader" / "py.typed").exists()
    assert {entry.name.split("-")[0] for entry in target.iterdir()} <= {"xloader", "bin"}
