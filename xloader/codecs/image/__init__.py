"""The image codec. Start at `codec.py`.

- `codec.py`: `xl.Image`, its arguments and its output's shape.
- `batch_decoder.py`: decodes, crops and resizes a batch, in `_native/pixels` where that can read the format.
- `encoded.py`: one image through simplejpeg or Pillow, for every other format and for the error messages.
- `geometry.py`: the column that records each crop, and bounding boxes that follow it.
"""

from xloader.codecs.image.codec import Image

__all__ = ["Image"]
