"""How many cores xloader can use before the GIL or the consumer's thread is busy all the time."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.contenders.catalog import READY_MADE, XLOADER, xloader
from benchmarks.figures import Figure, number
from benchmarks.probes import Result
from benchmarks.runner import Runner, Trial
from benchmarks.workloads import MAIN, MAPPED, WORKLOADS

CORES = 16
ONE_GROUP = ("one-group", "one-group-events")


def describe(spent: Result) -> str:
    times = ", ".join(f"{name} {number(spent[name] * 1e9)}" for name in ("cpu", "gil", "consumer"))
    best = f"; the framework alone allows {number(spent['best'])} cores" if "best" in spent else ""
    return f"ns a row: {times}; the GIL is taken {number(spent['takes'] * 1e3)} times in 1,000 rows{best}"


def ceilings(runner: Runner) -> Iterator[Figure]:
    for name in filter(runner.wants, (name + mapped for name in MAIN for mapped in ("", MAPPED))):
        arguments = {"seconds": runner.seconds / 4}
        least = None if WORKLOADS[name].gives_objects else CORES
        contenders = [*XLOADER, *(READY_MADE.values() if least and name in MAIN else ())]
        trials = {each: Trial(each, name, "ceilings:serial", arguments, clocks=True) for each in contenders}
        results = runner.measure(trials)
        clocks = {each: {clock: runs.median(clock) for clock in runs.rounds[0]} for each, runs in results.items()}
        for each in filter(clocks.__contains__, XLOADER):
            spent = clocks[each]
            if floor := clocks.get(READY_MADE[each.framework]):
                spent["best"] = spent["cpu"] / floor["consumer"]
            yield Figure(name, each.name, spent["ceiling"], "cores", least, note=describe(spent), details=spent)
    many = replace(xloader("parquet", "numpy"), settings=(f"{CORES} threads",))
    for name in filter(runner.wants, ONE_GROUP):
        trial = Trial(many, name, "ceilings:busy_threads", cores=1, clocks=True)
        for runs in runner.measure({name: trial}).values():
            yield Figure(name, f"at work in the first epoch, of {CORES}", runs.median("first"), "threads")
            yield Figure(name, f"at work in later epochs, of {CORES}", runs.median("later"), "threads")
