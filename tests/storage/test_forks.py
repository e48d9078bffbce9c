"""A fork while requests are under way: the child reads, and exits as it means to."""

import subprocess
import sys
import threading

import pytest
from support.numbered import write_numbered

FORKS = """
import atexit, os, signal, sys, threading, time
import xloader as xl
from xloader.storage.context import ReadContext
from xloader.storage import resolve

dataset, (file, *_) = xl.open(sys.argv[1]).batch(50), resolve(sys.argv[1])
print("opened", flush=True)
sys.stdin.readline()
threading.Thread(target=file.read, args=(ReadContext(), 7, 8), daemon=True).start()
sys.stdin.readline()
if not (child := os.fork()):
    signal.alarm(100)
    atexit.register(print, "goodbye")
    # Their stacks push those of the parent's threads out of libc's cache.
    crowd = [threading.Thread(target=time.sleep, args=(0.1,)) for _ in range(32)]
    [thread.start() for thread in crowd], [thread.join() for thread in crowd]
    try:
        print(sum(len(batch["id"]) for batch in dataset))
    except xl.StorageError as error:
        print(error)
    sys.exit(7)
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
os._exit(0)
"""


def fork_during_a_stall(site, folder):
    site.put_folder(write_numbered(folder, [100] * 4))
    stalled = threading.Event()
    site.proxy.spoil = lambda request: (stalled.set() or "stall") if request.range == "bytes=7-7" else None
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORKS, site.url()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "opened\n"
            print(file=process.stdin, flush=True)
            assert stalled.wait(60)
            site.proxy.spoil = lambda request: None
            return process.communicate("\n", 120)[0].splitlines()
        finally:
            process.kill()


@pytest.mark.skipif(sys.platform != "linux", reason="only glibc lets the child skip its parent's exit handlers")
class TestAFork:
    def test_waits_for_a_request_that_would_leave_the_child_a_lock(self, site, tmp_path):
        assert fork_during_a_stall(site, tmp_path) == ["400", "goodbye", "7"]

    def test_that_cannot_wait_long_enough_gives_an_error_and_no_hang(self, s3, tmp_path, monkeypatch):
        monkeypatch.setenv("XLOADER_TIMEOUT_SECONDS", "0.2")
        message, *ending = fork_during_a_stall(s3, tmp_path)
        assert "forked during a stalled request" in message
        assert ending == ["goodbye", "7"]


@pytest.mark.parametrize("change", ["del pafs.ensure_s3_finalized", "ctypes.CDLL = lambda name: None", ""])
def test_an_exit_keeps_its_status_and_output_with_or_without_the_hook(change):
    script = f"""
import atexit, ctypes, sys, pyarrow.fs as pafs
from xloader.storage import forks
{change}
atexit.register(print, "goodbye")
forks._skip_aws_teardown()
sys.exit(7)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (7, "goodbye\n", "")
