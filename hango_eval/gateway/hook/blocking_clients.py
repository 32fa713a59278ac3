"""The patches for http.client and urllib3, on which urllib, requests and botocore are built.

urllib3 is built on http.client too. It has a patch of its own because it connects before it sends a request,
and a replay must work with no network.
"""

import io
import sys
from contextlib import closing, suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

from hango_eval.gateway.hook.reporting import HookedCall, Limits, RawAnswer, begin, for_another_body, wrap

_PORTS = {"http": 80, "https": 443}


class _CopiedSocket(io.RawIOBase):
    """What http.client reads after a reply's headers, with the framing of its chunks."""

    def __init__(self, source: Any, call: HookedCall) -> None:
        self._source = source
        self._call = call

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return int(self._source.fileno())

    def readinto(self, buffer: Any) -> int:
        with self._call.reporting_errors():
            data = self._call.copy(self._source.read1(len(buffer)))
        if not data:
            self._call.tell(end=True)
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._call.tell(end=False)
        self._source.close()
        super().close()


def _copy_from(response: Any, call: HookedCall) -> None:
    """`response` is http.client's, and only its headers have been read."""
    call.begin_reply(response.status, response.getheaders(), chunked=bool(response.chunked))
    if not response.fp or response.length == 0:
        call.tell(end=True)
        return
    response.fp = io.BufferedReader(_CopiedSocket(response.fp, call))
    if response.status >= 400 and (response.length or response.chunked):
        with suppress(OSError):  # Few read an error's body, which says whose fault it is.
            response.fp.peek(1)


def _url(scheme: str, host: str, port: int | None, target: str) -> str:
    if not target.startswith("/"):  # A request to a proxy names its whole address.
        return target
    host = f"[{host}]" if ":" in host else host
    if port in (None, _PORTS[scheme]):
        return f"{scheme}://{host}{target}"
    return f"{scheme}://{host}:{port}{target}"


def _url_on(connection: Any, target: str) -> str:
    scheme = "https" if connection.default_port == _PORTS["https"] else "http"
    if connection._tunnel_host:
        return _url(scheme, connection._tunnel_host, connection._tunnel_port, target)
    return _url(scheme, connection.host, connection.port, target)


def _only_notice(call: HookedCall | None) -> None:
    """Report a request that we can neither read nor answer, so that the gate knows that it missed one."""

    def cannot_send(_: bytes) -> None:
        raise ConnectionRefusedError("hango-eval cannot change a model call that is made with this client")

    if call:
        if call.answer(cannot_send):
            raise ConnectionRefusedError(
                "hango-eval cannot answer a model call that is made with this client"
            )
        call.tell(end=False)


def _request(
    original: Any,
    connection: Any,
    method: str,
    url: str,
    body: Any = None,
    headers: Any = None,
    **options: Any,
) -> None:
    headers = headers or {}
    connection._hooked = None
    limits = Limits(read=connection.timeout, connect=connection.timeout)
    call = begin(method, _url_on(connection, url), headers.items(), body, limits)
    if not call:
        original(connection, method, url, body, headers, **options)
        return

    def send_held(other_body: bytes) -> None:
        with closing(connection):  # urllib has the server close it. It opens again by itself.
            original(connection, method, url, other_body, for_another_body(headers.items()))
            response = connection.getresponse()
            _copy_from(response, call)
            response.read()

    answer: RawAnswer | TimeoutError | None
    try:
        answer = call.answer(send_held)
    except TimeoutError as error:  # Callers expect this one from `getresponse`.
        answer = error
    if not answer:
        with call.sending():
            original(connection, method, url, body, headers, **options)
    connection._hooked = (call, answer)


def _getresponse(original: Any, connection: Any) -> Any:
    call, answer = vars(connection).pop("_hooked", None) or (None, None)
    if not call:
        return original(connection)
    if isinstance(answer, TimeoutError):
        raise answer
    if answer:
        source = SimpleNamespace(makefile=lambda *_: io.BytesIO(answer.as_http()))
        response = connection.response_class(source)
        response.begin()
        return response
    with call.reporting_errors():
        response = original(connection)
    _copy_from(response, call)
    return response


def _putrequest(original: Any, connection: Any, method: str, url: str, *rest: Any, **options: Any) -> Any:
    _only_notice(begin(method, _url_on(connection, url), ()))
    return original(connection, method, url, *rest, **options)


def patch_http_client(client: Any) -> None:
    wrap(client.HTTPConnection, "request", _request)
    wrap(client.HTTPConnection, "getresponse", _getresponse)
    wrap(client.HTTPConnection, "putrequest", _putrequest)


def patch_urllib3(pools: Any) -> None:
    def urlopen(
        original: Any,
        pool: Any,
        method: str,
        url: str,
        body: Any = None,
        headers: Any = None,
        *rest: Any,
        **options: Any,
    ) -> Any:
        sent = pool.headers if headers is None else headers
        timeout = options.get("timeout")
        timeout = timeout if isinstance(timeout, int | float | pools.Timeout) else pool.timeout
        limits = Limits(
            read=getattr(timeout, "total", None) or getattr(timeout, "_read", timeout),
            timed_out=partial(pools.ReadTimeoutError, pool, url, "Read timed out."),
            connect=getattr(timeout, "_connect", timeout),
            pool=options.get("pool_timeout"),
            pool_size=pool.block and getattr(pool.pool, "maxsize", None),
        )
        address = _url(pool.scheme, pool.host, pool.port, url)
        call = begin(method, address, sent.items(), body, limits)
        if not call:
            return original(pool, method, url, body, headers, *rest, **options)
        preload = options.pop("preload_content", True)

        def send(body: Any, headers: Any) -> Any:
            response = original(pool, method, url, body, headers, *rest, preload_content=False, **options)
            _copy_from(response._original_response, call)
            return response

        if answer := call.answer(lambda other_body: send(other_body, for_another_body(sent.items())).read()):
            return sys.modules["urllib3"].HTTPResponse(
                io.BytesIO(answer.body), answer.headers, answer.status, preload_content=preload
            )
        with call.sending():
            response = send(body, headers)
            if preload:
                response.read(cache_content=True)
        return response

    wrap(pools.HTTPConnectionPool, "urlopen", urlopen)


def patch_websockets(client: Any) -> None:
    def connect(original: Any, protocol: Any) -> Any:
        uri = getattr(protocol, "uri", None) or protocol.wsuri
        url = _url("https" if uri.secure else "http", uri.host, uri.port, uri.resource_name)
        _only_notice(begin("GET", url, [("upgrade", "websocket")]))
        return original(protocol)

    wrap(client.ClientProtocol, "connect", connect)
