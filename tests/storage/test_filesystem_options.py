"""A pyarrow that pickles its filesystems in another way."""

import pyarrow.fs as pafs
import pytest

from xloader.errors import UsageError
from xloader.storage import azure, clients
from xloader.storage.filesystem_options import constructor_options
from xloader.storage.urls import split_url


class Changed:
    type_name = "abfs"

    def __init__(self, *arguments):
        self.arguments = arguments

    def __reduce__(self):
        return Changed, self.arguments


CHANGED = [Changed(), Changed("a"), Changed("a", "b"), Changed({"unknown": 1})]


def test_the_installed_pyarrow_shows_the_options():
    client = pafs.S3FileSystem(endpoint_override="127.0.0.1:1", region="eu-west-1", access_key="a", secret_key="b")
    copy = clients._with_tries(client, 1)
    assert copy is not client
    assert constructor_options(copy)["endpoint_override"] == "127.0.0.1:1"


@pytest.mark.parametrize("client", CHANGED)
def test_an_s3_client_keeps_its_own_retries(client):
    assert clients._with_tries(client, 1) is client


@pytest.mark.parametrize("client", CHANGED)
def test_an_azure_account_that_cannot_be_checked_is_refused(client):
    with pytest.raises(UsageError, match="Leave the account out"):
        azure.check_account(split_url("abfs://account@box/a")[0], client)
    azure.check_account(split_url("abfs://box/a")[0], client)
