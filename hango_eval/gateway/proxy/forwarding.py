"""Passing an HTTP request that reached one of our servers on to its real address, and the reply back."""

import asyncio
import logging
import math
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress

import httpx
from aiohttp import ClientWebSocketResponse, WSCloseCode, WSMsgType, WSServerHandshakeError, web

from hango_eval._util import jsonio
from hango_eval._util.network import Network
from hango_eval._util.transport import CONNECTION_FAULTS, MAX_HEADER_BYTES, Transport
from hango_eval.errors import UsageError
from hango_eval.gateway.exchange import MAX_BODY_MEGABYTES, Answer, Exchange
from hango_eval.gateway.handlers import Send
from hango_eval.llm import formats

_OF_ONE_CONNECTION = frozenset(
    {"connection", "keep-alive", "proxy-authorization", "proxy-connection", "te", "transfer-encoding"}
    | {"upgrade", "expect"}
)
_MOST_REDIRECTS = 20
_SECONDS_BETWEEN_PIECES = 0.1

_Socket = web.WebSocketResponse | ClientWebSocketResponse

_quiet = logging.getLogger(__name__)
_quiet.disabled = True  # aiohttp logs a traceback for each malformed request.


def http_server(handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> web.Server:
    return web.Server(
        handle,
        handler_cancellation=True,  # An agent that hangs up must stop the provider's work too.
        auto_decompress=False,
        access_log=None,
        logger=_quiet,
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
    )


def provider_addresses(environment: Mapping[str, str]) -> dict[str, httpx.URL]:
    """Where each address variable leads. One that holds no URL is left out, for the agent to complain of."""
    addresses = {}
    for variable, default in formats.address_variables().items():
        with suppress(httpx.InvalidURL):
            url = httpx.URL(environment.get(variable, "").strip() or default or "")
            if url.scheme in ("http", "https") and url.host:
                addresses[variable] = url
    return addresses


def origin_of(url: httpx.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


def path_of(url: httpx.URL) -> str:
    return url.raw_path.decode().rstrip("/")


def headers_of(request: web.BaseRequest) -> dict[str, str]:
    named = ((name.lower(), value) for name, value in request.headers.items())
    return {name: value for name, value in named if not name.startswith("proxy-")}


def respond(answer: Answer) -> web.Response:
    return web.Response(status=answer.status, headers=answer.headers, body=answer.body)


class Connections:
    """The open connections to providers and tools, for all the agents that have the same network settings."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._transports: dict[str, Transport] = {}

    def to(self, url: httpx.URL) -> Transport:
        origin = origin_of(url)
        if origin not in self._transports:
            self._transports[origin] = Transport(url, decompress=False, network=self.network)
        return self._transports[origin]

    async def close(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()


class Forwarding:
    """One request on its way to `url`. A server makes this, and calls `as_model_call` or `unread`."""

    def __init__(
        self, request: web.BaseRequest, url: str, connections: Connections, *, proxied: bool
    ) -> None:
        """If it is not `proxied`, the agent takes us for the provider and knows no other address."""
        self.failed_at_tls = False
        """Whether we could not verify the host, or it would not accept us."""
        self._request = request
        self._url = url
        self._connections = connections
        self._proxied = proxied
        self._response = web.StreamResponse()

    async def as_model_call(
        self, route: Callable[[Exchange, Send], Awaitable[None]], *, at_provider: bool
    ) -> web.StreamResponse:
        request = self._request
        await self._invite_body()
        try:
            body = await request.clone(client_max_size=MAX_BODY_MEGABYTES * jsonio.MEGABYTE).read()
        except web.HTTPRequestEntityTooLarge:
            return respond(Answer.refusal(f"the request is over the limit of {MAX_BODY_MEGABYTES} MB", 413))
        exchange = Exchange(request.method, self._url, headers_of(request), body, at_provider)
        await route(exchange, lambda outgoing: self._forward(outgoing.body, outgoing))
        if exchange.answer and exchange.answer.seconds:
            return await self._spread(exchange.answer)
        return respond(exchange.answer) if exchange.answer else self._response

    async def _spread(self, answer: Answer) -> web.StreamResponse:
        """Send the body in even pieces, so that it ends when the recorded stream did."""
        response = web.StreamResponse(status=answer.status, headers=answer.headers)
        count = math.ceil(answer.seconds / _SECONDS_BETWEEN_PIECES)
        size = len(answer.body)
        with suppress(ConnectionError):  # The agent has stopped listening.
            await response.prepare(self._request)
            for number in range(count):
                await asyncio.sleep(answer.seconds / count)
                await response.write(answer.body[size * number // count : size * (number + 1) // count])
        return response

    async def unread(self) -> web.StreamResponse:
        """Nothing is kept of the request or the reply, so they may be of any size."""
        await self._invite_body()
        await self._forward(self._request.content.iter_any() if self._request.body_exists else None, None)
        return self._response

    async def _invite_body(self) -> None:
        if self._request.headers.get("expect", "").lower() == "100-continue":
            await self._request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def _outgoing(self, body: bytes | AsyncIterator[bytes] | None, *, is_changed: bool) -> httpx.Request:
        left_out = set(_OF_ONE_CONNECTION)
        if not self._proxied:
            left_out.add("host")
        if is_changed:
            left_out |= {"content-length", "content-encoding"}
        headers = [pair for pair in self._request.raw_headers if pair[0].decode().lower() not in left_out]
        outgoing = httpx.Request(self._request.method, self._url, headers=headers, content=body)
        outgoing.headers.pop("transfer-encoding", None)  # The transport frames the body itself.
        # A signature may cover the path, so it goes on exactly as it came.
        outgoing.extensions["target"] = f"/{''.join(self._url.split('/', 3)[3:])}".encode()
        return outgoing

    async def _forward(self, body: bytes | AsyncIterator[bytes] | None, exchange: Exchange | None) -> None:
        """Send the request, and stream its reply to the agent unless the exchange is held."""
        try:
            outgoing = self._outgoing(body, is_changed=bool(exchange and exchange.is_held))
            transport = self._connections.to(outgoing.url)
            if self._request.headers.get("upgrade", "").lower() == "websocket":
                self._response = await _relay_socket(self._request, outgoing, transport)
                return
            reply = await transport.handle_async_request(outgoing)
            if not self._proxied:
                reply = await _follow_redirects(outgoing, reply, transport)
        except (*CONNECTION_FAULTS, httpx.InvalidURL, UsageError) as error:
            self.failed_at_tls = isinstance(error.__cause__ or error, ssl.SSLError)
            self._hang_up(exchange, error)
            return
        try:
            await self._relay(reply, exchange)
        except ConnectionError:
            pass  # The agent has stopped listening.
        except CONNECTION_FAULTS as error:
            self._hang_up(exchange, error)
        finally:
            if exchange and not exchange.closed_at:
                exchange.end_reply(whole=False)
            await reply.aclose()

    async def _relay(self, reply: httpx.Response, exchange: Exchange | None) -> None:
        """Pass each piece of the reply to the agent as it arrives, and give the exchange a copy."""
        if exchange:
            exchange.begin_reply(reply.status_code, dict(reply.headers))
            if reply.has_redirect_location:
                exchange.lose_sight()
            if exchange.is_held:
                exchange.receive(b"".join([data async for data in reply.aiter_raw()]))
                exchange.end_reply(whole=True)
                return
        response = self._response
        response.set_status(reply.status_code, reply.reason_phrase)
        for name, value in reply.headers.multi_items():
            if name not in _OF_ONE_CONNECTION:
                response.headers.add(name, value)
        await response.prepare(self._request)
        async for data in reply.aiter_raw():
            if exchange:
                exchange.receive(data)
            await response.write(data)
        if exchange:
            exchange.end_reply(whole=True)
        await response.write_eof()

    def _hang_up(self, exchange: Exchange | None, error: Exception) -> None:
        """The agent meets a broken connection, as it would have without us."""
        if exchange:
            exchange.end_reply(whole=False, error=str(error) or type(error).__name__)
        if self._request.transport:
            self._request.transport.close()
        self._response = web.Response(status=502)


async def _follow_redirects(
    request: httpx.Request, reply: httpx.Response, transport: Transport
) -> httpx.Response:
    """Follow redirects that stay within the provider's origin.

    The agent would take such a redirect for one to another host, and would leave its key out.
    """
    for _ in range(_MOST_REDIRECTS):
        if not reply.has_redirect_location or (request.method != "GET" and reply.status_code < 307):
            break
        url = request.url.join(reply.headers["location"])
        if origin_of(url) != origin_of(request.url):
            break
        await reply.aclose()
        request = httpx.Request(request.method, url, headers=request.headers, content=request.content)
        reply = await transport.handle_async_request(request)
    return reply


async def _pump(source: _Socket, sink: _Socket) -> None:
    while True:
        kind, data, reason = await source.receive()
        if kind == WSMsgType.TEXT:
            await sink.send_str(data)
        elif kind == WSMsgType.BINARY:
            await sink.send_bytes(data)
        elif kind == WSMsgType.CLOSE:
            await sink.close(code=data or WSCloseCode.OK, message=(reason or "").encode())
            return
        else:
            # The connection was lost. The code for that may not be sent, and this is the nearest that may.
            await sink.close(code=WSCloseCode.INTERNAL_ERROR)
            return


async def _relay_socket(
    request: web.BaseRequest, outgoing: httpx.Request, transport: Transport
) -> web.StreamResponse:
    """A WebSocket passes through unread, and so does the code with which either side closes it."""
    try:
        provider = await transport.open_socket(outgoing)
    except WSServerHandshakeError as refusal:
        return web.Response(status=refusal.status)
    async with provider:
        agent = web.WebSocketResponse(protocols=[provider.protocol or ""], max_msg_size=0)
        await agent.prepare(request)
        await asyncio.gather(_pump(agent, provider), _pump(provider, agent), return_exceptions=True)
    return agent
