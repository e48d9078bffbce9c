"""Decides whether the calls of a map may overlap: only if it keeps none of its results, and writes to no state."""

from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xloader._native.rows import own_dicts
from xloader.columns.values import Batch
from xloader.engine.guard.kept_arrays import MapCall, Owner
from xloader.engine.guard.snapshot import GENERATORS, Snapshot
from xloader.engine.recipe import Map
from xloader.errors import UsageError
from xloader.runtime.blocking import own_stop
from xloader.runtime.turns import between_seeds, claim_released, claiming, has_claims, holds_claim, runs_alone, turn_of

# More than one, since a call may write to its scratch what is there already.
_UNCHANGED_CALLS = 3
# Results whose owner is unknown are held for so many calls, or two if they are large.
_MAX_TRIAL_CALLS, _MAX_HELD_BYTES = 8, 64 << 20
_MAX_TRIALS = 3
_MAX_OVERLAPPING_CALLS = 32  # So that a call which is stuck does not hold every later result.

_Apply: TypeAlias = Callable[[MapCall, Batch], Batch]
_Arrays: TypeAlias = Sequence[NDArray[Any]]


class StepInDoubt(Exception):
    """Another call may have overwritten a map's result. The step must be made again, from its gather on."""


class _Trial:
    """What a function's calls have shown while they took turns.

    A list, or an array of NumPy's own memory, is not kept if it dies once we drop it. Other memory is not kept if the
    function cannot reach it, and later results lie elsewhere while we hold it. A call that only returns what it was
    given shows neither.
    """

    def __init__(self, is_thread_safe: bool) -> None:
        self.is_passed = self.is_failed = False
        self.state: Snapshot | None = None
        self.changed: set[Hashable] = set()
        self.calls = self._unchanged_calls = 0
        self._has_made_arrays, self._is_state_known = False, is_thread_safe
        self.held: list[NDArray[Any]] = []

    @property
    def watches_state(self) -> bool:
        return not self._is_state_known and self._unchanged_calls < _UNCHANGED_CALLS

    def first_state(self, function: object) -> Snapshot:
        self.state = self.state or Snapshot(function, reads_memory=False, finds_seeding=True)
        return self.state

    def note_state(self, before: Snapshot, after: Snapshot) -> None:
        self.state = after
        self.changed |= (changes := after.changes_since(before))
        self.changed |= after.suspects
        self._unchanged_calls += not changes
        # The first call may load or compile what the others only read.
        if after.suspects or (changes if self.calls else changes & after.buffers.checksums.keys()):
            self._is_state_known = self.is_failed = True

    def note_result(self, call: MapCall) -> None:
        self.is_failed |= self.is_reachable(call.foreign) or bool(_shared(call.foreign, self.held))
        self.held += [] if self._is_over() else call.foreign
        self.calls += 1
        self._has_made_arrays |= call.has_made_arrays

    def is_reachable(self, arrays: _Arrays) -> bool:
        return self.state is not None and self.state.buffers.hold_any(arrays)

    def has_seen_enough(self) -> bool:
        return not self.watches_state and ((self._has_made_arrays and not self.held) or self._is_over())

    def _is_over(self) -> bool:
        is_large = sum(array.nbytes for array in self.held) > _MAX_HELD_BYTES
        return self.calls >= (2 if is_large else _MAX_TRIAL_CALLS)


