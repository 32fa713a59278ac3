"""Which host names mean this machine, and listening on one."""

import ipaddress
import socket
from contextlib import suppress


def is_loopback(host: str | None) -> bool:
    """Whether only this machine can reach what listens there."""
    with suppress(ValueError):
        return ipaddress.ip_address(host or "").is_loopback
    return host == "localhost"


def is_this_machine(host: str | None) -> bool:
    """Whether the host is loopback or `0.0.0.0`, which servers print and people then connect to."""
    return host in ("0.0.0.0", "::") or is_loopback(host)


def listen(host: str, port: int) -> socket.socket:
    """Open a listening socket. Raises OSError if the address cannot be used."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, backlog=1024)
    # Without this, a reply's body would wait for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
