"""The transport that sends httpx's requests through aiohttp, at a quarter of the CPU of httpx's own.

It honours httpx's `target` extension, which gives the path and query ready to send. A caller that uses it
has no URL parsed for each request, which is a fifth of a request's cost. The httpx-aiohttp package does not.
"""

import base64
import functools
import ssl
from typing import Self

import aiohttp
import httpx
import yarl

from hango_eval._util import network

MAX_HEADER_BYTES = 128 * 1024
_CHUNK_BYTES = 16 * 1024
# Headers that aiohttp would add to a request that lacks them.
_ADDED_TO_A_GET = frozenset({"user-agent", "accept", "accept-encoding"})
_ADDED_TO_OTHERS = _ADDED_TO_A_GET | {"content-type"}

CONNECTION_FAULTS = (aiohttp.ClientError, OSError, UnicodeError)
"""What sending a request, or reading its reply, may raise. The last is for a malformed host name."""
NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
"""Those of them after which the request cannot have taken effect."""


class _Body(httpx.AsyncByteStream):
    """Once it has been read to its end, its connection is free again with no need to close it."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        content = self._response.content
        if content.at_eof() or not (chunk := await content.read(_CHUNK_BYTES)):
            raise StopAsyncIteration
        return chunk

    async def aclose(self) -> None:
        self._response.release()


class Transport(httpx.AsyncBaseTransport):
    """For one origin. It adds no header, follows no redirect and keeps no cookie."""

    def __init__(self, url: httpx.URL, *, decompress: bool, connect_timeout: float | None = None) -> None:
        self._origin = yarl.URL(str(url), encoded=True)
        self._decompress, self._connect_timeout = decompress, connect_timeout
        self._proxy = proxy = network.proxy_for(url)
        # Loading the authorities takes 20 ms.
        is_secure = url.scheme == "https" or (proxy is not None and proxy.url.scheme == "https")
        self._tls = network.tls_context() if is_secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # The login goes in a header, since errors repeat the proxy's address. With TLS, only CONNECT has it.
        credentials = proxy and proxy.raw_auth and base64.b64encode(b":".join(proxy.raw_auth)).decode()
        login = {"Proxy-Authorization": f"Basic {credentials}"} if credentials else {}
        self._tunnel_headers, self._own_headers = (login, {}) if url.scheme == "https" else ({}, login)

    @functools.cached_property
    def _session(self) -> aiohttp.ClientSession:
        """Made at the first request, since it needs a running loop."""
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=15, ssl=self._tls),
            timeout=aiohttp.ClientTimeout(connect=self._connect_timeout),
            proxy=str(self._proxy.url) if self._proxy else None,
            headers=self._own_headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=self._decompress,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
        )

    def _address(self, request: httpx.Request) -> yarl.URL:
        target: bytes = request.extensions.get("target") or request.url.raw_path
        (path, _, query), origin = target.decode().partition("?"), self._origin
        return yarl.URL.build(
            scheme=origin.scheme, authority=origin.raw_authority, path=path, query_string=query, encoded=True
        )

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        assert isinstance(request.stream, httpx.ByteStream)
        headers = [
            (name.decode().lower(), text.decode(errors="replace")) for name, text in request.headers.raw
        ]
        added = _ADDED_TO_A_GET if request.method == "GET" else _ADDED_TO_OTHERS
        response = await self._session.request(
            request.method,
            self._address(request),
            headers=headers,
            skip_auto_headers=added.difference(dict(headers)) or None,
            data=b"".join(request.stream) or None,
            allow_redirects=False,
            proxy_headers=self._tunnel_headers,
        )
        return httpx.Response(
            response.status, headers=response.raw_headers, stream=_Body(response), request=request
        )

    async def open_socket(self, request: httpx.Request) -> aiohttp.ClientWebSocketResponse:
        """Make the WebSocket handshake that `request` asks for."""
        offered = request.headers.get_list("sec-websocket-protocol", split_commas=True)
        return await self._session.ws_connect(
            self._address(request),
            headers=[
                pair for pair in request.headers.multi_items() if not pair[0].startswith("sec-websocket-")
            ],
            protocols=offered,
            proxy_headers=self._tunnel_headers,
            max_msg_size=0,
        )

    async def aclose(self) -> None:
        if "_session" in vars(self):
            await self._session.close()
