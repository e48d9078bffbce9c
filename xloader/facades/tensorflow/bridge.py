"""The Python side of a `tf.data.Dataset`: a loader whose passes are opened and read by calls from the graph."""

import itertools
import weakref
from collections.abc import Generator
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from xloader.columns import batches, buffers
from xloader.engine.checks import check_loop
from xloader.engine.loader import Loader
from xloader.engine.passes import StepStride
from xloader.engine.pipeline import Bundle
from xloader.engine.prefetch import prefetch_config
from xloader.engine.recipe import Recipe
from xloader.engine.tracker import PEEK_STEPS
from xloader.errors import UsageError
from xloader.facades.tensorflow.interrupts import interruptible
from xloader.facades.tensorflow.probing import probe
from xloader.facades.tensorflow.signature import Signature, declared
from xloader.facades.tensorflow.stacks import Stacks
from xloader.plan.schedule import ResumePoint
from xloader.runtime.call_stack import is_running
from xloader.runtime.frameworks import keras_distribution

Flat = list[NDArray[Any]]


class Bridge(Loader[Flat]):
    """Gives a batch as a flat list of arrays. With `stacks` it gives several, along one more leading axis.

    An endless stream goes on where a loop stopped, which may be within a stack. So with `marks_places`, a last array
    holds each batch's place: its pass's number, and the steps that it completes.
    """

    _takes_strings = True

    def __init__(self, recipe: Recipe, spec: dict[str, Any] | None) -> None:
        super().__init__(recipe, self._flatten)
        self._open: dict[int, Generator[Flat, None, None]] = {}
        self._numbers = itertools.count()
        self._distribution = keras_distribution()
        self._latest: tuple[int, ResumePoint] | None = None
        specs = self._stages.specs
        if spec is not None and not recipe.maps:
            raise UsageError("spec= describes what a map gives, and this dataset has none. Leave it out.")
        if recipe.maps:
            specs = probe(recipe, specs) if spec is None else declared(spec)
        self.signature = Signature(specs, None if recipe.maps else self._constant_rows())
        self._length = self._whole_length()
        stacks = Stacks(self.signature, self._stages.sources[0].decoder.strings)
        self.stacks = stacks if stacks.fits and prefetch_config(self._stages).bundle > 1 else None

    @property
    def marks_places(self) -> bool:
        return self.stacks is not None and self._recipe.repeat is None

    def cardinality(self) -> int:
        schedule, start = self._current_schedule(), self._tracker.start
        check_loop(self._recipe, schedule, start)
        first = schedule.steps_left(start)
        if first is None:
            return tf.data.INFINITE_CARDINALITY
        if first == len(schedule) and (schedule.take is not None or not (start.position or start.epochs_in_pass)):
            return first
        if schedule.repeat is not None:
            raise UsageError(
                "to_tf() cannot start in the middle of a pass, because Keras would take the short first pass for the "
                "length of every epoch. Add .repeat() and give fit() steps_per_epoch, or add .take(steps) after "
                f".resume(), with the {first} steps that are left at most."
            )
        return tf.data.UNKNOWN_CARDINALITY

    def check_job(self, distribution: Any) -> None:
        """Keras keeps its distribution for each thread, so tf.data's threads are told it."""
        world_size = self._current_schedule().sharder.world_size
        if world_size > 1 and getattr(distribution, "auto_shard_dataset", False):
            raise UsageError(
                "Keras would shard this dataset a second time, and lose rows. "
                "Set auto_shard_dataset=False on the keras.distribution."
            )
        if self._whole_length() != self._length or self.signature.rows not in (None, self._constant_rows()):
            raise UsageError(
                f"A job of {world_size} ranks has started since to_tf(), which changes the dataset's length or shapes. "
                "Call to_tf() after the job has started."
            )

    def open_pass(self, *place: NDArray[np.int64]) -> tuple[NDArray[np.int64], np.int64]:
        """A token, and the pass's steps or -1. `place` is that of the latest batch that was taken.

        The token is the pass's number, in memory that tf.data adopts. It goes with the iterator, and ends the pass.
        """
        self.check_job(self._distribution)
        if place and self._latest and self._latest[0] == place[0][0]:
            self._tracker.take_back(self._latest[1], int(place[0][1]))
        token, steps = buffers.empty((1,), np.int64), self._current_schedule().steps_left(self._tracker.start)
        if steps != self._length and is_running(".trainer", "fit"):
            raise UsageError(
                f"The resumed first pass has {steps} batches and later ones {self._length}, but Keras would end every "
                "epoch after as many as the first. Put .take() after .resume(), or leave it out and give fit() "
                "steps_per_epoch."
            )
        token[0] = number = next(self._numbers)
        # Keras looks at a batch before it trains, and a strategy then reads ahead further than a peek may.
        is_peek = is_running(".trainer", "_symbolic_build", "_maybe_symbolic_build")
        self._open[number] = (self._peek() if is_peek else self)._pass(number)
        weakref.finalize(token, self._open.pop, number, None).atexit = False
        return token, np.int64(-1 if steps is None else steps)

    def fetch(self, token: NDArray[np.int64]) -> Flat:
        with interruptible():
            return next(self._open[int(token[0])])

    def _pass(self, number: int) -> Generator[Flat, None, None]:
        start, done = self._tracker.start, 0
        # Only a fetch after these tells a loop from a peek.
        for flat in self._iterate(StepStride(singles=PEEK_STEPS)):
            if self.marks_places:
                steps, done = np.arange(done, done + len(flat[-1])) + 1, done + len(flat[-1])
                flat[-1][:, 0], flat[-1][:, 1] = number, steps
                self._latest = (number, start) if done > PEEK_STEPS else self._latest
            yield flat

    def _flatten(self, bundle: Bundle) -> list[Flat]:
        if self._recipe.maps:
            self.signature.check(bundle.columns)
        if self.stacks:
            places = [np.empty((bundle.steps, 2), np.int64)] if self.marks_places else []
            return [self.stacks.flatten(bundle.columns, bundle.steps) + places]
        return [self.signature.flatten(batch) for batch in batches.split(bundle.columns, bundle.steps)]

    def _whole_length(self) -> int | None:
        return self._current_schedule().steps_left(ResumePoint(0, 0, 1))

    def _constant_rows(self) -> int | None:
        sharder, start = self._current_schedule().sharder, self._tracker.start
        if sharder.rows is None or sharder.remainder != "keep":
            return sharder.batch
        shorts = ((sharder.rows - position) % sharder.step_rows for position in (0, start.position))
        return None if sharder.batch > 1 and any(shorts) else sharder.batch

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_open": {}}
