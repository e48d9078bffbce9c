"""Codecs: what `Dataset.decode` applies to a column to make tensors of it. Start at `base.py`, the interface.

`image/`, `pad.py` and `array.py` are the public codecs. They share `arguments.py`, which checks their arguments, and
`lists.py`, which lets a codec for single values read lists of them.
"""

from xloader.codecs.array import Array
from xloader.codecs.base import Codec
from xloader.codecs.image import Image
from xloader.codecs.pad import Pad
from xloader.errors import BadRowError

__all__ = ["Array", "BadRowError", "Codec", "Image", "Pad"]
