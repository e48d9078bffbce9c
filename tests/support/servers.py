"""Real servers on loopback: HTTP over a folder, moto's S3, a GCS emulator, Azurite and HDFS."""

import asyncio
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from aiohttp import web

HOST = "127.0.0.1"
ACCESS_KEY, SECRET_KEY = "TESTACCESSKEY", "test/Secret+Key"


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def http_server(folder, middlewares=(), tls=None):
    """aiohttp's file server, with ranges, ETags and index pages. Yields its port."""

    @web.middleware
    async def slash_after_folders(request, handler):
        if not request.path.endswith("/") and Path(folder, request.path.lstrip("/")).is_dir():
            raise web.HTTPMovedPermanently(request.rel_url.with_path(request.path + "/", keep_query=True))
        return await handler(request)

    application = web.Application(middlewares=[*middlewares, slash_after_folders])
    application.router.add_static("/", folder, show_index=True)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
    loop = asyncio.new_event_loop()
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, HOST, 0, ssl_context=tls).start())
    thread = threading.Thread(target=loop.run_forever, name="test-server", daemon=True)
    thread.start()
    try:
        yield runner.addresses[0][1]
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@contextmanager
def server_process(*arguments, folder=None, environment=None, program=sys.executable):
    """Runs `program arguments...`, with a free port in place of "{port}". Yields the port once it answers."""
    port = free_port()
    command = [program, *(argument.format(port=port) for argument in arguments)]
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(command, cwd=folder, env=os.environ | (environment or {}), stdout=quiet, stderr=quiet)
    try:
        deadline = time.monotonic() + 120
        while True:
            with socket.socket() as probe:
                if probe.connect_ex((HOST, port)) == 0:
                    break
            assert process.poll() is None and time.monotonic() < deadline, f"{command} did not start"
            time.sleep(0.05)
        yield port
    finally:
        process.kill()
        process.wait()


def s3_server():
    return server_process("-m", "moto.server", "-H", HOST, "-p", "{port}")


def gcs_server(folder):
    # As it comes, the emulator serves one connection at a time, and pyarrow needs two for a read.
    threaded = "import http.server as s, runpy; s.HTTPServer = s.ThreadingHTTPServer"
    start = (
        "-c",
        f"{threaded}; runpy.run_module('gcp_storage_emulator', run_name='__main__')",
        "start",
        "--host",
        HOST,
        "--port",
        "{port}",
    )
    return server_process(*start, "--in-memory", "--default-bucket", "bucket", folder=folder)


def azure_server():
    options = ("--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent")
    return server_process("--blobHost", HOST, "--blobPort", "{port}", *options, program="azurite-blob")


@contextmanager
def hdfs_server(folder):
    """A name node and a data node, from the jars in CLASSPATH. Yields the name node's port."""
    listeners = ("namenode.http-address", "datanode.http.address", "datanode.ipc.address")
    java = ("-Xmx256m", "-XX:TieredStopAtLevel=1", "-Djava.net.preferIPv4Stack=true")
    name_node, data_node = (f"org.apache.hadoop.hdfs.server.{kind.lower()}.{kind}" for kind in ("NameNode", "DataNode"))
    settings = {f"dfs.{name}": f"{HOST}:0" for name in listeners} | {
        "hadoop.tmp.dir": folder,
        "dfs.webhdfs.enabled": "false",
        "dfs.datanode.hostname": HOST,
        "dfs.datanode.address": f"{HOST}:${{data.port}}",
        "fs.defaultFS": f"hdfs://{HOST}:${{name.port}}",
    }
    entries = (f"<property><name>{name}</name><value>{value}</value></property>" for name, value in settings.items())
    Path(folder, "hdfs-site.xml").write_text(f"<configuration>{''.join(entries)}</configuration>")
    for site in ("hdfs", "datanode", "static"):  # The nodes do not start without folders for their status pages.
        Path(folder, "webapps", site).mkdir(parents=True)
    java += ("-cp", f"{folder}:{os.environ['CLASSPATH']}", "-Ddata.port=0")
    subprocess.run(["java", *java, "-Dname.port=1", name_node, "-format"], check=True, capture_output=True)
    with (
        server_process(*java, "-Dname.port={port}", name_node, program="java") as port,
        server_process(*java, f"-Dname.port={port}", "-Ddata.port={port}", data_node, program="java"),
    ):
        yield port


def s3_client(port):
    import boto3

    keys = {"aws_access_key_id": ACCESS_KEY, "aws_secret_access_key": SECRET_KEY}
    return boto3.client("s3", endpoint_url=f"http://{HOST}:{port}", region_name="us-east-1", **keys)


def s3_url(port, path):
    """Names the endpoint, region and keys, so that the client looks nowhere else for them."""
    return f"s3://{ACCESS_KEY}:{SECRET_KEY}@{path}?endpoint_override={HOST}:{port}&scheme=http&region=us-east-1"
