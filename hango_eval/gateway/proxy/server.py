"""The loopback server that other processes' requests come to, by an address variable or as their proxy."""

import asyncio
import base64
import socket
import ssl
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from typing import Any

import httpx
from aiohttp import web

from hango_eval._util import hosts, tunnels
from hango_eval.errors import UsageError
from hango_eval.gateway import attribution, routes
from hango_eval.gateway.exchange import Answer, Exchange
from hango_eval.gateway.handlers import Send
from hango_eval.gateway.proxy.authority import Authority
from hango_eval.gateway.proxy.forwarding import Forwarding, headers_of, http_server, origin_of, respond
from hango_eval.gateway.proxy.launches import Launch, Launches, endpoint_of
from hango_eval.gateway.proxy.retreats import Decrypted, Retreats
from hango_eval.gateway.router import CallRouter, CaptureMode, OpenAttempt

_LOOPBACK = "127.0.0.1"
_CONNECTED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_UNREACHABLE = b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
_TLS_HANDSHAKE = b"\x16"


class ForwardProxy:
    """One for a run. The gateway makes it when the first command or child process is about to start."""

    def __init__(self, router: CallRouter, note_tool_host: Callable[[str], None]) -> None:
        self._router = router
        self._note_tool_host = note_tool_host
        self._listener = hosts.listen(_LOOPBACK, 0)
        self._address = f"{_LOOPBACK}:{self._listener.getsockname()[1]}"
        self._authority = Authority()
        self._launches = Launches(self._address, self._authority)
        self.retreats = Retreats(self._launches, router)
        self._outer = http_server(self._handle)
        self._inner = http_server(self._handle_decrypted)
        self._decrypted: dict[Any, Decrypted] = {}
        """By the client's address."""
        self._tunnels: set[asyncio.Task[None]] = set()
        self._unverified: set[str] = set()
        """The endpoints at which an address variable's client got no further than our check of the host."""
        loop = asyncio.get_running_loop()
        self._serving = loop.create_task(loop.create_server(self._outer, sock=self._listener, backlog=1024))

    async def close(self) -> None:
        (await self._serving).close()
        for tunnel in self._tunnels:
            tunnel.cancel()
        await asyncio.gather(*self._tunnels, return_exceptions=True)
        for server in (self._outer, self._inner):
            for connection in server.connections:
                if connection.transport:
                    connection.transport.abort()
        await asyncio.sleep(0)  # Their handlers are cancelled in the next pass of the loop.
        await self._launches.close()

    def variables_for(
        self, attempt_id: str | None, mode: CaptureMode, environment: Mapping[str, str]
    ) -> dict[str, str]:
        """What to add to the `environment` of a process that is about to start."""
        launch, variables = self._launches.add(attempt_id, mode, environment)
        self.retreats.note_launch(launch)
        if not variables:
            self._lose_sight(launch, "a process has a kind of proxy that the gate cannot pass calls on to")
        # Its client may ignore a proxy, and then we would not even see the tunnel.
        for endpoint in self._unverified.intersection(map(endpoint_of, launch.settings.addresses.values())):
            self._lose_sight(launch, f"calls to {endpoint} pass unread")
        return variables

    def _lose_sight(self, launch: Launch, reason: str) -> str | None:
        return self._router.lose_sight(launch.owner, launch.mode, reason)

    # Requests

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        target = request.raw_path
        # A client that has both our address and our proxy asks the one for the other.
        path = target.removeprefix(f"http://{self._address}/") if target[:1] != "/" else target[1:]
        if path != target:
            return await self._handle_addressed(request, path)
        launch = self._log_in(request)
        if not launch:
            return web.Response(status=407, headers={"Proxy-Authenticate": 'Basic realm="hango-eval"'})
        try:
            url = httpx.URL(f"https://{target}" if request.method == "CONNECT" else target)
        except httpx.InvalidURL:
            return web.Response(status=400)
        if url.scheme not in ("http", "https") or not url.host or not 0 < tunnels.port_of(url) < 65_536:
            return web.Response(status=400)
        if request.method == "CONNECT":
            self._take_over(request, launch, url)
            return web.Response()
        if target.startswith("https:") and not launch.settings.is_models(url):
            self._note_tool_host(url.netloc.decode())
            return await Forwarding(request, target, launch.settings.connections, proxied=True).unread()
        return await self._handle_proxied(request, launch, target)

    def _log_in(self, request: web.BaseRequest) -> Launch | None:
        with suppress(ValueError):
            login = base64.b64decode(request.headers.get("proxy-authorization", "").partition(" ")[2])
            ticket, _, password = login.decode().partition(":")
            return self._launches.by_login(ticket, password)
        return None

    async def _handle_addressed(self, request: web.BaseRequest, address: str) -> web.StreamResponse:
        """`address` is TICKET/VARIABLE/PATH."""
        ticket, _, rest = address.partition("/")
        variable, _, path = rest.partition("/")
        launch = self._launches.by_ticket(ticket)
        if not launch or not (provider := launch.settings.addresses.get(variable)):
            return respond(Answer.refusal("this address belongs to no attempt of this run", 404))
        if variable in launch.invented and ("api-key" in request.headers or "api-version" in request.query):
            # Only Azure's clients send these. Their key must not go to the vendor that the variable names.
            self.retreats.withhold(launch, variable)
            return respond(Answer.refusal(f"this client is Azure's, and should not have followed {variable}"))
        if provider.host == "api.anthropic.com" and not path.startswith(("v1/", "api/")):
            path = f"v1/{path}"  # Vercel's SDK takes the version to be part of the base.
        url = f"{origin_of(provider)}/{path}"
        forwarding = Forwarding(request, url, launch.settings.connections, proxied=False)
        response = await self._as_model_call(forwarding, launch, not routes.is_housekeeping(url))
        if forwarding.failed_at_tls:
            self._unverified.add(endpoint_of(provider))
            self.retreats.cannot_verify(launch, provider)
        return response

    async def _handle_decrypted(self, request: web.BaseRequest) -> web.StreamResponse:
        assert request.transport
        connection = self._decrypted[request.transport.get_extra_info("peername")]
        connection.carried_a_request = True
        connection.launch.reached.add(endpoint_of(connection.url))
        if not request.raw_path.startswith("/"):
            return web.Response(status=400)
        url = origin_of(connection.url) + request.raw_path
        return await self._handle_proxied(request, connection.launch, url)

    async def _handle_proxied(self, request: web.BaseRequest, launch: Launch, url: str) -> web.StreamResponse:
        settings = launch.settings
        forwarding = Forwarding(request, url, settings.connections, proxied=True)
        providers = routes.providers()
        at_provider = providers.at_provider(url, settings.environment)
        if at_provider or providers.may_be_a_call(request.method, url, headers_of(request)):
            response = await self._as_model_call(forwarding, launch, at_provider)
        else:
            if not settings.is_models(parsed := httpx.URL(url)):
                self._note_tool_host(parsed.netloc.decode())
            response = await forwarding.unread()
        if forwarding.failed_at_tls:
            self.retreats.cannot_verify(launch, httpx.URL(url))
        return response

    async def _as_model_call(
        self, forwarding: Forwarding, launch: Launch, at_provider: bool
    ) -> web.StreamResponse:
        async def route(exchange: Exchange, send: Send) -> None:
            await self._router.route(exchange, self._attempt_of(exchange, launch), launch.mode, send)

        return await forwarding.as_model_call(route, at_provider=at_provider)

    def _attempt_of(self, exchange: Exchange, launch: Launch) -> str | None:
        """Find the attempt that made the call, and set the call's role.

        If this returns None, or an attempt that is over, the router goes by the call's content.
        """
        attempts = self._router.attempts
        own = attempts.get(launch.owner or "")
        if own and launch.mode == "worker":
            # The first attempt to need a server, such as an MCP server, may have started it for them all.
            if _is_anothers(exchange, own, [each for each in attempts.values() if each.mode == "worker"]):
                launch.is_shared = True
                own.observer.has_unattributed_call |= bool(own.observer.exchanges)
                return None
            if not own.observer.in_step:
                exchange.role = "setup"
        return launch.owner

    # CONNECT

    def _take_over(self, request: web.BaseRequest, launch: Launch, url: httpx.URL) -> None:
        """Take the socket from aiohttp, since what follows on it is not for that server to read."""
        assert request.transport
        client = request.transport.get_extra_info("socket").dup()
        client.setblocking(False)
        request.transport.abort()
        is_decrypted = launch.settings.is_models(url) and endpoint_of(url) not in self._launches.tunnelled
        task = asyncio.create_task((self._decrypt if is_decrypted else self._tunnel)(client, launch, url))
        self._tunnels.add(task)
        task.add_done_callback(self._tunnels.discard)

    async def _decrypt(self, client: socket.socket, launch: Launch, url: httpx.URL) -> None:
        loop = asyncio.get_running_loop()
        try:
            await loop.sock_sendall(client, _CONNECTED)
            first_byte = await _peek(client)
            address = client.getpeername()
        except OSError:
            first_byte = b""
        if not first_byte:
            client.close()
            return
        # Some clients ask for a tunnel even to an http address.
        is_tls = first_byte == _TLS_HANDSHAKE
        origin = httpx.URL(f"{'https' if is_tls else 'http'}://{endpoint_of(url)}")
        connection = Decrypted(launch, origin)
        self._decrypted[address] = connection
        if is_tls:
            self.retreats.note_connection(connection)
        context = self._authority.context_for(url.raw_host.decode()) if is_tls else None
        try:
            connection.transport, _ = await loop.connect_accepted_socket(self._inner, client, ssl=context)
        except ssl.SSLError:
            connection.was_refused = True
            self.retreats.tunnel(origin, "a client refused the gate's certificate")
        except OSError:
            client.close()

    async def _tunnel(self, client: socket.socket, launch: Launch, url: httpx.URL) -> None:
        is_models = launch.settings.is_models(url)

        def before_sending() -> None:
            """For each piece, since a process that attempts share keeps its tunnel open."""
            if is_models:
                objection = self._lose_sight(launch, f"calls to {url.netloc.decode()} pass unread")
                if objection or self._router.may_be_replayed(launch.owner, launch.mode):
                    raise ConnectionRefusedError

        reader, writer = await asyncio.open_connection(sock=client)
        with closing(writer):
            try:
                before_sending()
                onward_reader, onward_writer = await self._connect(launch, url)
            except (OSError, UnicodeError, UsageError):
                writer.write(_UNREACHABLE)
                return
            with closing(onward_writer):
                writer.write(_CONNECTED)
                await asyncio.gather(
                    _pump(reader, onward_writer, before_sending), _pump(onward_reader, writer)
                )

    async def _connect(self, launch: Launch, url: httpx.URL) -> tunnels.Streams:
        if endpoint_of(url) == self._address:
            return await asyncio.open_connection(url.host, url.port)
        if not launch.settings.is_models(url):
            self._note_tool_host(url.netloc.decode())
        return await tunnels.connect(url, launch.settings.network)


def _is_anothers(exchange: Exchange, own: OpenAttempt, running: list[OpenAttempt]) -> bool:
    """Whether the request holds none of its own attempt's inputs, and more of another attempt than of it."""
    if len(running) < 2 or not exchange.is_turn:
        return False
    if any(given.strip() in text for given in own.observer.inputs for text in exchange.texts):
        return False
    return running.index(own) not in attribution.likeliest(exchange, [each.observer for each in running])


async def _peek(client: socket.socket) -> bytes:
    """The first byte that the client sends, which stays there to be read."""
    loop = asyncio.get_running_loop()
    readable = asyncio.Event()
    loop.add_reader(client, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(client)
    return client.recv(1, socket.MSG_PEEK)


async def _pump(
    source: asyncio.StreamReader,
    sink: asyncio.StreamWriter,
    before_sending: Callable[[], None] = lambda: None,
) -> None:
    try:
        while data := await source.read(256 * 1024):
            before_sending()
            sink.write(data)
            await sink.drain()
        if sink.can_write_eof():
            sink.write_eof()
            return
    except OSError:
        pass
    sink.close()
