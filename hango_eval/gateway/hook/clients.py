"""A patch for each HTTP client: it offers the gate a request, and copies the reply as it is read."""

import functools
import io
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from typing import Any

from hango_eval.gateway.hook.reporting import HookedCall, RawAnswer, begin


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a method with `wrapper`, which gets the original first."""
    original = getattr(owner, name)
    setattr(
        owner, name, functools.wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs))
    )


class _CopiedStream:
    """The body of an httpx response, for either kind of client."""

    def __init__(self, stream: Any, call: HookedCall) -> None:
        self._stream, self._call = stream, call

    def __iter__(self) -> Iterator[bytes]:
        with self._call.reporting_errors():
            yield from map(self._call.copy, self._stream)
        self._call.tell(end=True)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with self._call.reporting_errors():
            async for data in self._stream:
                yield self._call.copy(data)
        self._call.tell(end=True)

    def close(self) -> None:
        self._call.tell(end=False)
        self._stream.close()

    async def aclose(self) -> None:
        self._call.tell(end=False)
        await self._stream.aclose()


class _TransportObserver:
    """Stands around the sending method of the transports of httpx, or of httpx2."""

    def __init__(self, httpx: Any) -> None:
        self._httpx, self._bases = httpx, (httpx.BaseTransport, httpx.AsyncBaseTransport)
        streams = (_CopiedStream, httpx.SyncByteStream, httpx.AsyncByteStream)
        self._copied_stream = type("CopiedStream", streams, {})

    def observe(self, transport: Any, method: str) -> None:
        """Patch the innermost transports, where a request leaves the process.

        One that wraps or extends another may change the request, and one that calls an app or a handler in
        this process runs the project's own code. A replay that answered in their place would hide a change.
        """
        found = [transport]
        for each in found:
            fields = getattr(each, "__dict__", {})
            inner = [field for field in fields.values() if isinstance(field, self._bases)]
            found += [field for field in inner if field not in found]
            senders = [cls for cls in type(each).__mro__ if method in vars(cls) and cls not in self._bases]
            is_innermost = senders and not inner and fields.keys().isdisjoint({"app", "handler"})
            if is_innermost and not hasattr(getattr(senders[-1], method), "is_observed"):
                wrap(senders[-1], method, getattr(self, method))
                getattr(senders[-1], method).is_observed = True

    def handle_request(self, send: Any, transport: Any, request: Any) -> Any:
        if not (call := self._begin_call(request)):
            return send(transport, request)
        if answer := call.answer():
            return self._answered(answer)
        with call.sending():
            return self._copied(send(transport, request), call)

    async def handle_async_request(self, send: Any, transport: Any, request: Any) -> Any:
        if not (call := self._begin_call(request)):
            return await send(transport, request)
        if answer := await call.answer_async():
            return self._answered(answer)
        with call.sending():
            return self._copied(await send(transport, request), call)

    def _begin_call(self, request: Any) -> HookedCall | None:
        body = request.read() if isinstance(request.stream, self._httpx.ByteStream) else None
        return begin(request.method, str(request.url), request.headers.items(), body)

    def _copied(self, response: Any, call: HookedCall) -> Any:
        if response.is_closed:  # The transport has read and decoded it already.
            call.tell(status=response.status_code, headers={})
            call.copy(response.content)
            call.tell(end=True)
        else:
            headers = {name: value for name, value in response.headers.items() if name.startswith("content-")}
            call.tell(status=response.status_code, headers=headers)
            response.stream = self._copied_stream(response.stream, call)
        return response

    def _answered(self, answer: RawAnswer) -> Any:
        return self._httpx.Response(answer[0], headers=answer[1], stream=self._httpx.ByteStream(answer[2]))


def patch_httpx(httpx: Any) -> None:
    observer = _TransportObserver(httpx)

    def transport_for_url(choose: Any, client: Any, url: Any) -> Any:
        method = "handle_request" if isinstance(client, httpx.Client) else "handle_async_request"
        observer.observe(transport := choose(client, url), method)
        return transport

    for client in (httpx.Client, httpx.AsyncClient):
        wrap(client, "_transport_for_url", transport_for_url)


class _CopiedSocket(io.RawIOBase):
    """What http.client reads after a reply's headers, with the framing of its chunks."""

    def __init__(self, source: Any, call: HookedCall) -> None:
        self._source, self._call = source, call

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
    headers = {name.lower(): value for name, value in response.getheaders()}
    call.tell(status=response.status, headers=headers, chunked=bool(response.chunked))
    if response.fp:
        response.fp = io.BufferedReader(_CopiedSocket(response.fp, call))
        if response.status >= 400 and (response.length or response.chunked):
            with suppress(OSError):  # Few read an error's body, which says whose fault it is.
                response.fp.peek(1)


