"""Tells damage in a file from other errors of a read."""

import pyarrow as pa

from xloader.errors import Error, printable

# What Arrow raises for bytes that it cannot make sense of.
ARROW_ERRORS = (pa.ArrowException, OSError, UnicodeDecodeError)


def is_damage(error: BaseException) -> bool:
    """Whether an error from a read is about the bytes, rather than about getting them."""
    return not isinstance(error, Error) and not getattr(error, "errno", None)


def reason(error: BaseException) -> str:
    """Arrow's own words for an error, on one line."""
    return printable(" ".join(str(error).split())[:300].rstrip("."))
