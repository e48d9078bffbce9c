"""Whole epochs from HDFS, Azure's emulator and HTTPS. A test skips if its server is not installed."""

import base64
import hmac
import os
import shutil
import ssl
import subprocess
import sys
from urllib.parse import urlencode

import fsspec
import pyarrow.fs as pafs
import pytest
from support.numbered import write_numbered
from support.servers import HOST, azure_server, hdfs_server, http_server

import xloader as xl

# In a process of its own, since Java's machine, once started, would stay for all later tests.
ON_HDFS = """
import sys, time
import pyarrow.fs as pafs
from storage.test_other_servers import check_store

url, folder = sys.argv[1:]
client = pafs.FileSystem.from_uri(url + "/?replication=1")[0]
for tries_left in reversed(range(600)):  # The data node listens before it has joined.
    try:
        with client.open_output_stream("/first") as output:
            output.write(b"x")
        break
    except OSError:
        assert tries_left
        time.sleep(0.1)
check_store(folder, client, "/data", lambda path: f"{url}/data/{path}?replication=1")
"""


@pytest.fixture
def folder(tmp_path):
    for kind in ("parquet", "tfrecord"):
        write_numbered(tmp_path / "data" / kind, [300] * 3, kind, blob=lambda row: bytes([row % 256]) * 9000)
    return tmp_path / "data"


def epoch(paths, **options):
    return list(xl.open(paths, **options).shuffle(memory="4MiB").batch(64).to_arrow())


def check_store(folder, client, root, url_of):
    for kind in ("parquet", "tfrecord"):
        client.create_dir(f"{root}/{kind}")
        pafs.copy_files(f"{folder}/{kind}", f"{root}/{kind}", destination_filesystem=client)
        expected = epoch(f"{folder}/{kind}")
        assert epoch(url_of(kind)) == epoch(url_of(f"{kind}/*")) == expected
        assert epoch(f"{root}/{kind}", filesystem=client) == expected
    with pytest.raises(xl.PathError, match="Did you mean 'parquet'"):
        xl.open(url_of("parque"))

    subprocess.run([sys.executable, "-m", "xloader", "index", url_of("tfrecord")], check=True)
    assert client.get_file_info(f"{root}/.tfrecord.xloader_index").size

    dataset = xl.open(url_of("tfrecord")).batch(64)
    first = f"{root}/tfrecord/{dataset.files[0].rpartition('/')[2]}"
    with client.open_output_stream(first) as output:
        output.write(b"another file")
    with pytest.raises(xl.StorageError, match="has changed"):
        list(dataset)
    client.delete_file(first)
    with pytest.raises(xl.PathError, match="has been removed"):
        list(dataset)


@pytest.mark.skipif(
    not {"ARROW_LIBHDFS_DIR", "CLASSPATH"} <= os.environ.keys(), reason="needs ARROW_LIBHDFS_DIR and Hadoop's CLASSPATH"
)
def test_hdfs(folder, tmp_path):
    with hdfs_server(tmp_path) as port:
        command = [sys.executable, "-c", ON_HDFS, f"hdfs://{HOST}:{port}", folder]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}, check=True, timeout=600)


@pytest.mark.skipif(not shutil.which("azurite-blob"), reason="needs Azurite: npm install --global azurite")
def test_azure(folder, monkeypatch):
    secret = b"a key for tests"
    key = base64.b64encode(secret).decode()
    # With a signature in its URL, the client looks nowhere else for credentials.
    grant = {"sp": "rwdlac", "ss": "b", "srt": "sco", "se": "2099-01-01T00:00:00Z", "sv": "2019-12-12"}
    signed = "account\n{sp}\n{ss}\n{srt}\n\n{se}\n\n\n{sv}\n".format_map(grant)
    signature = base64.b64encode(hmac.digest(secret, signed.encode(), "sha256"))
    query = urlencode({"enable_tls": "false", **grant, "sig": signature})
    monkeypatch.setenv("AZURITE_ACCOUNTS", f"account:{key}")
    with azure_server() as port:
        endpoints = {f"{api}_storage_authority": f"{HOST}:{port}" for api in ("blob", "dfs")}
        schemes = {f"{api}_storage_scheme": "http" for api in ("blob", "dfs")}
        client = pafs.AzureFileSystem("account", account_key=key, **endpoints, **schemes)
        check_store(folder, client, "box", lambda path: f"abfs://account@{HOST}:{port}/box/{path}?{query}")
        for url in (
            "abfs://box/parquet",
            "abfs://account@box/parquet",
            "abfss://box@account.dfs.core.usgovcloudapi.net/parquet",
        ):
            assert epoch(url, filesystem=client) == epoch(folder / "parquet")
        authorities = urlencode(endpoints, safe=":")
        assert epoch(f"abfs://account@box/parquet?{authorities}&{query}") == epoch(folder / "parquet")


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl, to make a certificate")
def test_https_trusts_only_the_certificates_that_it_is_given(folder, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = f"req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test -addext subjectAltName=IP:{HOST}"
    subprocess.run(["openssl", *request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, key)
    trusting = fsspec.filesystem("https", ssl=ssl.create_default_context(cafile=certificate))
    with http_server(folder, tls=tls) as port:
        url = f"https://{HOST}:{port}"
        for kind in ("parquet", "tfrecord"):
            assert epoch(f"{url}/{kind}", filesystem=trusting) == epoch(folder / kind)
        with pytest.raises(xl.StorageError, match=f"{url}/parquet.*certificate") as caught:
            xl.open(f"{url}/parquet")
        assert "Gave up" not in str(caught.value)

        count = [sys.executable, "-c", f"import xloader; print(xloader.open('{url}/parquet').num_rows)"]
        assert subprocess.check_output(count, env=os.environ | {"SSL_CERT_FILE": str(certificate)}) == b"900\n"
