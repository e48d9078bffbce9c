"""Batches as a real `tf.data.Dataset`.

`dataset.py` builds its graph, which calls `open_pass` and `fetch` of the `GraphLoader` in `loader.py`. A batch crosses
as flat arrays, which `signature.py` describes, or `bundles.py` for several batches at once.
"""

from xloader.errors import import_extra

import_extra("tensorflow", "tensorflow")

from xloader.facades.tensorflow.dataset import tf_dataset  # noqa: E402

__all__ = ["tf_dataset"]
