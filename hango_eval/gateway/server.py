"""The HTTP server that a command's or a server's model calls go through, on their way to the provider."""

import asyncio
import functools
import logging
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import httpx
from aiohttp import ClientWebSocketResponse, WSMsgType, WSServerHandshakeError, web

from hango_eval._util import hosts, jsonio
from hango_eval._util.transport import CONNECTION_FAULTS, MAX_HEADER_BYTES, Transport
from hango_eval.errors import UsageError
from hango_eval.gateway import routes
from hango_eval.gateway.exchange import MAX_BODY_MEGABYTES, Answer, Exchange

if TYPE_CHECKING:
    from hango_eval.gateway.router import CallRouter

_LOOPBACK = "127.0.0.1"
_OF_ONE_CONNECTION = frozenset(
    {"connection", "keep-alive", "proxy-authorization", "proxy-connection", "te", "transfer-encoding"}
    | {"upgrade", "host", "expect"}
)
_MOST_REDIRECTS = 20

Socket = web.WebSocketResponse | ClientWebSocketResponse
_Router = Callable[[web.BaseRequest], tuple[str | None, str] | None]
"""Gives a request's attempt, if its address says, and its URL at the provider. None for any other address."""

_parsed = functools.lru_cache(64)(httpx.URL)
_quiet = logging.getLogger(__name__)
_quiet.disabled = True  # aiohttp logs a traceback for each malformed request.


def _upstreams() -> dict[str, httpx.URL]:
    """By variable. One that holds no URL is left out, for the agent to complain of."""
    upstreams = {}
    for variable in routes.VENDORS:
        try:
            url = httpx.URL(routes.upstream(variable))
        except httpx.InvalidURL:
            continue
        if url.scheme in ("http", "https") and url.host:
            upstreams[variable] = url
    return upstreams


