"""What an order is worth: the labels in its batches, and the accuracy of a model that trains in it."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks import sorted_data
from benchmarks.shuffling.readers import BATCH

HIDDEN_UNITS = 128
TEST_ROWS_PER_LABEL = 500


@dataclass(frozen=True)
class Score:
    labels: float  # distinct ones in a full batch, on average
    accuracy: float


class Scorer:
    """Trains on the stored rows, from the same first weights each time, and tests on new ones."""

    def __init__(self, rows: int) -> None:
        self._labels = torch.from_numpy(sorted_data.stored_labels(rows))
        self._vectors = torch.from_numpy(sorted_data.stored_vectors(rows))
        labels = sorted_data.stored_labels(TEST_ROWS_PER_LABEL * sorted_data.LABELS)
        self._test_labels = torch.from_numpy(labels)
        self._test_vectors = torch.from_numpy(sorted_data.draw_vectors(np.random.default_rng(102), labels))

    def score(self, order: NDArray[np.int64]) -> Score:
        batches = torch.from_numpy(order).split(BATCH)
        distinct = [len(self._labels[rows].unique()) for rows in batches if len(rows) == BATCH]
        guesses = self._train(batches)(self._test_vectors).argmax(dim=1)
        return Score(float(np.mean(distinct)), float((guesses == self._test_labels).double().mean()))

    def _train(self, batches: tuple[torch.Tensor, ...]) -> torch.nn.Module:
        torch.manual_seed(0)
        model = torch.nn.Sequential(
            torch.nn.Linear(sorted_data.WIDTH, HIDDEN_UNITS),
            torch.nn.ReLU(),
            torch.nn.Linear(HIDDEN_UNITS, sorted_data.LABELS),
        )
        adam, loss = torch.optim.Adam(model.parameters()), torch.nn.CrossEntropyLoss()
        for rows in batches:
            loss(model(self._vectors[rows]), self._labels[rows]).backward()
            adam.step()
            adam.zero_grad()
        return model
