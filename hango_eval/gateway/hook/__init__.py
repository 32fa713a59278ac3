"""Shows the gate each model call that the agent's Python makes. It runs in the worker, on the stdlib alone.

A live call leaves by the agent's own client, with its own address, proxy and certificates, and the gate gets
a copy of the reply as the agent reads it. Before each call the gate is asked, and it may answer in the
provider's place.

httpx, httpx2, aiohttp, urllib3 (and so requests and botocore) and http.client (and so urllib) are observed.
A model's WebSocket is only noticed, so that the gate knows that it has not seen everything.
"""

import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from typing import Any

from hango_eval.gateway.hook import aiohttp_client, blocking_clients, children, httpx_client
from hango_eval.gateway.hook.reporting import gate_threads, wrap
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


_NATIVE_CLIENTS = ("litellm.rust_bridge._rust", "grpc", "pycurl", "curl_cffi", "primp", "rnet")

_waiting: dict[str, tuple[str, Callable[[Any], None]]] = {
    "httpx": ("AsyncBaseTransport", httpx_client.patch),
    "httpx2": ("AsyncBaseTransport", httpx_client.patch),
    "aiohttp.connector": ("BaseConnector", aiohttp_client.patch),
    "urllib3.connectionpool": ("HTTPConnectionPool", blocking_clients.patch_urllib3),
    "http.client": ("HTTPConnection", blocking_clients.patch_http_client),
    "websockets.client": ("ClientProtocol", blocking_clients.patch_websockets),
    "concurrent.futures.thread": ("ThreadPoolExecutor", _patch_thread_pools),
    "subprocess": ("Popen", children.patch),
    **dict.fromkeys(_NATIVE_CLIENTS, ("__name__", children.lead_native_code_to_the_proxy)),
}
"""The patches that are still to be applied, by module. The name tells the library from a project's own
module, such as an `httpx.py`."""


def _patch(module: Any) -> None:
    if module.__name__ in _waiting:
        public_name, patch = _waiting[module.__name__]
        if hasattr(module, public_name):
            patch(module)
        del _waiting[module.__name__]  # Only now, so that a failed patch fails each import and not just one.


class _PatchOnImport:
    """A finder that finds nothing itself, so that no client is imported unless the agent wants it."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        specs = (finder.find_spec(name, path, target) for finder in others)
        spec = next(filter(None, specs), None)
        if spec and spec.loader:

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
