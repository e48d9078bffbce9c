"""Carries `_valid` through a map, which may move, drop or add rows, so that no stand-in passes for a real row."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xloader.columns import batches
from xloader.columns.values import Batch, Ragged, Value, leaves
from xloader.engine.recipe import VALID
from xloader.errors import UsageError

Mask = NDArray[np.bool_]


class _MaskTrackingBatch(Batch):
    """Notes whether a function looks at the mask."""

    mask_was_read = False

    def __getitem__(self, name: str) -> Any:
        self.mask_was_read |= name == VALID
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


def map_with_mask(call: Callable[[Batch], Batch], batch: Batch, name: str) -> Batch:
    """A batch that has both kinds of rows is mapped again with its real rows alone, which shows where they went."""
    valid = batch[VALID].copy()
    is_mixed = valid.dtype == np.bool_ and valid.ndim == 1 and valid.any() and not valid.all()
    real = _only_rows(batch, valid) if is_mixed else None  # Before the function can write to them.
    result = call(given := _MaskTrackingBatch(batch))
    is_heeded = given.mask_was_read or VALID not in given
    if VALID not in result and batches.row_count(result) == len(valid):
        result[VALID] = batch[VALID]
    elif VALID not in result and not is_heeded and not valid.all():
        raise UsageError(
            f"{name} changed the number of rows without looking at {VALID!r}, so stand-ins would pass for real "
            f"rows. Keep only the rows where it is true, or return a {VALID!r} for the new rows."
        )
    if real is None or not np.array_equal(result.get(VALID, ()), valid):
        return result
    columns = _columns_of(result, len(valid))
    has_moved = _has_moved_a_column(_columns_of(real, int(valid.sum())), columns, valid)
    alone: Batch = {}
    with suppress(Exception):  # The function may take only whole batches.
        alone = call(real)
    if not np.all(alone.get(VALID, True)):
        return result  # It makes a mask of its own.
    alone, rows = _columns_of(alone, int(valid.sum())), _row_keys(columns)
    if columns and _forms(alone) == _forms(columns):
        if (found := _find_rows(_row_keys(alone), rows, valid)) is not None:
            return result | {VALID: found}
        if not is_heeded:  # It draws random numbers or looks at the whole batch. The real rows take their old places.
            order = np.where(valid, len(valid) + np.cumsum(valid) - 1, np.arange(len(valid)))
            return result | batches.join([columns, alone], order)
    # Copies give equal results. If the mask leaves out some result altogether, they have moved.
    if has_moved or (not is_heeded and len(set(compress(rows, valid))) < len(set(rows)) <= valid.sum()):
        raise UsageError(
            f"{name} moved the rows of a batch but not its {VALID!r}, so stand-ins would pass for real rows. "
            f"Return {VALID!r} in the new order too."
        )
    return result


def _find_rows(wanted: list[Hashable], rows: list[Hashable], valid: Mask) -> Mask | None:
    """Marks one of `rows` for each that is `wanted`, if all are there. Those that are `valid` already come first."""
    places: dict[Hashable, list[int]] = defaultdict(list)
    for place in np.argsort(valid, kind="stable").tolist():
        places[rows[place]].append(place)
    found = np.zeros_like(valid)
    for row in wanted:
        if not places[row]:
            return None
        found[places[row].pop()] = True
    return found


def _has_moved_a_column(real: Batch, columns: Batch, valid: Mask) -> bool:
    """Whether some column still has the values that it was given, but the mask now picks others among them."""
    pairs = ((_row_keys(real[name]), _row_keys(columns[name])) for name in real.keys() & columns.keys())
    return any(set(old) == set(new) and Counter(old) != Counter(compress(new, valid)) for old, new in pairs)


def _only_rows(batch: Batch, chosen: Mask) -> Batch:
    columns = _columns_of(batch, len(chosen)) | {VALID: chosen}
    return batch | batches.join([columns], np.flatnonzero(chosen))


def _columns_of(batch: Batch, rows: int) -> Batch:
    """Those that have an entry for each row, without the mask."""
    return {name: value for name, value in batch.items() if name != VALID and batches.row_count({"": value}) == rows}


def _forms(columns: Batch) -> dict[str, Any]:
    return {name: batches.spec_of(value) for name, value in columns.items()}


def _row_keys(columns: Value) -> list[Hashable]:
    return list(zip(*(map(_key, leaf) for leaf in leaves(columns)), strict=True))


def _key(row: Any) -> Hashable:
    if isinstance(row, Ragged) or (isinstance(row, np.ndarray) and row.dtype.hasobject):
        return tuple(map(_key, row))
    return hash(row.tobytes()) if isinstance(row, np.ndarray | np.generic) else row
