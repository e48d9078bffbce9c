"""The version of a remote file: a text made of its ETag or its modification time, which shows that it has changed.

The disk cache and TFRecord indexes store these texts, so their wording is fixed.
"""

import math
import re
import time
import uuid
from datetime import datetime
from typing import Any

from xloader.runtime.blocking import pause

_WHOLE_SECONDS = re.compile(r"second ([0-9]+)")
_QUOTED_TAG = re.compile(r'^tag (?:W/)?"(.*)"$')
_UNVERSIONED = "unversioned "


def version_of_second(seconds: float) -> str:
    """A version from a time. Stores give finer times in a listing than for one file, so only the second counts."""
    return f"second {math.floor(seconds)}"


def unknown_version() -> str:
    """A version for a store that gives none. It matches nothing that an earlier run has cached."""
    return _UNVERSIONED + uuid.uuid4().hex


def version_of_fsspec(info: dict[str, Any]) -> str:
    """A version from fsspec's `info`, where each filesystem has its own key for it."""
    for key in ("ETag", "etag", "generation", "blob_id", "sha", "CRC"):
        if info.get(key):
            return f"tag {info[key]}"
    for key in ("mtime", "LastModified", "last_modified", "updated", "modify", "modificationTime", "created"):
        if when := info.get(key):
            when = when.timestamp() if isinstance(when, datetime) else when
            return version_of_second(when) if isinstance(when, int | float) else f"time {when}"
    return unknown_version()


def is_known_version(version: str) -> bool:
    return not version.startswith(_UNVERSIONED)


def is_same_version(version: str, other: str) -> bool:
    """Some stores quote an ETag in one kind of answer and not in another."""
    return version == other or _QUOTED_TAG.sub(r"tag \1", version) == _QUOTED_TAG.sub(r"tag \1", other)


def is_next_second(version: str, other: str) -> bool:
    second = _WHOLE_SECONDS.fullmatch(version)
    return second is not None and other == version_of_second(int(second[1]) + 1)


def await_second(version: str) -> None:
    """A file written twice in one second keeps its version. Once that second is over, the version names one content."""
    if (second := _WHOLE_SECONDS.match(version)) and 0 < (left := int(second[1]) + 1 - time.time()) <= 2:
        pause(left)
