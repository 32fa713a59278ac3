"""Shows the gate each model call that the agent's Python makes. It runs in the worker, on the stdlib alone.

A live call leaves by the agent's own client, with its own address, proxy and certificates, and the gate gets
a copy of the reply as the agent reads it. Before each call the gate is asked, and in a replay it answers in
the provider's place.

httpx, httpx2, requests and urllib are observed. A model call through bare http.client, urllib3, aiohttp or
websockets is only noticed, so that the gate knows that it has not seen everything.
"""

import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec
from typing import Any

from hango_eval.gateway.hook import clients
from hango_eval.gateway.hook.clients import wrap
from hango_eval.gateway.hook.reporting import gate_threads
from hango_eval.worker.inside import link


def _patch_thread_pools(thread: Any) -> None:
    def submit(original: Any, pool: Any, function: Any, /, *arguments: Any, **options: Any) -> Any:
        caller = link.caller.get()

        def for_the_same_attempt() -> Any:
            token = link.caller.set(caller)
            try:
                return function(*arguments, **options)
            finally:
                link.caller.reset(token)

        return original(pool, for_the_same_attempt)

    wrap(thread.ThreadPoolExecutor, "submit", submit)


_waiting: dict[str, Callable[[Any], None]] = {
    "httpx": clients.patch_httpx,
    "httpx2": clients.patch_httpx,
    "urllib.request": clients.patch_urllib,
    "requests.adapters": clients.patch_requests,
    "http.client": clients.patch_http_client,
    "aiohttp.client": clients.patch_aiohttp,
    "websockets.client": clients.patch_websockets,
    "concurrent.futures.thread": _patch_thread_pools,
}
"""The patches that are still to be applied, by module."""


def _patch(module: Any) -> None:
    # A project's own `httpx.py` is not the library.
    with suppress(AttributeError, KeyError):
        _waiting.pop(module.__name__)(module)


class _PatchOnImport:
    """A finder that finds nothing itself, so that no client is imported unless the agent wants it."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        specs = (finder.find_spec(name, path, target) for finder in others)
        if (spec := next(filter(None, specs), None)) and spec.loader:

            def exec_module(original: Any, module: Any) -> None:
                original(module)
                _patch(module)

            wrap(spec.loader, "exec_module", exec_module)
        return spec


def install(*, in_the_gate: bool = False) -> None:
    if in_the_gate:
        gate_threads.add(threading.current_thread())
    if not any(isinstance(finder, _PatchOnImport) for finder in sys.meta_path):
        sys.meta_path.insert(0, _PatchOnImport())
    for name in [name for name in _waiting if name in sys.modules]:
        _patch(sys.modules[name])
