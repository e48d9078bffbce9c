"""Calls a function in a fresh process, so that no measurement inherits another's memory, threads or imports.

That process runs this file as a script, perhaps where there is no xloader, so only the standard library is imported.
"""

import json
import multiprocessing
import os
import pkgutil
import subprocess
import sys
import traceback
from collections.abc import Mapping, Sequence
from typing import Any

_MAX_PROBLEM_LENGTH = 400


class ProcessError(Exception):
    """A call that gave no result. The message is one line, and `stderr` has all that the process wrote there."""

    def __init__(self, problem: str, stderr: str = "") -> None:
        super().__init__(problem)
        self.stderr = stderr


def call_in_process(
    function: str,
    arguments: Mapping[str, object],
    *,
    import_path: Sequence[str],
    variables: Mapping[str, str],
    python: str = sys.executable,
    cores: int | None = None,
    wrapper: Sequence[str] = (),
    timeout: float | None = None,
) -> Any:
    """The result of `function`, which is named as "module:name". It and the keyword `arguments` travel as JSON.

    Args:
        import_path: Folders to import from before the interpreter's own. The current folder is not among those.
        variables: Added to the environment.
        cores: Pins the process to so many cores, on Linux.
        wrapper: A command to run the interpreter under, such as a tracer.
    """
    request = {"function": function, "arguments": arguments, "import_path": import_path, "cores": cores}
    try:
        done = subprocess.run(
            [*wrapper, python, __file__],
            input=json.dumps(request),
            capture_output=True,
            text=True,
            errors="replace",
            env={**os.environ, **variables},
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise ProcessError(f"Its process gave no result in {timeout:g} s.") from None
    if done.returncode or not done.stdout:
        last = (done.stderr.strip().splitlines() or [""])[-1][:_MAX_PROBLEM_LENGTH]
        raise ProcessError(f"Its process ended with status {done.returncode}. {last}".strip(), done.stderr)
    reply = json.loads(done.stdout.splitlines()[-1])
    if "problem" in reply:
        raise ProcessError(reply["problem"], done.stderr)
    return reply["result"]


def _answer_request() -> None:
    request = json.load(sys.stdin)
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [*request["import_path"], *(folder for folder in sys.path if folder != here)]
    if request["cores"]:  # Before any library sizes its thread pools.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: request["cores"]])
    try:
        reply = {"result": pkgutil.resolve_name(request["function"])(**request["arguments"])}
    except Exception as error:
        traceback.print_exc()
        reply = {"problem": f"{type(error).__name__}: {' '.join(str(error).split())[:_MAX_PROBLEM_LENGTH]}"}
    print(f"\n{json.dumps(reply)}", flush=True)

    # Some readers take seconds to stop in the middle of a pass, or never do.
    for worker in multiprocessing.active_children():
        worker.kill()
    os._exit(0)


if __name__ == "__main__":
    _answer_request()
