"""The variables that lead a new process's requests to the gate, and what is kept to serve it afterwards.

A process gets both ways in. Address variables such as OPENAI_BASE_URL reach the clients that ignore a proxy,
and the proxy variables reach those whose address is set in their code.
"""

import functools
import json
import re
import secrets
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

import httpx

from hango_eval._util import network, redaction
from hango_eval._util.text import digest
from hango_eval._util.tunnels import port_of
from hango_eval.errors import UsageError
from hango_eval.gateway import routes
from hango_eval.gateway.proxy.authority import Authority
from hango_eval.gateway.proxy.forwarding import Connections, path_of, provider_addresses
from hango_eval.gateway.router import CaptureMode
from hango_eval.llm import formats

_SETTINGS = (
    *network.PROXY_VARIABLES,
    *(name.lower() for name in network.PROXY_VARIABLES),
    *network.BUNDLE_VARIABLES,
    "SSL_CERT_DIR",
    "auto_proxy",
)


def endpoint_of(url: httpx.URL) -> str:
    """A host and port, as CONNECT names them. One host may serve both a model and a tool."""
    host = url.raw_host.decode()
    return f"[{host}]:{port_of(url)}" if ":" in host else f"{host}:{port_of(url)}"


class OwnSettings:
    """A process's own addresses, proxy and certificates. Processes that have the same ones share this."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.environment = environment
        self.network = network.AgentNetwork(environment)
        self.connections = Connections(self.network)
        self.addresses = provider_addresses(environment)
        self._named = {endpoint_of(url) for url in self.addresses.values()}

    def is_models(self, url: httpx.URL) -> bool:
        """Whether we list its host, or an address variable names it. No other host is ever decrypted."""
        return endpoint_of(url) in self._named or routes.providers().lists(url.host)

    @functools.cached_property
    def has_usable_proxy(self) -> bool:
        """False if the process has a proxy that we cannot speak to, such as SOCKS 4."""
        proxies = {name: value for name, value in self.environment.items() if name.lower() != "no_proxy"}
        try:
            for scheme in ("http", "https"):
                network.proxy_for(httpx.URL(f"{scheme}://example.com"), proxies)
        except UsageError:
            return False
        return True

    @functools.cached_property
    def no_proxy(self) -> str:
        """The process's own list, less what would hide a model's host. We follow all of it on the way out."""
        entries = network.proxies_in(self.environment).get("no", "").split(",")
        return ",".join(entry for entry in entries if entry and not self._hides_a_model(entry.strip()))

    @functools.cached_property
    def browser_settings(self) -> str:
        """A proxy auto-config script that gives Chromium the process's own proxy, or none.

        Chromium would follow HTTPS_PROXY, but cannot log in with it. It reads `auto_proxy` first.
        """
        way = "DIRECT"
        if proxy := self.network.proxy_for(httpx.URL("https://example.com")):
            kind = {"http": "PROXY", "https": "HTTPS"}.get(proxy.url.scheme, "SOCKS5")
            way = f"{kind} {endpoint_of(proxy.url)}"
        entries = network.proxies_in(self.environment).get("no", "").replace(",", " ").split()
        is_exempt = f"{json.dumps([entry.lstrip('*') for entry in entries])}.some(end => host.endsWith(end))"
        script = f'function FindProxyForURL(url, host) {{ return {is_exempt} ? "DIRECT" : "{way}"; }}'
        return self.environment.get("auto_proxy") or f"data:,{quote(script)}"

    def _hides_a_model(self, entry: str) -> bool:
        # The listed hosts are patterns, so all that can be compared is their domain.
        domain = ".".join(entry.partition(":")[0].split(".")[-2:])
        is_listed = "." in domain and re.escape(domain) in formats.host_pattern()
        return (
            is_listed
            or routes.providers().lists(entry.lstrip("*."))
            or any(network.is_exempt(url, entry) for url in self.addresses.values())
        )

    def redirectable(self) -> Iterator[str]:
        """The address variables that can be pointed at the gate without harm."""
        for variable in formats.redirectable_variables().keys() & self.addresses.keys():
            if variable.endswith("_URL") or (
                variable in self.environment
                and (
                    # Azure's clients insist on https, which the gate's own address is not.
                    not variable.startswith("AZURE_") or self.addresses[variable].scheme == "http"
                )
            ):
                yield variable


@dataclass(eq=False)
class Launch:
    """The processes that one attempt started with the same settings. Their requests all bear its ticket."""

    attempt_id: str | None
    """None for a process that was started on import, or that attempts may share."""
    mode: CaptureMode
    settings: OwnSettings
    ticket: str = field(default_factory=lambda: secrets.token_hex(12))
    invented: set[str] = field(default_factory=set)
    """The address variables that it was given, and would not have had without the gate."""
    reached: set[str] = field(default_factory=set)
    """The endpoints for which it has accepted our certificate."""
    is_shared: bool = False
    """Whether it has been seen to make another attempt's call."""

    @property
    def owner(self) -> str | None:
        """The attempt that its calls belong to, as far as we know."""
        return None if self.is_shared else self.attempt_id


