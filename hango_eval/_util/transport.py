"""The transport that sends httpx's requests through aiohttp, which needs far less CPU than httpx's own.

It honours httpx's `target` extension, which gives the path and query ready to send. A caller that uses it
has no URL parsed for each request. The httpx-aiohttp package does not honour it.
"""

import functools
import ssl
from typing import Any, Self

import aiohttp
import httpx
import yarl

from hango_eval._util import tunnels
from hango_eval._util.network import Network

MAX_HEADER_BYTES = 128 * 1024
_CHUNK_BYTES = 16 * 1024
_KEEP_ALIVE_SECONDS = 15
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


class _SocksConnector(aiohttp.BaseConnector):
    """A pool of connections to one origin through a SOCKS proxy, of which aiohttp knows nothing."""

    def __init__(self, url: httpx.URL, network: Network) -> None:
        super().__init__(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS)
        self._url = url
        self._network = network

    async def _create_connection(self, req: aiohttp.ClientRequest, traces: Any, timeout: Any) -> Any:
        secure = {"ssl": self._network.tls, "server_hostname": self._url.host} if req.is_ssl() else {}
        try:
            _, writer = await tunnels.connect(self._url, self._network)
            connected = writer.get_extra_info("socket").dup()
            writer.close()
            _, protocol = await self._loop.create_connection(self._factory, sock=connected, **secure)  # type: ignore[call-overload]
        except OSError as error:
            raise aiohttp.ClientConnectorError(
                req.connection_key, OSError(error.errno, str(error))
            ) from error
        return protocol


class Transport(httpx.AsyncBaseTransport):
    """An httpx transport over aiohttp, for one origin. `Service` and the forward proxy send through it.

    It adds no header, follows no redirect and keeps no cookie.
    """

    def __init__(
        self,
        url: httpx.URL,
        *,
        decompress: bool,
        connect_timeout: float | None = None,
        network: Network | None = None,
    ) -> None:
        self._url = url
        self._origin = yarl.URL(str(url), encoded=True)
        self._decompress = decompress
        self._connect_timeout = connect_timeout
        self._network = network or Network()
        proxy = self._network.proxy_for(url)
        self._uses_socks = tunnels.is_socks(proxy)
        self._proxy = None if self._uses_socks else proxy
        # Loading the authorities is slow, so a connection without TLS does not do it.
        is_secure = url.scheme == "https" or (proxy is not None and proxy.url.scheme == "https")
        self._tls = self._network.tls if is_secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # The login goes in a header, since errors repeat the proxy's address. With TLS, only CONNECT has it.
        login = tunnels.login_header(self._proxy) if self._proxy else {}
        self._tunnel_headers = login if url.scheme == "https" else {}
        self._own_headers = {} if url.scheme == "https" else login

    def _connector(self) -> aiohttp.BaseConnector:
        if self._uses_socks:
            return _SocksConnector(self._url, self._network)
        return aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS, ssl=self._tls)

    @functools.cached_property
    def _session(self) -> aiohttp.ClientSession:
        """Made at the first request, since it needs a running loop."""
        return aiohttp.ClientSession(
            connector=self._connector(),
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
        path, _, query = target.decode().partition("?")
        origin = self._origin
        return yarl.URL.build(
            scheme=origin.scheme, authority=origin.raw_authority, path=path, query_string=query, encoded=True
        )

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        stream = request.stream
        headers = [
            (name.decode().lower(), text.decode(errors="replace")) for name, text in request.headers.raw
        ]
        added = _ADDED_TO_A_GET if request.method == "GET" else _ADDED_TO_OTHERS
        response = await self._session.request(
            request.method,
            self._address(request),
            headers=headers,
            skip_auto_headers=added.difference(dict(headers)) or None,
            data=(b"".join(stream) or None) if isinstance(stream, httpx.ByteStream) else aiter(stream),  # type: ignore[arg-type]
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
