"""Batches as dicts of NumPy arrays."""

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

from xloader.columns import batches
from xloader.engine.assembly import Bundle
from xloader.engine.loader import Loader
from xloader.engine.passes import Stride
from xloader.recipe import Recipe
from xloader.values import Batch


class _NumpyLoader(Loader[Any]):
    def __iter__(self) -> Generator[Batch, None, None]:
        with closing(self._iterate(Stride())) as bundles:
            yield from map(next, bundles)


def numpy_loader(recipe: Recipe) -> Loader[Batch]:
    return _NumpyLoader(recipe, _present)


def _present(bundle: Bundle) -> list[Iterator[Batch]]:
    """A bundle's steps share one iterator."""
    return [batches.each_step(bundle.columns, bundle.steps)] * bundle.steps
