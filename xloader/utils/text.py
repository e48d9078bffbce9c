"""Counts and sizes in words."""

import math


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def byte_size(size: float) -> str:
    """Such as "14.2 kB"."""
    power = min(4, int(math.log10(max(size, 1) / 0.9995)) // 3)
    return f"{size / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"
