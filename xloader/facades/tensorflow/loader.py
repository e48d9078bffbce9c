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
from xloader.engine.prefetch import prefetch_config
from xloader.engine.recipe import Recipe
from xloader.engine.stages.collect import Bundle
from xloader.engine.tracker import PEEK_STEPS
from xloader.errors import UsageError
from xloader.facades.tensorflow.bundles import BundleSignature
from xloader.facades.tensorflow.inference import infer_specs
from xloader.facades.tensorflow.signature import Signature, declared_specs
from xloader.integrations import keras
from xloader.integrations.tensorflow import end_wait
from xloader.plan.schedule import ResumePoint
from xloader.runtime.frameworks import keras_distribution
from xloader.runtime.interrupts import on_interrupt

FlatBatch = list[NDArray[Any]]


class GraphLoader(Loader[FlatBatch]):
    """The loader that a tf.data graph calls. Each `fetch` gives flat arrays: of a batch, or with `bundles` of several.

    An endless stream goes on where a loop stopped, which may be within a bundle. So if it `tags_steps`, a last array
    holds a tag for each batch: its pass's number, and the steps that it completes.
    """

    _takes_bytes = True

    def __init__(self, recipe: Recipe, spec: dict[str, Any] | None, like: Signature | None = None) -> None:
        """`like` is the signature of a loader of the same columns, whose dynamic dimensions stay dynamic here."""
        super().__init__(recipe, self._flatten)
        self._open: dict[int, Generator[FlatBatch, None, None]] = {}
        self._kept_tokens: list[NDArray[np.int64]] = []
        self._numbers = itertools.count()
        self._distribution = keras_distribution()
        self.schemas, self._snapshots = [source.schema for source in recipe.sources], recipe.snapshots
        self._latest: tuple[int, ResumePoint] | None = None
        specs, rows_vary = self._stages.specs, False
        if spec is not None and not recipe.maps:
            raise UsageError("spec= describes what a map gives, and this dataset has none. Leave it out.")
        if like:
            specs = like.specs
        elif recipe.maps:
            specs, rows_vary = infer_specs(recipe, specs) if spec is None else (declared_specs(spec), False)
        is_dynamic = recipe.maps or (like and like.rows is None)
        self.signature = Signature(specs, None if is_dynamic else self._constant_rows())
        self._length = self._whole_length()
        self.bundles = BundleSignature(self.signature, rows_vary) if prefetch_config(self._stages).bundle > 1 else None

    @property
    def tags_steps(self) -> bool:
        return self.bundles is not None and self._recipe.repeat is None

    def cardinality(self) -> int:
        """The length that every pass will have, in tf.data's terms."""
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
        """Refuses a job that the dataset does not fit. Keras keeps its `distribution` by thread, so it is passed."""
        world_size = self._current_schedule().sharder.world_size
        if self._recipe.snapshots != self._snapshots:
            raise UsageError("A backup has moved this dataset to an earlier snapshot of its table. Call to_tf() again.")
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

    def open_pass(self, *tag: NDArray[np.int64]) -> tuple[NDArray[np.int64], np.int64]:
        """Starts a pass, and returns its token and its steps or -1. `tag` is that of the last batch that was taken.

        The token is the pass's number, in memory that tf.data adopts. It goes with the iterator, and ends the pass.
        """
        self.check_job(self._distribution)
        if tag and self._latest and self._latest[0] == tag[0][0]:
            self._tracker.take_back(self._latest[1], int(tag[0][1]))
        is_building = keras.is_building()
        if not is_building:
            keras.start_pass(self)
        token, steps = buffers.empty((1,), np.int64), self._current_schedule().steps_left(self._tracker.start)
        if steps != self._length and keras.is_fitting():
            raise UsageError(
                f"The resumed first pass has {steps} batches and later ones {self._length}, but Keras would end every "
                "epoch after as many as the first. Put .take() after .resume(), or leave it out and give fit() "
                "steps_per_epoch."
            )
        token[0] = number = next(self._numbers)
        self._open[number] = (self._peek() if is_building else self)._pass(number)
        weakref.finalize(token, self._open.pop, number, None).atexit = False
        return token, np.int64(-1 if steps is None else steps)

    def open_kept_pass(self, *tag: NDArray[np.int64]) -> tuple[NDArray[np.int64], np.int64]:
        """For tf.data's debug mode, which copies the token. A pass that is left then stays open with the loader."""
        token, steps = self.open_pass(*tag)
        self._kept_tokens.append(token)
        return token, steps

    def fetch(self, token: NDArray[np.int64]) -> FlatBatch:
        with on_interrupt(end_wait):
            return next(self._open[int(token[0])])

    def _pass(self, number: int) -> Generator[FlatBatch, None, None]:
        start, done = self._tracker.start, 0
        # Only a fetch after these tells a loop from a peek.
        for flat in self._iterate(StepStride(singles=PEEK_STEPS)):
            if self.tags_steps:
                steps, done = np.arange(done, done + len(flat[-1])) + 1, done + len(flat[-1])
                flat[-1][:, 0], flat[-1][:, 1] = number, steps
                self._latest = (number, start) if done > PEEK_STEPS else self._latest
            yield flat

    def _flatten(self, bundle: Bundle) -> list[FlatBatch]:
        if self._recipe.maps:
            self.signature.check(bundle.columns)
        if self.bundles is None:
            return [self.signature.flatten(batch) for batch in batches.split(bundle.columns, bundle.steps)]
        together = self.bundles.flatten(bundle.columns, bundle.steps)
        apart = (self.bundles.flatten(batch, 1) or [] for batch in batches.each_step(bundle.columns, bundle.steps))
        steps = 1 if together is None else bundle.steps
        return [
            [*flat, np.empty((steps, 2), np.int64)] if self.tags_steps else flat
            for flat in (apart if together is None else [together])
        ]

    def _whole_length(self) -> int | None:
        return self._current_schedule().steps_left(ResumePoint(0, 0, 1))

    def _constant_rows(self) -> int | None:
        """The rows of a batch, unless a last one may be short."""
        sharder, start = self._current_schedule().sharder, self._tracker.start
        if sharder.rows is None or sharder.remainder != "keep":
            return sharder.batch
        shorts = ((sharder.rows - position) % sharder.step_rows for position in (0, start.position))
        return None if sharder.batch > 1 and any(shorts) else sharder.batch

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_open": {}}
