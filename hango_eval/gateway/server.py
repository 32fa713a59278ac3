"""The address that `--gateway` opens, for an agent server that is started outside the gate."""

import os

from aiohttp import web

from hango_eval._util import hosts
from hango_eval._util.network import AgentNetwork
from hango_eval.errors import UsageError
from hango_eval.gateway import routes
from hango_eval.gateway.exchange import Exchange
from hango_eval.gateway.handlers import Send
from hango_eval.gateway.proxy.forwarding import (
    Connections,
    Forwarding,
    http_server,
    origin_of,
    path_of,
    provider_addresses,
)
from hango_eval.gateway.router import CallRouter

_OPENAI = "OPENAI_BASE_URL"
_ANTHROPIC = "ANTHROPIC_BASE_URL"
_GEMINI = "GOOGLE_GEMINI_BASE_URL"


class GatewayServer:
    """Takes a server's model calls, and passes each to the provider whose format it is in."""

    def __init__(self, router: CallRouter) -> None:
        self._router = router
        self._providers = provider_addresses(os.environ)
        self._connections = Connections(AgentNetwork(os.environ))
        self._runner = web.ServerRunner(http_server(self._handle), shutdown_timeout=0.1)

    async def listen(self, host: str, port: int) -> None:
        for variable in (_OPENAI, _ANTHROPIC, _GEMINI):
            url = self._providers.get(variable)
            if not url:
                raise UsageError(f"{variable}: --gateway needs it to be an http(s) URL, or unset")
            if url.port == port and (url.host == host or hosts.is_this_machine(url.host)):
                raise UsageError(
                    f"{variable} names the gateway itself. Give that address to the agent's server alone; "
                    "here, name the provider or leave it unset."
                )
        try:
            listener = hosts.listen(host, port)
        except OSError as error:
            raise UsageError(f"--gateway: cannot listen on {host}:{port}: {error.strerror}") from None
        await self._runner.setup()
        await web.SockSite(self._runner, listener, backlog=1024).start()

    async def close(self) -> None:
        await self._runner.cleanup()
        await self._connections.close()

    def _url_for(self, request: web.BaseRequest) -> str:
        path = request.rel_url.raw_path_qs
        if "x-goog-api-key" in request.headers or request.path.startswith(("/v1beta/", "/v1alpha/")):
            provider = self._providers[_GEMINI]
            return origin_of(provider) + path_of(provider) + path
        if "anthropic-version" in request.headers or path.startswith("/v1/messages"):
            provider = self._providers[_ANTHROPIC]
            root = path_of(provider).removesuffix("/v1") + "/v1"
        else:
            provider = self._providers[_OPENAI]
            root = path_of(provider)
        return origin_of(provider) + root + (path.removeprefix("/v1") if path.startswith("/v1/") else path)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        async def route(exchange: Exchange, send: Send) -> None:
            await self._router.route(exchange, None, "server", send)

        url = self._url_for(request)
        forwarding = Forwarding(request, url, self._connections, proxied=False)
        return await forwarding.as_model_call(route, at_provider=not routes.is_housekeeping(url))
