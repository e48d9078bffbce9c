"""File names: which are hidden, and their natural order."""

import re
from collections.abc import Sequence
from functools import lru_cache
from string import digits

_DIGITS = re.compile(r"([0-9]+)")
_AS_ZEROS = str.maketrans("123456789", "0" * 9)


def is_hidden_name(name: str) -> bool:
    """Whether writers use this name for something other than data: a marker, a checksum or an unfinished copy."""
    return (
        name.startswith(".")
        or (name.startswith("_") and "=" not in name)
        or name.endswith((".crc", "._COPYING_", "$folder$"))
    )


def digit_shapes(names: Sequence[str]) -> set[str]:
    """The distinct names that are left once each digit is 0. The files of a dataset mostly come to a few."""
    return set("\0".join(names).translate(_AS_ZEROS).split("\0")) if names else set()


def natural_order(paths: Sequence[str]) -> list[int]:
    """The places of `paths` as `natural_key` sorts them. That is slow, and the names of most datasets do without."""
    order, shapes = sorted(range(len(paths)), key=paths.__getitem__), digit_shapes(paths)
    if len(shapes) <= 1:  # They differ only in digits at the same places.
        return order
    first, last = paths[order[0]], paths[order[-1]]
    shared = next(at for at in range(len(last)) if first[at : at + 1] != last[at])
    start = len(first[:shared].rstrip(digits))
    if len(endings := {shape[start:].lstrip("0") for shape in shapes}) == 1:
        ending = endings.pop()
        if "0" not in ending and all(shape[start : start + 1] == "0" for shape in shapes):  # In one number.
            return sorted(order, key=lambda place: int(paths[place][start : len(paths[place]) - len(ending)]))
    return sorted(order, key=lambda place: natural_key(paths[place]))


def natural_key(path: str) -> list[tuple[list[str | int], str]]:
    """Sorts folder by folder, with "part-2" before "part-10"."""
    return list(map(_name_key, path.split("/")))


@lru_cache(maxsize=64)  # Most of a path's names are those of the path before.
def _name_key(name: str) -> tuple[list[str | int], str]:
    pieces: list[str | int] = _DIGITS.split(name)
    pieces[1::2] = map(int, pieces[1::2])
    return pieces, name
