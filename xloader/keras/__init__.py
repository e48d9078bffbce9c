"""`fit` that goes on where a killed run stopped, and `evaluate` that counts each row once on any number of ranks.

Start at `training.py` and `evaluation.py`. Both take their data through `inputs.py` and reach the other processes
through `ranks.py`. `snapshot.py` says what a backup holds, and `backup.py` keeps its file.
"""

from xloader.errors import import_extra

import_extra("keras", "tensorflow")

from xloader.keras.evaluation import evaluate  # noqa: E402
from xloader.keras.training import fit  # noqa: E402

__all__ = ["evaluate", "fit"]