class Launches:
    """Gives out tickets and variables, and finds the launch that a request comes from. The proxy has one."""

    def __init__(self, address: str, authority: Authority) -> None:
        self.tunnelled: set[str] = set()
        """The endpoints of models that we have given up decrypting."""
        self.withheld: set[str] = set()
        """The address variables that we have given up inventing, since they broke an agent."""
        self._address = address
        self._authority = authority
        self._password = secrets.token_hex(16)
        self._folder = tempfile.TemporaryDirectory(prefix="hango-eval-")
        self._by_ticket: dict[str, Launch] = {}
        self._settings: dict[frozenset[tuple[str, str]], OwnSettings] = {}
        self._bundles: dict[OwnSettings, dict[str, str]] = {}
        redaction.register(self._password)

    async def close(self) -> None:
        self._folder.cleanup()
        for settings in self._settings.values():
            await settings.connections.close()

    def by_ticket(self, ticket: str) -> Launch | None:
        return self._by_ticket.get(ticket)

    def by_login(self, ticket: str, password: str) -> Launch | None:
        is_right = secrets.compare_digest(password.encode(), self._password.encode())
        return self.by_ticket(ticket) if is_right else None

    def add(
        self, attempt_id: str | None, mode: CaptureMode, environment: Mapping[str, str]
    ) -> tuple[Launch, dict[str, str]]:
        """A new launch, and the variables to add to `environment` for it."""
        launch = Launch(attempt_id, mode, self._settings_in(environment))
        self._by_ticket[launch.ticket] = launch
        if not launch.settings.has_usable_proxy:
            return launch, {}
        addresses = self._address_variables(launch, environment)
        launch.invented = {variable for variable in addresses if not environment.get(variable, "").strip()}
        return launch, addresses | self._proxy_variables(launch) | self._trust_variables(launch.settings)

    def _settings_in(self, environment: Mapping[str, str]) -> OwnSettings:
        names = (*_SETTINGS, *formats.address_variables())
        own = {name: environment[name] for name in names if name in environment}
        key = frozenset(own.items())
        if key not in self._settings:
            self._settings[key] = OwnSettings(own)
        return self._settings[key]

    def _address_variables(self, launch: Launch, environment: Mapping[str, str]) -> dict[str, str]:
        withheld = set(self.withheld)
        # Node's AzureOpenAI prefers OPENAI_BASE_URL to its own endpoint.
        if environment.get("AZURE_OPENAI_ENDPOINT") or environment.get("AZURE_OPENAI_API_KEY"):
            withheld.add("OPENAI_BASE_URL")
        variables = {}
        for variable in launch.settings.redirectable():
            url = launch.settings.addresses[variable]
            is_wanted = variable not in withheld or environment.get(variable, "").strip()
            if is_wanted and endpoint_of(url) not in self.tunnelled:
                variables[variable] = f"http://{self._address}/{launch.ticket}/{variable}{path_of(url)}"
        return variables

    def _proxy_variables(self, launch: Launch) -> dict[str, str]:
        proxy = f"http://{launch.ticket}:{self._password}@{self._address}"
        variables = {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": launch.settings.no_proxy}
        in_lower_case = {name.lower(): value for name, value in variables.items()}
        others = {"NODE_USE_ENV_PROXY": "1", "auto_proxy": launch.settings.browser_settings}
        return variables | in_lower_case | others

    def _trust_variables(self, settings: OwnSettings) -> dict[str, str]:
        if settings not in self._bundles:
            whole = self._bundle(settings.network.authorities)
            # Node adds this file to its own list, and reads it at every start, so it is kept short.
            extra = self._bundle(network.read_bundles(settings.environment.get("NODE_EXTRA_CA_CERTS")))
            variables = dict.fromkeys(network.BUNDLE_VARIABLES, whole)
            self._bundles[settings] = variables | {"NODE_EXTRA_CA_CERTS": extra}
        return self._bundles[settings]

    def _bundle(self, authorities: bytes) -> str:
        """The path of a file that holds those authorities and ours."""
        path = Path(self._folder.name, f"{digest(authorities)}.pem")
        if not path.exists():
            path.write_bytes(self._authority.certificate + authorities)
        return str(path)
