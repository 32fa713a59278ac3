"""How this machine reaches others: its proxy, and the certificate authorities that it trusts."""

import atexit
import functools
import ipaddress
import os
import ssl
import tempfile
import urllib.request
from contextlib import suppress
from pathlib import Path

import certifi
import httpx

from hango_eval.errors import UsageError


def _in_a_range(host: str, no_proxy: str) -> bool:
    for entry in no_proxy.split(","):
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return False


def proxy_for(url: httpx.URL) -> httpx.Proxy | None:
    proxies = urllib.request.getproxies()
    scheme = url.scheme if url.scheme in proxies else "all"
    if not (address := proxies.get(scheme)):
        return None
    if urllib.request.proxy_bypass(url.netloc.decode()) or _in_a_range(url.host, proxies.get("no", "")):
        return None
    with suppress(ValueError, httpx.InvalidURL):
        proxy = httpx.Proxy(address if "://" in address else f"http://{address}")
        if proxy.url.scheme in ("http", "https") and proxy.url.host and 0 < (proxy.url.port or 80) < 65_536:
            return proxy
    # The address is not quoted, since it may hold a password.
    raise UsageError(
        f"{scheme.upper()}_PROXY is not a proxy's address, such as http://proxy.example.com:3128"
    )


@functools.cache
def authorities_file() -> str:
    """The public authorities, and those in SSL_CERT_FILE.

    That variable usually replaces the public ones. Here it adds to them, or trusting an agent server's
    private authority would cut off GitHub and the judge.
    """
    if not (own := os.environ.get("SSL_CERT_FILE")):
        return certifi.where()
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(own)
    except ssl.SSLError:
        raise UsageError(f"SSL_CERT_FILE: {own} holds no certificate in PEM form") from None
    except OSError as error:
        raise UsageError(f"SSL_CERT_FILE: {own} cannot be read: {error.strerror}") from None
    # A file, because that is all that PyGithub takes.
    with tempfile.NamedTemporaryFile(prefix="hango-eval-", suffix=".pem", delete=False) as joined:
        joined.write(Path(own).read_bytes() + b"\n" + Path(certifi.where()).read_bytes())
    atexit.register(Path(joined.name).unlink, missing_ok=True)
    return joined.name


@functools.cache
def tls_context() -> ssl.SSLContext:
    return ssl.create_default_context(
        cafile=authorities_file(), capath=os.environ.get("SSL_CERT_DIR") or None
    )
