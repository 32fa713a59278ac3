"""A user's own proxies. They answer for any host by connecting to a loopback port, so nothing leaves."""

import base64
import socket
import socketserver
import struct
import threading
from contextlib import suppress


def _pump(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


class _Handler(socketserver.BaseRequestHandler):
    def read(self, count):
        return self.request.recv(count, socket.MSG_WAITALL) if count else b""

    def handle(self):
        proxy = self.server.proxy
        host, port = proxy.greet(self)
        if host is None:
            return
        proxy.asked.append(f"{host}:{port}")
        if host not in proxy.ports and host != "127.0.0.1":
            return
        with socket.create_connection(("127.0.0.1", proxy.ports.get(host, port))) as onward:
            self.request.sendall(proxy.ACCEPTED)
            back = threading.Thread(target=_pump, args=(onward, self.request), daemon=True)
            back.start()
            _pump(self.request, onward)
            back.join()


class _Proxy:
    def __init__(self, servers=None, login=None):
        """`servers` gives the stand-in that answers for each host. `login` is a user and a password."""
        self.ports = {host: int(server.url.rpartition(":")[2]) for host, server in (servers or {}).items()}
        self.login = login
        self.asked = []
        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Handler)
        self._server.daemon_threads = True
        self._server.proxy = self
        self.address = f"127.0.0.1:{self._server.server_address[1]}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class ConnectProxy(_Proxy):
    ACCEPTED = b"HTTP/1.1 200 OK\r\n\r\n"

    def greet(self, client):
        head = client.request.recv(65536)
        if not head.startswith(b"CONNECT"):
            return None, None
        if self.login and base64.b64encode(":".join(self.login).encode()) not in head:
            client.request.sendall(b"HTTP/1.1 407 Login\r\nContent-Length: 0\r\n\r\n")
            return None, None
        host, _, port = head.split()[1].decode().rpartition(":")
        return host, int(port)


class SocksProxy(_Proxy):
    ACCEPTED = b"\x05\x00\x00\x01" + bytes(6)

    def greet(self, client):
        client.read(client.read(2)[1])
        client.request.sendall(b"\x05\x02" if self.login else b"\x05\x00")
        if self.login:
            user = client.read(client.read(2)[1]).decode()
            password = client.read(client.read(1)[0]).decode()
            accepted = (user, password) == self.login
            client.request.sendall(b"\x01\x00" if accepted else b"\x01\x01")
            if not accepted:
                return None, None
        is_name = client.read(4)[3] == 3
        host = client.read(client.read(1)[0]).decode() if is_name else socket.inet_ntoa(client.read(4))
        return host, struct.unpack(">H", client.read(2))[0]
