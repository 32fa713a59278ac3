"""A real HTTP server on a loopback port, for stand-ins to build on."""

import json
import socket
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


@dataclass
class Request:
    method: str
    target: str
    headers: object
    body: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def parts(self):
        return [unquote(part) for part in self.path.strip("/").split("/")]

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Response:
    """`body` is bytes, a JSON value, or a generator of chunks that may raise ConnectionError to be cut."""

    status: int = 200
    body: object = b""
    headers: dict = field(default_factory=dict)


DROP = Response(0)
"""Closes the connection without a reply."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        request = Request(self.command, self.path, self.headers, body)
        self.server.stand_in.requests.append(request)
        response = self.server.stand_in.handle(request)
        if response is DROP:
            raise ConnectionError
        self.reply(response)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def reply(self, response):
        body, headers = response.body, dict(response.headers)
        streamed = hasattr(body, "__next__")
        if not streamed and not isinstance(body, bytes):
            body, headers = json.dumps(body).encode(), {"Content-Type": "application/json"} | headers
        headers |= {"Transfer-Encoding": "chunked"} if streamed else {"Content-Length": len(body)}
        head = f"HTTP/1.1 {response.status} -\r\n" + "".join(f"{k}: {v}\r\n" for k, v in headers.items())
        self.wfile.write(f"{head}\r\n".encode() + (b"" if streamed else body))
        if streamed:
            for chunk in filter(None, body):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 512

    def process_request(self, request, client_address):
        self.connections.append(request)
        super().process_request(request, client_address)

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)


class StandIn:
    """Subclass it with `handle(request) -> Response`, and use it as a context manager."""

    def __init__(self, tls=None):
        self.requests = []
        self.stopping = threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.stand_in, self._server.connections = self, []
        self._thread = threading.Thread(target=self._serve, daemon=True)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def handle(self, request):
        raise NotImplementedError

    def __enter__(self):
        self._thread.start()
        return self

    def _serve(self):
        """`serve_forever` would poll, and so either keep a core busy or be slow to stop."""
        while not self.stopping.is_set():
            self._server.handle_request()

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self.stopping.set()
        if self._thread.is_alive():
            socket.create_connection(self._server.server_address).close()  # This wakes the thread.
            self._thread.join()
        self._server.server_close()
        for connection in self._server.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
