"""What a backup holds: Keras's own file of weights, with one more group for all else on which the run depends."""

import json
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np

from xloader.errors import StateError
from xloader.keras import ranks

VERSION = 1
_GROUP = "xloader"

# What Keras's own callbacks remember from epoch to epoch.
_CALLBACK_STATE = {
    "EarlyStopping": ("wait", "best", "best_epoch", "best_weights"),
    "History": ("epoch", "history"),
    "ModelCheckpoint": ("best",),
    "ReduceLROnPlateau": ("wait", "best", "cooldown_counter"),
    "SwapEMAWeights": ("_ema_weights_in_model",),
}


@dataclass
class Progress:
    """A run that began at `initial_epoch` has done `batches` of `epoch`, and its data goes on from `state`."""

    initial_epoch: int
    epoch: int
    batches: int
    state: dict[str, Any]


def capture(model: keras.Model, callbacks: Sequence[Any], progress: Progress) -> Callable[[Path], None]:
    """Every rank must call this. The function that it returns writes the backup."""
    metrics = _values(model.metrics_variables) if progress.batches else []
    per_rank = ranks.gather({"metrics": metrics, "random": random_state()})

    def write(path: Path) -> None:
        extras = {
            "version": VERSION,
            "progress": asdict(progress),
            "seeds": _values(_seeds(model)),
            "metrics": [sum(parts) for parts in zip(*(each["metrics"] for each in per_rank), strict=True)],
            "random": [each["random"] for each in per_rank],
            "callbacks": {key: _state_of(callback) for key, callback in _keyed(callbacks).items()},
        }
        model.save_weights(path)
        with h5py.File(path, "a") as file:
            group = file.create_group(_GROUP)
            group["json"] = json.dumps(extras, default=lambda value: _store(group, value))

    return write


class Snapshot:
    """A backup that has been fetched to `path` from `url`."""

    def __init__(self, path: Path, url: str) -> None:
        self._path, self._url = path, url
        try:
            with h5py.File(path, "r") as file:
                group = file[_GROUP]
                self._extras = json.loads(group["json"][()], object_hook=lambda value: _load(group, value))
        except (OSError, KeyError, ValueError) as error:
            raise self.refusal(f"it is damaged, or no backup of xloader's ({error})") from None
        if self._extras["version"] > VERSION:
            raise StateError(f"{url} was written by a later release of xloader. Upgrade xloader.")
        self.progress = Progress(**self._extras["progress"])
        self._metrics = self._extras["metrics"] if ranks.placement().rank == 0 else []

    def refusal(self, reason: str) -> StateError:
        return StateError(
            f"Cannot resume from {self._url}: {reason.rstrip('.')}. To start afresh, delete that file or name another "
            "backup_dir."
        )

    def restore(self, model: keras.Model, callbacks: Sequence[Any]) -> None:
        try:
            with warnings.catch_warnings():
                # Keras would go on without the state of an optimizer that is unbuilt or of another kind.
                warnings.filterwarnings("error", "Skipping variable loading")
                model.load_weights(self._path)
            for seed, value in zip(_seeds(model), self._extras["seeds"], strict=True):
                seed.assign(value)
        except (ValueError, UserWarning) as error:
            raise self.refusal(f"it is for another model or optimizer, or one is not built yet. {error}") from None
        if (rank := ranks.placement().rank) < len(self._extras["random"]):
            set_random_state(self._extras["random"][rank])
        for key, callback in _keyed(callbacks).items():
            state = self._extras["callbacks"].get(key)
            if state is not None and hasattr(callback, "load_state_dict"):
                callback.load_state_dict(state)
            elif state is not None:
                vars(callback).update(state)

    def add_metrics(self, model: keras.Model) -> None:
        """Adds the metrics of the epoch's first part, once. TensorFlow builds them only in the first step."""
        variables = model.metrics_variables
        if [tuple(each.shape) for each in variables] == [np.shape(each) for each in self._metrics]:
            for variable, now, before in zip(variables, _values(variables), self._metrics, strict=True):
                variable.assign(now + before)
            self._metrics = []


def random_state() -> list[Any]:
    """The states of torch's generators, from which that back end draws dropout that has no seed."""
    if keras.backend.backend() != "torch":
        return []
    torch = sys.modules["torch"]
    on_device = [torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else []
    return [state.numpy() for state in (torch.get_rng_state(), *on_device)]


def set_random_state(states: Sequence[Any]) -> None:
    if keras.backend.backend() == "torch":
        torch = sys.modules["torch"]
        for set_state, state in zip((torch.set_rng_state, torch.cuda.set_rng_state), states, strict=False):
            set_state(torch.from_numpy(state))


def _seeds(model: keras.Model) -> list[Any]:
    """The states of the layers' seed generators, which `save_weights` leaves out."""
    weights = set(map(id, model.weights))
    return [variable for variable in model.variables if id(variable) not in weights]


def _values(variables: Sequence[Any]) -> list[Any]:
    return [np.array(keras.ops.convert_to_numpy(variable)) for variable in variables]


def _keyed(callbacks: Sequence[Any]) -> dict[str, Any]:
    """By class and count, so that a restart may add or drop a callback of another class."""
    names = [type(callback).__name__ for callback in callbacks]
    return {f"{name} {names[:index].count(name)}": callbacks[index] for index, name in enumerate(names)}


def _state_of(callback: Any) -> Any:
    if hasattr(callback, "state_dict"):
        return callback.state_dict()
    names = [name for kind in type(callback).__mro__ for name in _CALLBACK_STATE.get(kind.__name__, ())]
    return {name: value for name, value in vars(callback).items() if name in names}


def _store(group: h5py.Group, value: Any) -> dict[str, str]:
    """Keeps an array beside the JSON. HDF5 has no bfloat16, which float32 holds exactly."""
    array = keras.ops.convert_to_numpy(value) if keras.ops.is_tensor(value) else np.asarray(value)
    if array.dtype.kind not in "biufV":
        raise TypeError(f"A callback's state_dict() may hold JSON's types and arrays, not {type(value).__name__}.")
    name = str(len(group))
    group[name] = array.astype(np.float32) if array.dtype.kind == "V" else array
    return {"__array__": name}


def _load(group: h5py.Group, value: dict[str, Any]) -> Any:
    return group[value["__array__"]][()] if "__array__" in value else value
