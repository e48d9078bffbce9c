"""A `DataLoader` around `loader.batches`, in a torch whose internals have other names."""

import pytest
from support.jobs import ids, planned
from support.upstream import renamed
from torch.utils.data import DataLoader, dataloader
from torch.utils.data._utils import fetch

import xloader as xl

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def test_batching_the_batches_is_refused_whatever_the_function_is_called(train, monkeypatch):
    monkeypatch.setattr(fetch._IterableDatasetFetcher, "__init__", renamed(fetch._IterableDatasetFetcher.__init__))
    with pytest.raises(xl.UsageError, match="batch_size=None"):
        iter(DataLoader(train.to_torch().batches))


def test_workers_are_refused_if_their_batches_cannot_be_counted(train, monkeypatch):
    monkeypatch.delattr(dataloader, "_BaseDataLoaderIter")
    batches = train.to_torch().batches
    with pytest.raises(xl.UsageError, match=r"_BaseDataLoaderIter.*num_workers=0"):
        ids(DataLoader(batches, batch_size=None, num_workers=1, multiprocessing_context="fork"))
    assert ids(DataLoader(batches, batch_size=None)) == planned(train)[0]
