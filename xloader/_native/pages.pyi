from collections.abc import Sequence

class DeclinedError(Exception):
    """A chunk is damaged, or uses something that is not decoded here."""

class Reader:
    """Decodes column chunks of one row group, forward. For one thread at a time, and not after it has declined.

    A chunk is given as the fields of `ChunkSpec` in pages/pager.h.
    """

    def __init__(
        self,
        descriptor: int,
        chunks: Sequence[tuple[int, int, int, int, int, bool, bool, bool, bool]],
        rows: int,
        verify: bool,
        largest_page: int,
        /,
    ) -> None: ...
    def read(self, rows: int, /) -> object:
        """The next rows, as an "arrow_array" capsule. Lists have 32-bit offsets."""
