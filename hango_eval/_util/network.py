"""How a process reaches other machines: its proxy, and the certificate authorities that it trusts."""

import atexit
import functools
import ipaddress
import os
import re
import ssl
import tempfile
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import certifi
import httpx

from hango_eval.errors import UsageError

PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
"""Each is read in lower case too."""

BUNDLE_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
)
"""Each names a file of authorities, for one family of clients."""

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


def proxies_in(environment: Mapping[str, str]) -> dict[str, str]:
    """The proxies in an environment, under the keys "http", "https", "all" and "no".

    As in curl and Python, a variable with a lower-case name wins.
    """
    proxies = {}
    for name in PROXY_VARIABLES:
        if value := environment.get(name.lower(), environment.get(name, "")).strip():
            proxies[name.lower().removesuffix("_proxy")] = value
    return proxies


def is_exempt(url: httpx.URL, no_proxy: str) -> bool:
    """Whether `no_proxy`, a list of names and ranges of addresses, covers the host of `url`."""
    for entry in no_proxy.split(","):
        with suppress(ValueError):
            if ipaddress.ip_address(url.host) in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    names = no_proxy.replace("*.", ".")
    return bool(urllib.request.proxy_bypass_environment(url.netloc.decode(), {"no": names}))  # type: ignore[attr-defined]


def proxy_for(url: httpx.URL, environment: Mapping[str, str] | None = None) -> httpx.Proxy | None:
    """The proxy by which a process with `environment` would reach `url`. By default, this process."""
    proxies = urllib.request.getproxies() if environment is None else proxies_in(environment)
    scheme = url.scheme if url.scheme in proxies else "all"
    address = proxies.get(scheme)
    if not address or is_exempt(url, proxies.get("no", "")):
        return None
    if environment is None and urllib.request.proxy_bypass(url.netloc.decode()):  # A Mac's own settings.
        return None
    address = address.replace("socks://", "socks5://")
    with suppress(ValueError, httpx.InvalidURL):
        proxy = httpx.Proxy(address if "://" in address else f"http://{address}")
        if proxy.url.host and 0 < (proxy.url.port or 80) < 65_536:
            return proxy
    # The address is not quoted, since it may hold a password.
    raise UsageError(
        f"{scheme.upper()}_PROXY is not a proxy's address, "
        "such as http://proxy.example.com:3128 or socks5://proxy.example.com:1080"
    )


def _read_bundle(path: str) -> bytes:
    """Raises OSError, and its subclass SSLError for a file that holds no certificate."""
    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    return Path(path).read_bytes() + b"\n"


def read_bundles(*paths: str | None) -> bytes:
    """The authorities in those files, in PEM form. A bad file is left for the client that reads it."""
    bundles = []
    for path in dict.fromkeys(filter(None, paths)):
        with suppress(OSError):
            bundles.append(_read_bundle(path))
    return b"".join(bundles)


@functools.cache
def authorities_file() -> str:
    """The public authorities, and those in the files that BUNDLE_VARIABLES name.

    Such a variable usually replaces the public ones. Here it adds to them, or trusting an agent server's
    private authority would cut off GitHub and the judge.
    """
    if own := os.environ.get("SSL_CERT_FILE"):
        try:
            _read_bundle(own)
        except ssl.SSLError:
            raise UsageError(f"SSL_CERT_FILE: {own} holds no certificate in PEM form") from None
        except OSError as error:
            raise UsageError(f"SSL_CERT_FILE: {own} cannot be read: {error.strerror}") from None
    private = read_bundles(*map(os.environ.get, BUNDLE_VARIABLES))
    if not private:
        return certifi.where()
    # A file, because that is all that PyGithub takes.
    with tempfile.NamedTemporaryFile(prefix="hango-eval-", suffix=".pem", delete=False) as joined:
        joined.write(private + Path(certifi.where()).read_bytes())
    atexit.register(Path(joined.name).unlink, missing_ok=True)
    return joined.name


@functools.cache
def tls_context() -> ssl.SSLContext:
    return ssl.create_default_context(
        cafile=authorities_file(), capath=os.environ.get("SSL_CERT_DIR") or None
    )


class Network:
    """The way out for this process's own requests. `Transport` and `tunnels` ask it how to connect."""

    def proxy_for(self, url: httpx.URL) -> httpx.Proxy | None:
        return proxy_for(url)

    def may_skip(self, url: httpx.URL) -> bool:
        """Whether to connect to `url` directly when nothing listens at its SOCKS proxy's address."""
        return False

    @property
    def tls(self) -> ssl.SSLContext:
        return tls_context()


class AgentNetwork(Network):
    """The way out for requests that we pass on for an agent, as the agent's own variables describe it."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment

    def proxy_for(self, url: httpx.URL) -> httpx.Proxy | None:
        return proxy_for(url, self._environment)

    def may_skip(self, url: httpx.URL) -> bool:
        # Node, Go and urllib ignore ALL_PROXY, so an agent that works alone may have a stale one.
        return url.scheme not in proxies_in(self._environment)

    @functools.cached_property
    def authorities(self) -> bytes:
        """All that one of the agent's clients may trust, in PEM form. We cannot tell which client it is."""
        public = Path(certifi.where()).read_bytes()
        with suppress(OSError):
            public += b"\n" + Path(ssl.get_default_verify_paths().openssl_cafile).read_bytes()
        own = read_bundles(*map(self._environment.get, BUNDLE_VARIABLES))
        return b"".join(dict.fromkeys(block + b"\n" for block in _CERTIFICATE.findall(own + public)))

    @functools.cached_property
    def tls(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.load_verify_locations(
            cadata=self.authorities.decode("ascii", "ignore"),
            capath=self._environment.get("SSL_CERT_DIR") or ssl.get_default_verify_paths().capath,
        )
        return context
