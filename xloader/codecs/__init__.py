"""Codecs: what `Dataset.decode` applies to a column to make tensors of it. Start at `base.py`, the interface.

`image/`, `pad.py`, `array.py` and `categories.py` have the public codecs. They share `arguments.py`, which checks their
arguments, and `lists.py`, which lets a codec for single values read lists of them. `chained.py` runs several in turn,
and `elementwise.py` is the base of those that the engine may run as it reads.
"""

from xloader.codecs.array import Array
from xloader.codecs.base import Codec
from xloader.codecs.categories import Hash, Vocabulary
from xloader.codecs.image import Image
from xloader.codecs.pad import Pad
from xloader.errors import BadRowError

__all__ = ["Array", "BadRowError", "Codec", "Hash", "Image", "Pad", "Vocabulary"]
