"""`loader.dataset`, whose length programs divide by, as in `correct / len(loader.dataset)`."""

from typing import Any, NoReturn

from torch.utils.data import IterableDataset

from xloader.errors import UsageError
from xloader.facades.torch.dataset import TorchDataset


class Rows(IterableDataset[Any]):
    """Stands for the rows of `batches`. A `DataLoader` around it would take batches for rows, and so is refused."""

    def __init__(self, batches: TorchDataset) -> None:
        self.batches = batches

    def __iter__(self) -> NoReturn:
        raise UsageError(
            "loader.dataset only counts the rows, which come in whole batches. Loop over the loader itself, or give "
            "another DataLoader loader.batches and batch_size=None. For Hugging Face's Trainer, give the dataset to "
            "xloader.transformers.Trainer."
        )


class CountedRows(Rows):
    """`Rows` with a length. An endless loader must have no `__len__`, because Keras calls it if it is there."""

    def __len__(self) -> int:
        return self.batches.rows
