"""How a dataset and its copies in a `DataLoader`'s worker processes agree on where a loop starts."""

import os
import pickle
import shutil
import tempfile
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing.util import Finalize
from pathlib import Path

from filelock import FileLock

from xloader.engine.tracker import PassClaim, PassTracker
from xloader.plan.epoch_shuffles import EpochShuffles


@dataclass
class WorkerPass:
    """One loop over a `DataLoader`. The first worker to come binds its start for all.

    If it `is_watched`, the main process reports each batch that is taken. Otherwise the last worker to end ends it.
    """

    claim: PassClaim
    shuffles: EpochShuffles
    workers: int
    is_watched: bool
    joined: set[int] = field(default_factory=set)
    ended: set[int] = field(default_factory=set)


@dataclass
class SharedPosition:
    tracker: PassTracker
    shuffles: EpochShuffles
    rounds: dict[Hashable, WorkerPass] = field(default_factory=dict)

    @property
    def is_amid_a_round(self) -> bool:
        return any(self.tracker.holds(each.claim) for each in self.rounds.values())

    @property
    def watched_claim(self) -> PassClaim | None:
        claims = [each.claim for each in self.rounds.values() if each.is_watched]
        return max(claims, key=lambda claim: claim.number, default=None)

    def opens_a_round(self, key: Hashable, worker: int) -> bool:
        """A key comes again if the program seeds torch before each loop."""
        return key not in self.rounds or worker in self.rounds[key].joined

    def join(self, key: Hashable, worker: int, workers: int, is_watched: bool) -> WorkerPass:
        if self.opens_a_round(key, worker):
            self.leave_rounds()
            self.rounds[key] = WorkerPass(self.tracker.claim(), self.shuffles, workers, is_watched)
        self.rounds[key].joined.add(worker)
        return self.rounds[key]

    def leave_rounds(self) -> None:
        """Before another loop starts. Rounds that a slow worker has yet to join are kept for it."""
        for each in self.rounds.values():
            if not each.is_watched:
                self.tracker.skip(each.claim)
        self.rounds = {key: each for key, each in self.rounds.items() if len(each.joined) < each.workers}

    def end(self, key: Hashable, worker: int) -> None:
        if joined := self.rounds.get(key):
            joined.ended.add(worker)
            if len(joined.ended) == joined.workers:
                self.tracker.finish(self.rounds.pop(key).claim)


class WorkerSharedState:
    """`SharedPosition` in a private temporary folder, which reaches forked and spawned processes alike.

    Workers read it at a loop's start and end, never for a batch. Its lock goes with a process that is killed.
    """

    def __init__(self, notes: SharedPosition) -> None:
        self.owner = os.getpid()
        self._file = Path(tempfile.mkdtemp(prefix="xloader-"), "notes")
        # Unlike `weakref.finalize`, this runs only in the owner, and also when that is itself a child process.
        Finalize(self, shutil.rmtree, (self._file.parent, True), exitpriority=-1)
        self._write(notes)

    @contextmanager
    def open(self) -> Iterator[SharedPosition]:
        with FileLock(self._file.with_name("lock")):
            notes = pickle.loads(self._file.read_bytes())
            yield notes
            self._write(notes)

    def _write(self, notes: SharedPosition) -> None:
        draft = self._file.with_name("draft")
        draft.write_bytes(pickle.dumps(notes))
        draft.replace(self._file)
