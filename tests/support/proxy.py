"""An HTTP proxy on loopback that records requests and spoils some of them."""

import http.client
import random
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.servers import HOST

FAULTS = ("503", "reset", "short", "stall")


@dataclass
class Request:
    method: str
    path: str
    range: str | None
    fault: str | None = None
    sent: int = 0
    edit: Callable[[dict, bytes], bytes] | None = None  # Changes the answer's headers, and returns its body.


def at_random(share, seed=0):
    """Spoils one request in each 1 / `share`, at a random place among them, with each of the faults in turn."""
    chance, period = random.Random(seed), round(1 / share)

    def choices():
        while True:
            for fault in FAULTS:
                yield from chance.sample([fault] + [None] * (period - 1), period)

    chosen = choices()
    return lambda request: next(chosen)


class Proxy(ThreadingHTTPServer):
    """`spoil` maps a `Request` to None, one of `FAULTS`, "trickle", or any status as text. It may edit the request."""

    request_queue_size = 256

    def __init__(self, upstream):
        super().__init__((HOST, 0), _Handler)
        self.upstream, self.port = upstream, self.server_address[1]
        self.spoil = lambda request: None
        self.requests = []
        self.lock, self.stopped = threading.Lock(), threading.Event()
        self.connections = set()
        threading.Thread(target=self.serve_forever, args=(0.01,), name="test-proxy", daemon=True).start()

    @property
    def bytes_sent(self):
        return sum(request.sent for request in self.requests)

    def stop(self):
        """Goes away altogether, open connections too."""
        self.stopped.set()
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def __exit__(self, *exception):
        self.stop()

    def handle_error(self, request, client_address):
        """A client that hangs up is no fault of the proxy's."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def relay(self):
        request = Request(self.command, self.path, self.headers["Range"])
        with self.server.lock:
            request.fault = fault = self.server.spoil(request)
            self.server.requests.append(request)
        if fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
            self.close_connection = True
            return
        if fault and fault.isdigit():
            self.send_response(int(fault))
            self.send_header("Content-Length", "0")
            self.end_headers()
            return

        status, headers, body = self.ask_upstream(request.path)
        if request.edit:
            edited = dict(headers)
            body, headers = request.edit(edited, body), edited.items()
        if fault and not body:  # There is no body to break off, so the answer itself never comes.
            return self.break_off(fault)
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("connection", "transfer-encoding", "content-length"):
                self.send_header(name, value)
        length = dict(headers).get("Content-Length", 0) if self.command == "HEAD" else len(body)
        self.send_header("Content-Length", str(length))
        self.end_headers()
        while fault == "trickle" and body and not self.server.stopped.wait(0.02):
            self.wfile.write(body[:1])
            body = body[1:]
        request.sent = len(body) // 2 if fault else len(body)
        self.wfile.write(body[: request.sent])
        if fault:
            self.break_off(fault)

    do_GET = do_HEAD = relay

    def ask_upstream(self, path):
        upstream = http.client.HTTPConnection(HOST, self.server.upstream)
        try:
            upstream.request(self.command, path, headers=dict(self.headers))
            response = upstream.getresponse()
            return response.status, response.getheaders(), response.read()
        finally:
            upstream.close()

    def break_off(self, fault):
        if fault == "stall":
            self.server.stopped.wait()
        self.close_connection = True

    def log_message(self, *arguments):
        pass
