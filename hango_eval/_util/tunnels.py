"""Opening a TCP connection to a host: directly, through an HTTP proxy's CONNECT, or through SOCKS 5."""

import asyncio
import base64
import ipaddress
import struct
from contextlib import suppress

import httpx

from hango_eval._util.network import Network

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}

# SOCKS 5 is RFC 1928, and its login is RFC 1929.
_NO_LOGIN = 0
_PASSWORD = 2
_IPV4 = 1
_NAME = 3
_IPV6 = 4


def port_of(url: httpx.URL) -> int:
    return url.port or _PORTS[url.scheme]


def is_socks(proxy: httpx.Proxy | None) -> bool:
    return proxy is not None and proxy.url.scheme.startswith("socks")


def login_header(proxy: httpx.Proxy) -> dict[str, str]:
    if not proxy.raw_auth:
        return {}
    return {"Proxy-Authorization": f"Basic {base64.b64encode(b':'.join(proxy.raw_auth)).decode()}"}


async def connect(url: httpx.URL, network: Network) -> Streams:
    """A connection to the host and port of `url`, with no TLS started on it. Raises OSError."""
    host = url.raw_host.decode()
    port = port_of(url)
    proxy = network.proxy_for(url)
    if not proxy:
        return await asyncio.open_connection(host, port)
    try:
        tls = network.tls if proxy.url.scheme == "https" else None
        streams = await asyncio.open_connection(proxy.url.host, port_of(proxy.url), ssl=tls)
    except OSError:
        if is_socks(proxy) and network.may_skip(url):
            return await asyncio.open_connection(host, port)
        raise
    try:
        ask = _ask_socks if is_socks(proxy) else _ask_http
        await ask(streams, proxy, host, port)
    except BaseException as error:
        streams[1].close()
        if isinstance(error, EOFError | asyncio.LimitOverrunError | ValueError):
            raise ConnectionError("the proxy gave no proper answer") from None
        raise
    return streams


async def _ask_http(streams: Streams, proxy: httpx.Proxy, host: str, port: int) -> None:
    reader, writer = streams
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    headers = "".join(f"{name}: {value}\r\n" for name, value in login_header(proxy).items())
    writer.write(f"CONNECT {address} HTTP/1.1\r\nHost: {address}\r\n{headers}\r\n".encode())
    head = await reader.readuntil(b"\r\n\r\n")
    status = int(head.partition(b" ")[2][:3])
    if status // 100 != 2:
        raise ConnectionRefusedError(f"the proxy answered {status}")


def _with_length(data: bytes) -> bytes:
    return bytes([len(data)]) + data


def _socks_address(host: str) -> bytes:
    """A name is left for the proxy to look up, since this machine may not be able to."""
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        return bytes([_IPV4 if address.version == 4 else _IPV6]) + address.packed
    return bytes([_NAME]) + _with_length(host.encode())


async def _ask_socks(streams: Streams, proxy: httpx.Proxy, host: str, port: int) -> None:
    reader, writer = streams
    methods = [_NO_LOGIN, _PASSWORD] if proxy.raw_auth else [_NO_LOGIN]
    writer.write(b"\x05" + _with_length(bytes(methods)))
    _, method = await reader.readexactly(2)
    if method not in methods:
        raise ConnectionRefusedError("the SOCKS proxy wants a login")
    if method == _PASSWORD and proxy.raw_auth:
        writer.write(b"\x01" + b"".join(map(_with_length, proxy.raw_auth)))
        _, refused = await reader.readexactly(2)
        if refused:
            raise ConnectionRefusedError("the SOCKS proxy refused the login")
    writer.write(b"\x05\x01\x00" + _socks_address(host) + struct.pack(">H", port))
    _, failure, _, kind = await reader.readexactly(4)
    if failure:
        raise ConnectionRefusedError(f"the SOCKS proxy could not connect (code {failure})")
    # The reply ends with the proxy's own address and port.
    length = {_IPV4: 4, _IPV6: 16}.get(kind) or (await reader.readexactly(1))[0]
    await reader.readexactly(length + 2)
