"""Batches as torch tensors, from a real `DataLoader`.

`loader.py` has that `DataLoader`. It loops over its `batches`, the `TorchDataset` of `dataset.py`, which is the
engine's `Loader`. `tensors.py` wraps the arrays, and `transfer.py` pins them or sends them to a device.
"""

from xloader.errors import import_extra

import_extra("torch", "torch")

from xloader.facades.torch.loader import TorchLoader, torch_loader  # noqa: E402

__all__ = ["TorchLoader", "torch_loader"]
