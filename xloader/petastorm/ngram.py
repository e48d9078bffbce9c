"""Petastorm's `NGram`, so that a script that imports it gets a clear error."""

from xloader.errors import UsageError


class NGram:
    """Petastorm's sequences of consecutive rows. They are not supported, and making one is an error."""

    def __init__(self, *arguments: object, **keywords: object) -> None:
        raise UsageError(
            "NGram is not supported. Read with shuffle_rows=False and join consecutive rows yourself, "
            "or store each sequence as one row."
        )
