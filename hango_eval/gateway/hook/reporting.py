"""One request, as the hook tells the gate of it: first the request, then each piece of the reply."""

import asyncio
import itertools
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any
from weakref import WeakSet

from hango_eval.gateway import routes
from hango_eval.worker.inside import link

_Headers = Iterable[tuple[str, str]]
RawAnswer = tuple[int, dict[str, str], bytes]

gate_threads: "WeakSet[threading.Thread]" = WeakSet()
"""Where the agent shares the gate's process. What they send is the gate's own."""

_numbers = itertools.count()
_sending: ContextVar[bool] = ContextVar("sending", default=False)
"""Clients are built on one another, and only the outermost reports a call."""


class HookedCall:
    """One request, as the gate is told of it."""

    def __init__(self, method: str, url: str, headers: dict[str, str], body: object, keyless: bool) -> None:
        self._id, self._keyless, self._open = f"{os.getpid()}.{next(_numbers)}", keyless, False
        caller = link.caller.get()
        request = {
            "id": self._id,
            "attempt": caller and caller.attempt,
            "role": caller.role if caller else "import" if link.loading else None,
            "method": method,
            "url": url,
            "headers": headers,
            "body": body.decode(routes.AS_TEXT) if isinstance(body, bytes) else None,
            "at_provider": routes.at_provider(url.partition("?")[0]),
        }
        self._asked = link.ask("model_call", request)

    def answer(self) -> RawAnswer | None:
        """What the gate says in the provider's place. None if the call is to be made."""
        said = self._asked.result()
        if isinstance(said, dict):
            return said["status"], said["headers"], said["body"].encode(routes.AS_TEXT)
        if self._keyless:
            return 401, {}, b""
        if said is None and link.caller.get():  # The run is over, and this thread has outlived its attempt.
            return 400, {}, b""
        self._open = said is True
        return None

    async def answer_async(self) -> RawAnswer | None:
        with suppress(RuntimeError):  # Under trio there is no such loop, and the short wait blocks.
            await asyncio.wrap_future(self._asked, loop=asyncio.get_running_loop())
        return self.answer()

    def tell(self, **news: Any) -> None:
        if self._open:
            self._open = "end" not in news
            link.notify("model_reply", {"id": self._id, **news})

    def copy(self, data: bytes) -> bytes:
        self.tell(data=data.decode(routes.AS_TEXT))
        return data

    @contextmanager
    def reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.tell(end=True, error=f"{type(error).__name__}: {error}")
            raise

    @contextmanager
    def sending(self) -> Iterator[None]:
        token = _sending.set(True)
        try:
            with self.reporting_errors():
                yield
        finally:
            _sending.reset(token)


def begin(method: str, url: str, headers: _Headers, body: object = None) -> HookedCall | None:
    """None for a request that has nothing to do with a model."""
    if _sending.get() or threading.current_thread() in gate_threads:
        return None
    address, named = url.partition("?")[0], {str(name).lower(): str(value) for name, value in headers}
    keyless = routes.is_keyless(url, named)
    if keyless or routes.at_provider(address) or (method == "POST" and routes.GENERATING.search(address)):
        return HookedCall(method, url, named, body.encode() if isinstance(body, str) else body, keyless)
    return None
