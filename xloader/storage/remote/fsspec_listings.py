"""Bypasses an fsspec filesystem's cache of listings for one path, and leaves the rest of that cache alone."""

import inspect
import posixpath
from functools import cache
from typing import Any


def fresh_info(client: Any, path: str) -> dict[str, Any]:
    inner, inner_path = _unwrapped(client, path)
    if _can_refresh(inner.__class__):
        return inner.info(inner_path, refresh=True)
    forget_file(client, path)
    return client.info(path)


def forget_file(client: Any, path: str) -> None:
    client, path = _unwrapped(client, path)
    # Most answer from the listing of the file's folder, and not all drop that with the file.
    for cached in (path, posixpath.dirname(path)):
        _forget(client, cached)


def forget_folder(client: Any, folder: str, recursive: bool) -> None:
    client, folder = _unwrapped(client, folder)
    below = [path for path in list(client.dircache) if path.startswith(folder.rstrip("/") + "/")] if recursive else []
    for cached in (folder, *below):
        _forget(client, cached)


def lists_flat(client: Any) -> bool:
    """Whether it lists a whole tree at once, as object stores do. fsspec's own walk skips a folder that fails."""
    from fsspec.asyn import AsyncFileSystem

    inner, _ = _unwrapped(client, "")
    return getattr(type(inner), "_find", AsyncFileSystem._find) is not AsyncFileSystem._find


def _forget(client: Any, path: str) -> None:
    if path:
        client.invalidate_cache(path)
    else:  # To `invalidate_cache`, an empty path may mean every path.
        client.dircache.pop(path, None)


def _unwrapped(client: Any, path: str) -> tuple[Any, str]:
    """The filesystem that holds the cache, and its name for `path`."""
    from fsspec.implementations.dirfs import DirFileSystem

    while isinstance(client, DirFileSystem):
        client, path = client.fs, client._join(path)
    return client, path


@cache
def _can_refresh(kind: Any) -> bool:
    describe = kind._info if kind.async_impl and hasattr(kind, "_info") else kind.info
    return "refresh" in inspect.signature(describe).parameters
