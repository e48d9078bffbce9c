"""Layouts: what a folder says about its files, by their names and by the metadata of the tool that wrote them.

`opening.open_layout` reads as the list of steps: find the data files, choose a split, open them in their format, and
apply partitions and `metadata`.
"""

from xloader.layouts.base import Layout
from xloader.layouts.opening import open_layout

__all__ = ["Layout", "open_layout"]
