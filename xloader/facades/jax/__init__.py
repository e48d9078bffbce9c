"""Batches as `jax.Array`s.

`loader.py` has the loader. `dtypes.py` gives each column a type that JAX holds, `mesh.py` places it on the devices of a
sharding, and `shapes.py` makes sure that the processes' parts fit together.
"""

from xloader.errors import import_extra

import_extra("jax", "jax")

from xloader.facades.jax.loader import JaxLoader  # noqa: E402
from xloader.facades.jax.mesh import data_rank  # noqa: E402

__all__ = ["JaxLoader", "data_rank"]