def patch_urllib(request_module: Any) -> None:
    def do_open(original: Any, handler: Any, connection: Any, request: Any, **options: Any) -> Any:
        call = begin(request.get_method(), request.full_url, request.header_items(), request.data)
        if not call:
            return original(handler, connection, request, **options)
        if answer := call.answer():
            status, headers, body = answer
            lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
            raw = io.BytesIO(f"HTTP/1.1 {status} Replayed\r\n{lines}\r\n".encode() + body)
            socket = type("Socket", (), {"makefile": lambda *_: raw})()
            response = sys.modules["http.client"].HTTPResponse(socket)
            response.begin()
            response.url, response.msg = request.full_url, response.reason
            return response
        with call.sending():
            response = original(handler, connection, request, **options)
        _copy_from(response, call)
        return response

    wrap(request_module.AbstractHTTPHandler, "do_open", do_open)


def patch_requests(adapters: Any) -> None:
    def send(original: Any, adapter: Any, request: Any, *arguments: Any, **options: Any) -> Any:
        if not (call := begin(request.method, request.url, request.headers.items(), request.body)):
            return original(adapter, request, *arguments, **options)
        if answer := call.answer():
            status, headers, body = answer
            raw = sys.modules["urllib3"].HTTPResponse(
                io.BytesIO(body), headers, status, preload_content=False
            )
            return adapter.build_response(request, raw)
        with call.sending():
            response = original(adapter, request, *arguments, **options)
        if source := getattr(response.raw, "_original_response", None):
            _copy_from(source, call)
        return response

    wrap(adapters.HTTPAdapter, "send", send)


def _only_noticed(call: HookedCall, answer: RawAnswer | None) -> None:
    if answer:
        raise ConnectionRefusedError("hango-eval cannot replay a model call that is made with this client")
    call.tell(end=False)


def patch_http_client(client: Any) -> None:
    def putrequest(original: Any, connection: Any, method: str, path: str, *rest: Any, **options: Any) -> Any:
        scheme = "https" if connection.default_port == 443 else "http"
        port = "" if connection.port == connection.default_port else f":{connection.port}"
        url = f"{scheme}://{connection.host}{port}{path}" if path.startswith("/") else path
        if call := begin(method, url, ()):
            _only_noticed(call, call.answer())
        return original(connection, method, path, *rest, **options)

    wrap(client.HTTPConnection, "putrequest", putrequest)


def patch_websockets(client: Any) -> None:
    def connect(original: Any, protocol: Any) -> Any:
        uri = getattr(protocol, "uri", None) or protocol.wsuri
        port = "" if uri.port in (80, 443) else f":{uri.port}"
        url = f"{'https' if uri.secure else 'http'}://{uri.host}{port}{uri.resource_name}"
        if call := begin("GET", url, [("upgrade", "websocket")]):
            _only_noticed(call, call.answer())
        return original(protocol)

    wrap(client.ClientProtocol, "connect", connect)


def patch_aiohttp(client: Any) -> None:
    async def request(original: Any, session: Any, method: str, str_or_url: Any, **options: Any) -> Any:
        if call := begin(method.upper(), str(str_or_url), dict(options.get("headers") or {}).items()):
            _only_noticed(call, await call.answer_async())
        return await original(session, method, str_or_url, **options)

    wrap(client.ClientSession, "_request", request)