class MapGuard:
    """Has the calls of a map take turns until it passes a trial.

    If a later result may be memory that it keeps, that result is dropped, and a new trial begins.
    """

    def __init__(self, step: Map) -> None:
        self._step, self._name, self._turn = step, step.name, turn_of(step.function)
        self._is_in_loop = False  # If not, as for `Dataset.rows`, it makes one call, which needs no trial.
        self._trial, self._trials = _Trial(step.is_thread_safe), 1
        self._numbers: set[str] = set()
        self._kept: list[Owner] = []
        self._has_returned_foreign = self._expects_foreign = False
        self._under_way: dict[MapCall, deque[_Arrays]] = {}  # With what others have returned meanwhile.
        self._contested: list[tuple[NDArray[Any], bytes]] = []

    def reseeds(self) -> bool:
        return not self._step.is_thread_safe and GENERATORS in self._trial.first_state(self._step.function).suspects

    def expect_loop(self) -> None:
        self._is_in_loop = True
        if self.reseeds():
            self._trial.is_failed = True
            self._trial.changed.add(GENERATORS)

    def call(self, apply: _Apply, batch: Batch) -> Batch:
        """The function gets dicts that nothing else holds, or what it stores in them would seem kept."""
        call, turn, trial = MapCall(self._name, self._numbers), self._turn, self._trial
        if holds_claim():  # A map asks for rows that have maps of their own.
            if runs_alone(turn):
                return apply(call, own_dicts(batch))
            with claim_released():
                return self.call(apply, batch)
        try:
            turn.overlapping[call] = own_stop()
            if turn.is_exclusive or not trial.is_passed:
                turn.leave(call)
                with turn.taken(self._name, overtakes := not self._is_seen_to_keep()):
                    if not self._passes(trial := self._trial):
                        turn.exclude_overlapping(self._name, overtakes)
                        return self._call_alone(call, apply, batch, overtakes)
                    turn.overlapping[call] = own_stop()
            return self._call_beside_others(call, apply, batch, trial)
        finally:
            turn.leave(call)

    def _is_seen_to_keep(self) -> bool:
        return self._trial.is_failed or any(owner() is not None for owner in self._kept)

    def _passes(self, trial: _Trial) -> bool:
        if not (trial.is_passed or self._trials > _MAX_TRIALS or self._is_seen_to_keep()) and trial.has_seen_enough():
            self._expects_foreign, trial.held = self._has_returned_foreign, []
            trial.is_passed = True
        return trial.is_passed

    def _call_alone(self, call: MapCall, apply: _Apply, batch: Batch, overtakes: bool) -> Batch:
        function, trial = self._step.function, self._trial
        if not self._is_in_loop:
            state = Snapshot(function, reads_memory=False).reached if has_claims() else None
            if "_reseeds" not in (known := vars(self._step)):  # Each such call has a new guard.
                known["_reseeds"] = self.reseeds()
            with claiming(state, overtakes, known["_reseeds"]):
                return apply(call, own_dicts(batch))
        seeds = GENERATORS in trial.changed
        if trial.watches_state:
            with claiming(trial.first_state(function).reached | trial.changed, overtakes, seeds):
                before = Snapshot(function)
                result = apply(call, own_dicts(batch))
                trial.note_state(before, Snapshot(function, reads_code=not trial.calls, finds_seeding=not trial.calls))
        else:
            with claiming(trial.changed, overtakes, seeds):
                result = apply(call, own_dicts(batch))
        if call.foreign and trial.state is None:  # A thread-safe function may keep a buffer too.
            trial.state = Snapshot(function)
        self._note_kept(call)
        trial.note_result(call)
        self._has_returned_foreign |= bool(call.foreign)
        self._refuse_if_overwritten()
        return result

    def _call_beside_others(self, call: MapCall, apply: _Apply, batch: Batch, trial: _Trial) -> Batch:
        if self._expects_foreign:
            self._under_way[call] = deque(maxlen=_MAX_OVERLAPPING_CALLS)
        try:
            result = between_seeds(apply, call, own_dicts(batch))
            if self._note_kept(call) or (call.foreign and self._is_foreign_in_doubt(call, trial)):
                if self._trial is trial:
                    self._trial, self._trials = _Trial(self._step.is_thread_safe), self._trials + 1
                raise StepInDoubt
        finally:
            self._under_way.pop(call, None)
        return result

    def _note_kept(self, call: MapCall) -> bool:
        if kept := call.kept():
            # A call need not return what an earlier one has kept.
            self._kept = [owner for owner in self._kept if owner() is not None][:_MAX_TRIAL_CALLS] + kept
        return bool(kept)

    def _is_foreign_in_doubt(self, call: MapCall, trial: _Trial) -> bool:
        self._has_returned_foreign = True
        if call not in self._under_way or trial.is_reachable(call.foreign):
            return True
        # Each call tells the others before it looks, so of two that overlap, one at least sees the other's.
        for other, told in self._under_way.copy().items():
            if other is not call:
                told.append(call.foreign)
        if not self._under_way[call]:
            return False
        shared = _shared(call.foreign, [array for arrays in list(self._under_way[call]) for array in arrays])
        self._contested += [(array, array.tobytes()) for array in shared]
        return bool(shared)

    def _refuse_if_overwritten(self) -> None:
        """The first of two calls that returned the same memory is gone. Only a change shows that it is no constant."""
        if any(array.tobytes() != before for array, before in self._contested):
            self._contested = []
            raise UsageError(
                f"{self._name} has begun to fill one buffer for several batches, and two threads used it at once, so "
                "an earlier batch may be wrong. Make a new one in each call, or use map(fn, processes=n)."
            )


def _shared(own: _Arrays, others: _Arrays) -> _Arrays:
    return [array for array in own if any(np.may_share_memory(array, other) for other in others)]