def _origin(url: httpx.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


def _path(url: httpx.URL) -> str:
    return url.raw_path.decode().rstrip("/")


class GatewayServer:
    """The entrance for agents that take their provider's address from a variable. The gateway starts it."""

    def __init__(self, router: "CallRouter") -> None:
        self._router = router
        self._upstreams = _upstreams()
        self._transports: dict[str, Transport] = {}
        self._runners: list[web.ServerRunner] = []
        self._commands_url = ""

    async def listen_for_commands(self) -> None:
        self._commands_url = f"http://{_LOOPBACK}:{await self._listen(_LOOPBACK, 0, self._route_command)}"

    async def listen_for_servers(self, host: str, port: int) -> None:
        for variable in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"):
            if not (url := self._upstreams.get(variable)):
                raise UsageError(f"{variable}: --gateway needs it to be an http(s) URL, or unset")
            if url.port == port and (url.host == host or hosts.is_this_machine(url.host)):
                raise UsageError(
                    f"{variable} names the gateway itself. Give that address to the agent's server alone; "
                    "here, name the provider or leave it unset."
                )
        try:
            await self._listen(host, port, self._route_server)
        except OSError as error:
            raise UsageError(f"--gateway: cannot listen on {host}:{port}: {error.strerror}") from None

    async def close(self) -> None:
        for runner in self._runners:
            await runner.cleanup()
        for transport in self._transports.values():
            await transport.aclose()

    def environment(self, attempt_id: str) -> dict[str, str]:
        """What points a command's SDKs at addresses of this attempt's own."""
        variables = {
            variable: f"{self._commands_url}/{attempt_id}/{variable}{_path(url)}"
            for variable, url in self._upstreams.items()
            if variable.endswith("_URL") or os.environ.get(variable)
        }
        if any(name.lower().endswith("_proxy") for name in os.environ):
            direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
            bypassed = direct if direct == "*" else ",".join(filter(None, [direct, _LOOPBACK]))
            variables |= {"no_proxy": bypassed, "NO_PROXY": bypassed}
        return variables

    def _route_command(self, request: web.BaseRequest) -> tuple[str | None, str] | None:
        _, attempt_id, variable, path, *_ = [*request.rel_url.raw_path_qs.split("/", 3), "", "", ""]
        if not (url := self._upstreams.get(variable)) or attempt_id not in self._router.attempts:
            return None
        if url.host == "api.anthropic.com" and not path.startswith("v1/"):
            path = f"v1/{path}"  # Vercel's SDK takes the version to be part of the base.
        return attempt_id, f"{_origin(url)}/{path}"

    def _route_server(self, request: web.BaseRequest) -> tuple[str | None, str] | None:
        path = request.rel_url.raw_path_qs
        anthropic = "anthropic-version" in request.headers or path.startswith("/v1/messages")
        url = self._upstreams["ANTHROPIC_BASE_URL" if anthropic else "OPENAI_BASE_URL"]
        root = _path(url).removesuffix("/v1") + "/v1" if anthropic else _path(url)
        return None, _origin(url) + root + (path[3:] if path.startswith("/v1/") else path)

    async def _listen(self, host: str, port: int, route: _Router) -> int:
        listener = hosts.listen(host, port)
        server = web.Server(
            lambda request: self._handle(request, route),
            handler_cancellation=True,  # An agent that hangs up must stop the provider's work too.
            auto_decompress=False,
            access_log=None,
            logger=_quiet,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
        )
        self._runners.append(runner := web.ServerRunner(server, shutdown_timeout=0.1))
        await runner.setup()
        await web.SockSite(runner, listener, backlog=1024).start()
        return int(listener.getsockname()[1])

    async def _handle(self, request: web.BaseRequest, route: _Router) -> web.StreamResponse:
        if not (routed := route(request)):
            return _respond(Answer.refusal("this address belongs to no running attempt", 404))
        if request.headers.get("expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            body = await request.clone(client_max_size=MAX_BODY_MEGABYTES * jsonio.MEGABYTE).read()
        except web.HTTPRequestEntityTooLarge:
            return _respond(Answer.refusal(f"the request is over the limit of {MAX_BODY_MEGABYTES} MB", 413))
        attempt_id, url = routed
        headers = {name.lower(): value for name, value in request.headers.items()}
        exchange = Exchange(request.method, url, headers, body, not routes.is_housekeeping(url))
        response = web.StreamResponse()

        async def send(outgoing: Exchange) -> None:
            nonlocal response
            response = await self._forward(request, outgoing)

        await self._router.route(exchange, attempt_id, "command" if attempt_id else "server", send)
        return _respond(exchange.answer) if exchange.answer else response

    async def _forward(self, request: web.BaseRequest, exchange: Exchange) -> web.StreamResponse:
        """Send the exchange to the provider, and stream its reply to the agent unless it is held."""
        left_out = _OF_ONE_CONNECTION | {"content-length"} if exchange.is_held else _OF_ONE_CONNECTION
        headers = [pair for pair in request.raw_headers if pair[0].decode().lower() not in left_out]
        response = web.StreamResponse()
        try:
            outgoing = httpx.Request(
                exchange.method, _parsed(exchange.url), headers=headers, content=exchange.body
            )
            if (origin := _origin(outgoing.url)) not in self._transports:
                self._transports[origin] = Transport(outgoing.url, decompress=False)
            if exchange.headers.get("upgrade", "").lower() == "websocket":
                return await _relay_socket(request, outgoing, self._transports[origin])
            reply = await _send(outgoing, self._transports[origin])
        except (*CONNECTION_FAULTS, httpx.InvalidURL, UsageError) as error:
            return _hang_up(request, exchange, error)
        try:
            exchange.begin_reply(reply.status_code, dict(reply.headers))
            if reply.has_redirect_location:
                exchange.lose_sight()
            if exchange.is_held:
                exchange.receive(b"".join([data async for data in reply.aiter_raw()]))
                exchange.end_reply(whole=True)
            else:
                await _relay(reply, exchange, request, response)
        except ConnectionError:
            pass  # The agent has stopped listening.
        except CONNECTION_FAULTS as error:
            return _hang_up(request, exchange, error)
        finally:
            if not exchange.closed_at:
                exchange.end_reply(whole=False)
            await reply.aclose()
        return response


async def _relay(
    reply: httpx.Response, exchange: Exchange, request: web.BaseRequest, response: web.StreamResponse
) -> None:
    """Pass each piece of the reply to the agent as it arrives, and keep a copy."""
    response.set_status(reply.status_code, reply.reason_phrase)
    for name, value in reply.headers.multi_items():
        if name not in _OF_ONE_CONNECTION:
            response.headers.add(name, value)
    await response.prepare(request)
    async for data in reply.aiter_raw():
        exchange.receive(data)
        await response.write(data)
    exchange.end_reply(whole=True)
    await response.write_eof()


async def _send(request: httpx.Request, transport: Transport) -> httpx.Response:
    """Follows a redirect within the provider. To the agent it is another host, which gets no key."""
    reply = await transport.handle_async_request(request)
    for _ in range(_MOST_REDIRECTS):
        if not reply.has_redirect_location or (request.method != "GET" and reply.status_code < 307):
            break
        if _origin(url := request.url.join(reply.headers["location"])) != _origin(request.url):
            break
        await reply.aclose()
        request = httpx.Request(request.method, url, headers=request.headers, content=request.content)
        reply = await transport.handle_async_request(request)
    return reply


async def _relay_socket(
    request: web.BaseRequest, outgoing: httpx.Request, transport: Transport
) -> web.StreamResponse:
    """A WebSocket passes through unread."""

    async def pump(source: Socket, sink: Socket) -> None:
        async for kind, data, _ in source:
            if kind in (WSMsgType.TEXT, WSMsgType.BINARY):
                await (sink.send_str if kind == WSMsgType.TEXT else sink.send_bytes)(data)
        await sink.close()

    try:
        provider = await transport.open_socket(outgoing)
    except WSServerHandshakeError as refusal:
        return web.Response(status=refusal.status)
    async with provider:
        agent = web.WebSocketResponse(protocols=[provider.protocol or ""], max_msg_size=0)
        await agent.prepare(request)
        await asyncio.gather(pump(agent, provider), pump(provider, agent), return_exceptions=True)
    return agent


def _respond(answer: Answer) -> web.Response:
    return web.Response(status=answer.status, headers=answer.headers, body=answer.body)


def _hang_up(request: web.BaseRequest, exchange: Exchange, error: Exception) -> web.StreamResponse:
    """The agent meets a broken connection, as it would have without us."""
    exchange.end_reply(whole=True, error=str(error) or type(error).__name__)
    if request.transport:
        request.transport.close()
    return web.Response(status=502)
