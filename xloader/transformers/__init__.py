"""Hugging Face's `Trainer` on batched datasets.

`trainer.py` has the methods that it overrides. They take batches from `training.py` and `evaluation.py`, which
`inputs.py` turns into a model's arguments. `packing.py` keeps the documents of a packed batch apart.
"""

from xloader.errors import import_extra

for _module in ("transformers", "torch", "accelerate"):
    import_extra(_module, "transformers")

from xloader.transformers.packing import causal_inputs  # noqa: E402
from xloader.transformers.trainer import Trainer, TrainerMixin  # noqa: E402

__all__ = ["Trainer", "TrainerMixin", "causal_inputs"]
