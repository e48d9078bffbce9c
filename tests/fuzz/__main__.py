"""Fuzzes xloader's own parsers under AddressSanitizer and UndefinedBehaviorSanitizer: `python tests/fuzz`."""

import argparse
import logging
import os
import random
import sys
import tempfile
import time
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
sys.path[:1] = [str(TESTS), str(TESTS.parent)]

from fuzz import sanitizers  # noqa: E402


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help="default: all")
    parser.add_argument("--seconds", type=float, default=600, help="of CPU time, which a busy machine cannot shorten")
    parser.add_argument("--cases", type=int, default=sys.maxsize, help="stop after this many for each target")
    parser.add_argument("--seed", type=int, default=random.getrandbits(32), help="of the first case; then it counts up")
    arguments = parser.parse_args()
    sanitizers.enter(sys.argv)

    from fuzz.targets import TARGETS

    logging.disable(logging.WARNING)
    cases = dict.fromkeys(arguments.targets or TARGETS, 0)
    spent = dict.fromkeys(cases, 0.0)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XLOADER_CACHE"] = scratch
        # A sanitizer ends the process at once, so the case in hand is noted beforehand.
        with open(sanitizers.BUILD / "last-case", "w", buffering=1) as note:
            print(f"Fuzzing from seed {arguments.seed}. To repeat the last case, see {note.name}.", flush=True)
            while sum(spent.values()) < arguments.seconds and min(cases.values()) < arguments.cases:
                name = min((name for name in cases if cases[name] < arguments.cases), key=spent.get)
                seed = arguments.seed + cases[name]
                note.seek(0)
                print(f"python tests/fuzz {name} --seed {seed} --cases 1".ljust(80), file=note)
                started = time.process_time()
                TARGETS[name](random.Random(seed), Path(scratch))
                spent[name] += time.process_time() - started
                cases[name] += 1
    print("Nothing found in", ", ".join(f"{count:,} cases of {name}" for name, count in cases.items()))
    print(f"They took {sum(spent.values()):.0f} seconds of CPU time.")


main()
