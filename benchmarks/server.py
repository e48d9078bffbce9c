"""An HTTP server on loopback, in a process of its own, that counts requests and bytes and can delay its answers."""

import asyncio
import multiprocessing
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aiohttp import web

HOST = "127.0.0.1"


@dataclass
class Server:
    data: Path
    port: Any
    delay: Any
    sent: Any
    requests: Any

    def urls(self, scheme: str, workload: str, kind: str) -> list[str]:
        paths = [f"{workload}/{kind}/{path.name}" for path in sorted((self.data / workload / kind).iterdir())]
        address = f"{HOST}:{self.port.value}"
        if scheme == "http":
            return [f"http://{address}/{path}" for path in paths]
        return [f"s3://any:thing@{path}?endpoint_override={address}&scheme=http&region=us-east-1" for path in paths]

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        self.requests.value += 1
        await asyncio.sleep(self.delay.value)
        path = (self.data / request.path.lstrip("/")).resolve()
        if not path.is_relative_to(self.data) or not path.is_file():
            return web.Response(status=403)  # As a bucket answers those who may not list it.
        if request.method == "GET":
            self.sent.value += len(range(path.stat().st_size)[request.http_range])
        return web.FileResponse(path)

    async def serve(self, ready: Any) -> None:
        runner = web.ServerRunner(web.Server(self.answer, access_log=None))
        await runner.setup()
        await web.TCPSite(runner, HOST, 0).start()
        self.port.value = runner.addresses[0][1]
        ready.set()
        await asyncio.Event().wait()

    def run(self, ready: Any) -> None:
        asyncio.run(self.serve(ready))


@contextmanager
def serving(data: Path) -> Iterator[Server]:
    spawn = multiprocessing.get_context("spawn")
    server, ready = Server(data.resolve(), *map(spawn.RawValue, "idqq")), spawn.Event()
    process = spawn.Process(target=server.run, args=(ready,), daemon=True)
    process.start()
    try:
        if not ready.wait(60):
            raise SystemExit("The server did not start.")
        yield server
    finally:
        process.kill()
        process.join()
