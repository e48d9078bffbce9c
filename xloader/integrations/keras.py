"""Keras, which looks at batches before it trains, counts epochs in its own way, and takes no loader's state."""

import sys
import weakref
from dataclasses import dataclass
from typing import Any

from xloader.engine.loader import Loader
from xloader.errors import UsageError
from xloader.integrations import probes
from xloader.plan.schedule import ResumePoint, Schedule
from xloader.runtime.call_stack import direct_caller, frames_in, is_in, running_instance

_USE_FIT = "Call xloader.keras.fit(model, data, backup_dir=..., save_freq=...) in place of model.fit and that callback."
# The arguments of `fit`, and the epoch at which `BackupAndRestore` makes it start.
_FIT_VARIABLES = probes.Attributes(
    probes.KERAS, ("callbacks", "initial_epoch", "steps_per_epoch", "self._initial_epoch")
)


@dataclass(frozen=True)
class _FitStart:
    """A `fit`, known by its `callbacks`, began Keras's `epoch` at `point`. Each of its epochs takes `steps`."""

    callbacks: weakref.ref[Any]
    epoch: int
    point: ResumePoint
    steps: int | None


_latest_fits: weakref.WeakKeyDictionary[Loader[Any], _FitStart] = weakref.WeakKeyDictionary()
_positioned: weakref.WeakSet[Loader[Any]] = weakref.WeakSet()


def is_calling() -> bool:
    return is_in(direct_caller(), "keras")


def is_fitting() -> bool:
    return probes.KERAS_FIT.find(any_thread=True) is not None


def is_building() -> bool:
    """Whether Keras takes batches only to build a model.

    The rule for peeks does not cover that: those batches may be all that an epoch has left, and a strategy reads
    further ahead than a peek may.
    """
    model = running_instance("keras", "Model", any_thread=True)
    if model is None:
        return False
    if (backend := _backend()) == "tensorflow":
        distribute = sys.modules["tensorflow"].distribute
        has_strategy = distribute.has_strategy() or model.distribute_strategy is not distribute.get_strategy()
        builds = [probes.KERAS_BUILD_ON_TENSORFLOW] if has_strategy else []
    else:
        builds = [probes.KERAS_BUILD, probes.KERAS_BUILD_ON_JAX] if backend == "jax" else [probes.KERAS_BUILD]
    return any(probe.find(any_thread=True) for probe in builds)


def is_converting(must_not_prefetch: bool) -> bool:
    """Whether Keras takes a `DataLoader`'s batches only to learn their shapes, for a `tf.data.Dataset` around it."""
    call = probes.KERAS_CONVERSION.find() if _backend() == "tensorflow" else None
    if call and must_not_prefetch and "get_tf_dataset" not in vars(call.self):  # `turn_off_prefetch` was not reached.
        raise probes.KERAS.unsupported("a way to turn off the prefetch around to_torch(), which to_tf() does without,")
    return call is not None


def turn_off_prefetch() -> None:
    """Called as Keras receives an endless `DataLoader`, which it wraps in `tf.data.Dataset.from_generator`.

    tf.data would add a prefetch to that, and the next `fit` would miss the batches left in it.
    """
    if is_calling() and _backend() == "tensorflow" and (call := probes.KERAS_ADAPTER.find()):
        probes.wrap_method(call.self, "get_tf_dataset", _without_prefetch)


def note_position(loader: Loader[Any]) -> None:
    """The user has named the loader's next epoch, so `initial_epoch` must not move it."""
    _positioned.add(loader)


def start_pass(loader: Loader[Any]) -> None:
    """Called before a pass. If it is the first that a `fit` trains on, moves the loader to the epoch of that `fit`."""
    call = probes.KERAS_FIT.find(any_thread=True)
    if call is None or not _is_training():
        return
    _FIT_VARIABLES.check(call, "the variable {} of keras:Model.fit")
    public, latest = sys.modules["keras"].callbacks, _latest_fits.get(loader)
    if not isinstance(call.callbacks, public.CallbackList) or (latest and latest.callbacks() is call.callbacks):
        return
    backups = [each for each in call.callbacks.callbacks if isinstance(each, public.BackupAndRestore)]
    if any(each.save_freq != "epoch" for each in backups):
        raise UsageError(
            "keras.callbacks.BackupAndRestore with a number as save_freq saves weights within an epoch, but restarts "
            f"at that epoch's first batch, which would repeat rows. {_USE_FIT}"
        )
    steps = call.steps_per_epoch
    if loader._current_schedule().steps_left(loader._tracker.start) is None:
        steps = whole_executions(call.self, steps) if steps else call.callbacks.params.get("steps")
    epoch, is_restored = call.self._initial_epoch or call.initial_epoch, bool(backups and call.self._initial_epoch)
    follow_fit(loader, call.callbacks, epoch, steps, is_restored=is_restored)


def follow_fit(
    loader: Loader[Any], callbacks: object, epoch: int, steps: int | None, *, is_restored: bool = False
) -> None:
    """Moves the loader to where a `fit` that starts at `epoch` would be, had it run the epochs before.

    A loader that the user has placed, or that an earlier `fit` has moved, is there already, unless a backup has changed
    the epoch behind the user's back.
    """
    schedule, tracker, latest = loader._current_schedule(), loader._tracker, _latest_fits.get(loader)
    point = tracker.start
    if loader in _positioned or (tracker._resumed and not latest):
        if is_restored:
            point = _after_epochs(schedule, ResumePoint(0, 0, point.lanes), epoch, steps)
        if (point.epoch, point.position) < (tracker.start.epoch, tracker.start.position):
            raise UsageError(
                f"keras.callbacks.BackupAndRestore has restored {epoch} epochs, but the data was told to start later "
                f"than that, so there is no telling where it had got to. {_USE_FIT}"
            )
    elif not latest:
        point = _after_epochs(schedule, point, epoch, steps)
    elif is_restored and epoch >= latest.epoch:
        point = _after_epochs(schedule, latest.point, epoch - latest.epoch, latest.steps)
    tracker.go_on_from(point)
    _positioned.discard(loader)
    _latest_fits[loader] = _FitStart(weakref.ref(callbacks), epoch, point, steps)


def whole_executions(model: Any, steps: int) -> int:
    """The batches that Keras takes from an endless stream for `steps`: it never cuts an execution short."""
    return steps + -steps % int(model.steps_per_execution)


def _after_epochs(schedule: Schedule, point: ResumePoint, epochs: int, steps: int | None) -> ResumePoint:
    is_endless = schedule.steps_left(point) is None
    if is_endless and steps:
        return schedule.after(point, epochs * steps)
    if epochs and steps and steps != len(schedule):
        raise UsageError(
            f"fit() starts after {epochs} epochs of steps_per_epoch={steps}, but a pass over the data has "
            f"{len(schedule)} batches. Add .repeat() before to_tf() or to_torch(), or leave steps_per_epoch out."
        )
    return schedule.skip_passes(point, epochs)


def _is_training() -> bool:
    """Whether the running `fit` itself wants batches, and not its validation or one of its callbacks."""
    callback_list = sys.modules["keras"].callbacks.CallbackList
    return not any(
        frame.f_code.co_name in ("evaluate", "predict") or isinstance(frame.f_locals.get("self"), callback_list)
        for frame in frames_in("keras", any_thread=True)
    )


def _without_prefetch(adapter: object, dataset: Any) -> Any:
    options = sys.modules["tensorflow"].data.Options()
    options.experimental_optimization.inject_prefetch = False
    return dataset.with_options(options)


def _backend() -> str:
    return sys.modules["keras"].backend.backend()
