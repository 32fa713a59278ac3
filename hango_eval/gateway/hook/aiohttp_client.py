"""The patch for aiohttp. It stands where a finished request asks for a connection.

The session's own work, such as its middlewares, timeouts and decoding, goes on as ever above that point.
"""

import asyncio
import re
import socket
import sys
from typing import Any

from hango_eval.gateway.hook.reporting import HookedCall, Limits, RawAnswer, begin, for_another_body, wrap

_END_OF_HEAD = b"\r\n\r\n"
_LAST_CHUNK = b"0\r\n\r\n"


class _CopiedConnection:
    """Copies one reply from a connection's raw bytes, until aiohttp releases the connection."""

    def __init__(self, connection: Any, call: HookedCall) -> None:
        self._call = call
        self._protocol = connection.protocol
        self._pass_on = self._protocol.data_received
        self._head = b""
        self._headers: dict[str, str] | None = None
        self._length = 0
        self._tail = b""
        self._protocol.data_received = self._data_received
        connection.add_callback(self._released)

    def _data_received(self, data: bytes) -> None:
        body = data if self._headers is not None else self._read_head(data)
        if body:
            self._call.copy(body)
            self._length += len(body)
            self._tail = (self._tail + body)[-len(_LAST_CHUNK) :]
        self._pass_on(data)

    def _read_head(self, data: bytes) -> bytes:
        """Returns what follows the head, once that is whole."""
        self._head += data
        head, found, rest = self._head.partition(_END_OF_HEAD)
        status = re.match(rb"HTTP/\S+ (\d{3})", head)
        if not found or not status:
            return b""
        if int(status[1]) in (100, 102, 103):  # The real reply follows.
            self._head = b""
            return self._read_head(rest)
        fields = (line.partition(":") for line in head.decode("latin-1").split("\r\n")[1:])
        self._headers = {name.lower(): value.strip() for name, _, value in fields}
        self._call.begin_reply(int(status[1]), self._headers.items(), chunked=self._is_chunked)
        return rest

    @property
    def _is_chunked(self) -> bool:
        return "chunked" in (self._headers or {}).get("transfer-encoding", "").lower()

    @property
    def _is_whole(self) -> bool:
        if self._headers is None:
            return False
        if self._is_chunked:
            return self._tail == _LAST_CHUNK
        if "content-length" in self._headers:
            return self._headers["content-length"] == str(self._length)
        return not self._protocol.is_connected()

    def _released(self) -> None:
        del self._protocol.data_received
        error = self._protocol.exception()
        if self._is_whole:
            self._call.tell(end=True)
        elif error or not self._protocol.is_connected():
            self._call.tell(end=True, error=repr(error) if error else "the connection was lost")
        else:
            self._call.tell(end=False)


class _Answering(asyncio.Protocol):
    """The far end of a connection that never leaves this process."""

    def __init__(self, answer: RawAnswer) -> None:
        self._unsent = answer.as_http()

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._transport.write(self._unsent)
        self._unsent = b""


def patch(connectors: Any) -> None:
    async def connect(original: Any, connector: Any, req: Any, traces: Any, timeout: Any) -> Any:
        body = getattr(req.body, "_value", req.body)
        limits = Limits(
            read=timeout.sock_read,
            timed_out=sys.modules["aiohttp"].ServerTimeoutError,
            connect=timeout.sock_connect,
            pool=timeout.connect,
            pool_size=connector.limit_per_host or connector.limit,
        )
        call = begin(req.method, str(req.url), req.headers.items(), body, limits)
        if not call:
            return await original(connector, req, traces, timeout)

        async def send_held(other_body: bytes) -> None:
            session = sys.modules["aiohttp"].ClientSession(
                connector=connector, connector_owner=False, auto_decompress=False, timeout=timeout
            )
            way = {name: getattr(req, name) for name in ("proxy", "proxy_auth", "proxy_headers", "ssl")}
            headers = for_another_body(req.headers.items())
            async with session, session.post(req.url, data=other_body, headers=headers, **way) as reply:
                call.begin_reply(reply.status, reply.headers.items())
                call.copy(await reply.read())

        if answer := await call.answer_async(send_held):
            loop = asyncio.get_running_loop()
            near, far = socket.socketpair()
            await loop.create_connection(lambda: _Answering(answer), sock=far)
            _, protocol = await loop.create_connection(lambda: connectors.ResponseHandler(loop), sock=near)
            return connectors.Connection(connector, req.connection_key, protocol, loop)
        with call.sending():
            connection = await original(connector, req, traces, timeout)
        if "upgrade" in req.headers:  # A WebSocket is only noticed.
            call.tell(end=False)
        else:
            _CopiedConnection(connection, call)
        return connection

    wrap(connectors.BaseConnector, "connect", connect)
