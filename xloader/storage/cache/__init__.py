"""The disk cache of remote bytes, behind `Dataset.cache`. Its folder is a stored format, which processes share.

Start at `disk_cache.py`, which writes and evicts entries. `regions.py` finds them and verifies their checksums.
"""
