"""Runs a suite's trials on the rounds and processes of `xloader bench`, with the data and environments they need."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks import clocks, data, environments
from benchmarks.contenders.catalog import Contender, xloader
from benchmarks.forks import ForkServer
from benchmarks.probes import Result
from benchmarks.workloads import WORKLOADS
from xloader.tools.bench.process import ProcessError
from xloader.tools.bench.rounds import ContenderRuns, Key, run_rounds

TIMEOUT_SECONDS = 600
# These warm up before they time. The others measure starts and memory, which a fork would distort.
FORKED_PROBES = ("reading:steady", "training:train", "ceilings:serial")
# A peer with less than this share of a rival's rate in the first round runs no other.
OUTCLASSED = 0.6


@dataclass(frozen=True)
class Trial:
    """One contender on one workload, measured by a `probe` such as "reading:steady"."""

    contender: Contender
    workload: str
    probe: str
    arguments: dict[str, Any] = field(default_factory=dict)
    batch: int | None = None
    cores: int | None = None
    indexed: bool = True  # whether xloader has seen these files before
    clocks: bool = False  # whether the probe uses `benchmarks.clocks`
    imports: tuple[str, ...] = ()  # further modules that the probe uses


@dataclass
class Runner:
    """The command's options, and the trials that have failed so far."""

    data: Path
    rounds: int
    seconds: float
    scale: float
    cases: list[str]
    peers: list[str] | None
    fork: bool = True
    failures: list[str] = field(default_factory=list)
    _warmed: Path | None = None
    _indexed: set[tuple[Path, str]] = field(default_factory=set)
    _servers: dict[tuple[object, ...], ForkServer] = field(default_factory=dict)

    def wants(self, case: str) -> bool:
        return not self.cases or case in self.cases

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()

    def measure(self, trials: Mapping[Key, Trial], rivals: Sequence[Collection[Key]] = ()) -> dict[Key, ContenderRuns]:
        """The runs of those trials that are wanted, and that gave figures.

        Of each group of `rivals`, those that are far behind its fastest run only the first round.
        """

        def go_on(first: dict[Key, ContenderRuns]) -> list[Key]:
            behind = []
            for group in rivals:
                rates = {key: runs.median("rows_per_s") for key, runs in first.items() if key in group and runs.rounds}
                behind += [key for key, rate in rates.items() if rate < OUTCLASSED * max(rates.values())]
            return [key for key in first if key not in behind]

        settings = {
            key: trial.contender.settings_for(WORKLOADS[trial.workload])
            for key, trial in trials.items()
            if self._is_wanted(trial.contender)
        }
        results = run_rounds(
            settings,
            lambda key, setting: self._run(trials[key], setting),
            self.rounds,
            best_by="rows_per_s",
            go_on=go_on,
        )
        return {key: runs for key, runs in results.items() if runs.rounds}

    def _is_wanted(self, contender: Contender) -> bool:
        if self.peers is None or contender.module.startswith("xloader"):
            return True
        return any(contender.name.lower().startswith(peer.lower()) for peer in self.peers)

    def _run(self, trial: Trial, setting: str) -> Result:
        contender = trial.contender
        folder = data.ensure(self.data, trial.workload, self.scale) / contender.format
        self._warm(folder)
        if contender.module == "xloader" and trial.indexed and (folder, trial.workload) not in self._indexed:
            self._indexed.add((folder, trial.workload))
            first_batch = Trial(xloader(contender.format, "numpy"), trial.workload, "reading:from_start", {"epochs": 0})
            self._run(first_batch, "")

        request = {
            "probe": trial.probe,
            "arguments": trial.arguments,
            "module": contender.module,
            "framework": contender.framework,
            "setting": setting,
            "workload": trial.workload,
            "folder": str(folder),
            "batch": trial.batch,
        }
        variables = {"XLOADER_CACHE": str(self.data / "cache")} if trial.indexed else {}
        if trial.clocks:
            variables |= clocks.preload(self.data / "environments")
        try:
            if self.fork and trial.probe in FORKED_PROBES and trial.cores is None:
                return self._call_in_fork(trial, request, variables)
            return environments.call(
                "probes.dispatch:run_probe",
                request,
                variables,
                python=environments.interpreter(self.data, contender.environment),
                cores=trial.cores,
                timeout=TIMEOUT_SECONDS,
            )
        except ProcessError as error:
            self.failures.append(
                environments.describe_failure(f"{contender.name} ({setting}) on {trial.workload}", error)
            )
            print(f"FAILED: {self.failures[-1]}", flush=True)
            raise

    def _call_in_fork(self, trial: Trial, request: dict[str, Any], variables: dict[str, str]) -> Result:
        contender = trial.contender
        # Importing Polars starts threads, which a fork would lose.
        module = "tensors" if contender.module == "polars_loop" else contender.module
        imports = (contender.framework, f"benchmarks.contenders.{module}", *trial.imports)
        key = (*imports, *variables.items())
        if key not in self._servers:
            python = environments.interpreter(self.data, contender.environment)
            self._servers[key] = ForkServer(python, imports, environments.QUIET | variables)
        reply = self._servers[key].call("benchmarks.probes.dispatch:run_probe", request, TIMEOUT_SECONDS)
        if "problem" in reply:
            raise ProcessError(reply["problem"], reply["log"])
        return reply["result"]

    def _warm(self, folder: Path) -> None:
        """Reads the files, so that the first contender finds them in the page cache as the others do."""
        if folder != self._warmed:
            buffer = bytearray(1 << 22)
            for path in {path.stat().st_ino: path for path in folder.iterdir() if path.is_file()}.values():
                with path.open("rb", buffering=0) as file:
                    while file.readinto(buffer):
                        pass
            self._warmed = folder
