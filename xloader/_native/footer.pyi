"""Finds its way in a stored Parquet footer. Everything here raises `ValueError` at damage."""

from collections.abc import Sequence

class Outline:
    def __init__(self, stored: bytes, /) -> None: ...
    def columns(self) -> bytes:
        """The schema, as stored."""

    def notes(self) -> bytes:
        """The key-value metadata, as stored."""

    def writer(self) -> bytes: ...
    def rows(self) -> int:
        """The total that it states."""

    def groups(self) -> bytes:
        """Four int64 for each row group: its rows, its bytes before compression, and where its entries lie."""

def entries(
    stored: bytes, rows: int, leaves: Sequence[tuple[int, int, int]], /
) -> list[tuple[int, int, int, int, int, int, tuple[int, int], bool, bool, tuple[int, int], int, int]]:
    """For each leaf, the fields of a `Chunk` from a row group's entries: with numbers for names, and a bit an encoding.

    A leaf is given by its number and its highest repetition and definition levels, which its entry must fit.
    """

def elements(columns: bytes, /) -> list[tuple[bytes, int]]:
    """The nodes of a stored schema, depth first: each as stored, and how many children it has."""

def page_locations(index: bytes, /) -> bytes:
    """Three int64 for each page of an offset index: its start, its stored size and its first row."""

def write_row_group(entries: Sequence[tuple[int, int, int, int, int, int]], rows: int, /) -> bytes:
    """A RowGroup of parquet.thrift. An entry has the fields of `WrittenEntry` in footer/writing.h."""
