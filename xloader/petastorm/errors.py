"""The error that Petastorm's users catch by name."""

from xloader.errors import Error


class NoDataAvailableError(Error):
    """The error for a dataset with fewer row groups than `shard_count`."""
