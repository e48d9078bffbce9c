"""One cell of the ceilings suite, or the lines that hold the GIL in it."""

import argparse
from collections import Counter
from dataclasses import replace
from pathlib import Path

from benchmarks.contenders.catalog import xloader
from benchmarks.figures import number
from benchmarks.runner import Runner, Trial
from benchmarks.suites.ceilings import describe
from benchmarks.workloads import FORMATS, WORKLOADS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ceiling", description=__doc__)
    add = parser.add_argument
    add("workload", choices=WORKLOADS, metavar="WORKLOAD", help="such as tabular, or tabular+map")
    add("format", choices=FORMATS)
    add("framework", choices=("numpy", "torch", "tensorflow"))
    add("--data", type=Path, default=Path(".benchmarks"))
    add("--seconds", type=float, default=2, help="of CPU time (%(default)s)")
    add("--threads", type=int, help="xloader's option")
    add("--lines", action="store_true", help="list the lines that hold the GIL instead")
    add("--busy", action="store_true", help="give the number of threads at work instead")
    options = parser.parse_args()

    contender = xloader(options.format, options.framework)
    if options.threads:
        contender = replace(contender, settings=(f"{options.threads} threads",))
    probe = "busy_threads" if options.busy else "lines" if options.lines else "serial"
    arguments = {} if options.busy else {"seconds": options.seconds}
    runner = Runner(options.data.resolve(), 1, options.seconds, 1, [], [], fork=False)
    results = runner.measure(
        {
            probe: Trial(
                contender,
                options.workload,
                f"ceilings:{probe}",
                arguments,
                cores=1 if options.busy else None,
                clocks=True,
            )
        }
    )
    if not results:
        raise SystemExit(1)
    [result] = results[probe].rounds
    if options.busy:
        print(f"{number(result['first'])} threads at work in the first epoch, and {number(result['later'])} later")
    elif options.lines:
        print(f"{sum(result.values())} samples")
        for line, samples in Counter(result).most_common(30):
            print(f"{samples / sum(result.values()):6.1%} {line}")
    else:
        print(f"{number(result['ceiling'])} cores; {describe(result)}")


if __name__ == "__main__":
    main()
