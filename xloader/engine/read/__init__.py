"""Reads the windows that the plan names, ahead of need and within the memory budget. `reader.py` is the way in."""
