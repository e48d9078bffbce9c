"""The forms of Azure's URLs, which differ in where they name the account and the container.

abfs://container@account.dfs.core.windows.net/path    Hadoop's; also with "blob", and in Azure's other clouds
abfs://account.blob.core.windows.net/container/path
abfs://account@container/path                         With a filesystem, the account may be left out
abfs://account@host:port/container/path               An emulator's
"""

import re
from dataclasses import replace
from typing import Any

from xloader.errors import UsageError, printable
from xloader.storage.filesystem_options import constructor_options
from xloader.storage.urls import Address

SCHEMES = ("abfs", "abfss")

_ACCOUNT_HOST = re.compile(r"(?P<account>[^.]+)(?P<zone>(?:\.[^.]+)?)\.(?:dfs|blob)\.(?P<cloud>.+)", re.IGNORECASE)
_PUBLIC_CLOUD = "core.windows.net"


def is_in_public_cloud(address: Address) -> bool:
    return address.host.endswith(f".{_PUBLIC_CLOUD}")


def account_and_container(address: Address) -> tuple[str, str]:
    """Either is empty if the address does not name it. The container is then the path's first folder."""
    user = address.user.partition(":")[0]
    if host := _ACCOUNT_HOST.fullmatch(address.host):
        return host["account"].lower(), user
    return user, "" if re.search(r"[.:]", address.host) else address.host


def check_account(address: Address, filesystem: Any) -> None:
    """A container's name means something only within one account."""
    account, container = account_and_container(address)
    if filesystem is None and not account:
        raise UsageError(
            f"{printable(address.shown)} names no storage account. Write "
            f"{address.scheme}://{printable(container) or 'container'}@account.dfs.{_PUBLIC_CLOUD}/path, or pass "
            "filesystem=pyarrow.fs.AzureFileSystem(account)."
        )
    if filesystem is not None and account and filesystem.type_name == "abfs":
        own = constructor_options(filesystem).get("account_name")
        if own is None:
            raise UsageError(
                f"This pyarrow does not tell a filesystem's storage account, so {printable(address.shown)} cannot be "
                f"checked against it. Leave the account out: {address.scheme}://container/path."
            )
        if own.lower() != account.lower():
            raise UsageError(
                f"{printable(address.shown)} is in another storage account than the filesystem, which is for "
                f"{own!r}. Pass a filesystem for the URL's account, or none."
            )


def for_pyarrow(address: Address) -> Address:
    """pyarrow knows the public cloud's hosts alone, and takes any other for an emulator's."""
    host = _ACCOUNT_HOST.fullmatch(address.host)
    if not host or (is_in_public_cloud(address) and not host["zone"]):
        return address
    endpoints = [f"{api}_storage_authority={host['zone']}.{api}.{host['cloud']}" for api in ("blob", "dfs")]
    query = "&".join(filter(None, [*endpoints, address.query]))
    return replace(address, host=f"{host['account']}.blob.{_PUBLIC_CLOUD}", user="", query=query)
