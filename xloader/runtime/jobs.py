"""A process's place in a distributed job, and who says so."""

from enum import IntEnum
from typing import NamedTuple


class Placement(NamedTuple):
    rank: int
    world_size: int


class Precedence(IntEnum):
    """Of two accounts of a job, the one with more authority holds."""

    TASKS = 1  # The variables of MPI or Slurm, whose tasks may also be runs of their own.
    VARIABLES = 2  # Those of a framework's launcher.
    GROUP = 3  # The framework, once its processes have met.
    DATA_PARALLEL = 4  # A trainer that knows which processes must get the same rows.
    USER = 5


class Job(NamedTuple):
    rank: int
    world_size: int
    precedence: Precedence

    @property
    def placement(self) -> Placement:
        return Placement(self.rank, self.world_size)

    @property
    def trains_together(self) -> bool:
        return self.world_size > 1 and self.precedence > Precedence.TASKS
