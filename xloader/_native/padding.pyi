import numpy as np
from numpy.typing import NDArray

def pad(
    items: NDArray[np.uint8],
    offsets: NDArray[np.int64],
    blank_row: NDArray[np.uint8],
    left: bool,
    keeps_last: bool,
    out: NDArray[np.uint8],
    /,
) -> None:
    """Writes each run of `items` (one item's bytes to a line) as a row of `out`, cut or filled out to `blank_row`."""
