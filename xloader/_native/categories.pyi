from typing import Any, type_check_only

import numpy as np
from numpy.typing import NDArray

@type_check_only
class Indexer:
    """Writes an id for each value to `out`. An integer counts as its decimal digits."""

    def of_texts(self, data: NDArray[np.uint8], offsets: NDArray[Any], out: NDArray[np.int64], /) -> None:
        """`offsets` are int32 or int64."""

    def of_integers(self, numbers: NDArray[Any], out: NDArray[np.int64], /) -> None:
        """`numbers` are int64 or uint64."""

class Buckets(Indexer):
    """A value's id is its FarmHash Fingerprint64, modulo `count`."""

    def __init__(self, count: int, /) -> None: ...

class Table(Indexer):
    """A value's id is its place among the given ones, from 1, or else 0."""

    def __init__(self, data: NDArray[np.uint8], offsets: NDArray[np.int64], /) -> None: ...
    @property
    def duplicate(self) -> int:
        """The index of the first value that repeats an earlier one, or -1."""
