"""The patch for httpx, and for its fork httpx2."""

from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import Any

from hango_eval.gateway.hook.reporting import HookedCall, Limits, RawAnswer, begin, for_another_body, wrap


class _CopiedStream:
    """The body of an httpx response, for either kind of client."""

    def __init__(self, stream: Any, call: HookedCall) -> None:
        self._stream = stream
        self._call = call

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
        self._httpx = httpx
        self._bases = (httpx.BaseTransport, httpx.AsyncBaseTransport)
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
        call = self._begin_call(transport, request)
        if not call:
            return send(transport, request)

        def send_held(body: bytes) -> None:
            self._copied(send(transport, self._with_body(request, body)), call).read()

        if answer := call.answer(send_held):
            return self._answered(answer)
        with call.sending():
            return self._copied(send(transport, request), call)

    async def handle_async_request(self, send: Any, transport: Any, request: Any) -> Any:
        call = self._begin_call(transport, request)
        if not call:
            return await send(transport, request)

        async def send_held(body: bytes) -> None:
            await self._copied(await send(transport, self._with_body(request, body)), call).aread()

        if answer := await call.answer_async(send_held):
            return self._answered(answer)
        with call.sending():
            return self._copied(await send(transport, request), call)

    def _begin_call(self, transport: Any, request: Any) -> HookedCall | None:
        body = request.read() if isinstance(request.stream, self._httpx.ByteStream) else None
        timeouts = request.extensions.get("timeout", {})
        limits = Limits(
            **{name: timeouts.get(name) for name in ("read", "connect", "write", "pool")},
            timed_out=partial(self._httpx.ReadTimeout, "timed out", request=request),
            pool_size=getattr(getattr(transport, "_pool", None), "_max_connections", None),
        )
        return begin(request.method, str(request.url), request.headers.items(), body, limits)

    def _with_body(self, request: Any, body: bytes) -> Any:
        headers = for_another_body(request.headers.items())
        return self._httpx.Request(
            request.method, request.url, headers=headers, content=body, extensions=request.extensions
        )

    def _copied(self, response: Any, call: HookedCall) -> Any:
        headers = dict(response.headers)
        if response.is_closed:  # The transport has read and decoded it already.
            headers.pop("content-encoding", None)
            call.begin_reply(response.status_code, headers.items())
            call.copy(response.content)
            call.tell(end=True)
        else:
            call.begin_reply(response.status_code, headers.items())
            response.stream = self._copied_stream(response.stream, call)
        return response

    def _answered(self, answer: RawAnswer) -> Any:
        stream = self._httpx.ByteStream(answer.body)
        return self._httpx.Response(answer.status, headers=answer.headers, stream=stream)


def patch(httpx: Any) -> None:
    observer = _TransportObserver(httpx)

    def transport_for_url(choose: Any, client: Any, url: Any) -> Any:
        method = "handle_request" if isinstance(client, httpx.Client) else "handle_async_request"
        transport = choose(client, url)
        observer.observe(transport, method)
        return transport

    for client in (httpx.Client, httpx.AsyncClient):
        wrap(client, "_transport_for_url", transport_for_url)
