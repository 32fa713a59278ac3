"""Undoing the compression of an HTTP body. An agent's client may ask its provider for any encoding."""

import io
import sys
from collections.abc import Iterator
from contextlib import suppress


def decompressed(body: bytes, encoding: str) -> bytes:
    """Decode as much of the body as there is. Raises ValueError if none of it can be decoded.

    SDKs hang up at a stream's last event, which comes before the end of its encoding.
    """
    pieces = _read_zstd(body) if encoding.strip().lower() == "zstd" else _read_with_httpx(body, encoding)
    decoded = b"".join(pieces)
    if not decoded:
        raise ValueError(encoding)
    return decoded


def _read_with_httpx(body: bytes, encoding: str) -> Iterator[bytes]:
    import httpx

    with suppress(httpx.DecodingError):
        yield from httpx.Response(200, headers={"content-encoding": encoding}, content=[body]).iter_bytes()


def _read_zstd(body: bytes) -> Iterator[bytes]:
    # httpx would need the `zstandard` package for this, which is many times the size of the standard module.
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    with suppress(zstd.ZstdError, EOFError), zstd.open(io.BytesIO(body)) as stream:
        while piece := stream.read1():
            yield piece
