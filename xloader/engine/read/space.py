"""The memory and the scratch space that a loader's windows use."""

import os

from xloader._native.rows import Reservation
from xloader.engine.planning import memories_of
from xloader.engine.read.scratch import ScratchSpace
from xloader.engine.recipe import Recipe

_MAX_RESERVED_BYTES = 1 << 48  # A row count is only a claim.


class ShuffleSpace:
    """Keeps a loader's scratch files and pooled memory from pass to pass, since both are slow to fill when new."""

    def __init__(self, recipe: Recipe) -> None:
        sizes = [
            min(memory, 2 * source.row_set.rows * source.row_set.footprint(source.columns).row_bytes)
            for source, memory in zip(recipe.sources, memories_of(recipe), strict=True)
            if source.seed is not None
        ]
        self._reservation = Reservation(min(sum(sizes), _MAX_RESERVED_BYTES))
        self.scratch = ScratchSpace()
        self.process = os.getpid()
