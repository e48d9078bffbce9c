"""The options that a pyarrow filesystem was made with. It shows them only to `pickle`."""

from typing import Any


def constructor_options(filesystem: Any) -> dict[str, Any]:
    """Empty if this pyarrow pickles the filesystem in another way than as one dict of keyword arguments."""
    try:
        (options,) = filesystem.__reduce__()[1]
    except (TypeError, ValueError):
        return {}
    return options if isinstance(options, dict) else {}
