"""Listening and stopping."""

import asyncio
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from hango_eval._util import hosts
from hango_eval.errors import UsageError
from hango_eval.local.api import create_app
from hango_eval.local.models import ServerOptions
from hango_eval.local.tenant import Tenant


class LocalServer(uvicorn.Server):
    """Takes connections from the moment it is made; they are answered once it runs."""

    def __init__(self, options: ServerOptions, host: str = "127.0.0.1", port: int = 0) -> None:
        _switch_tracing_off()
        self.tenant = Tenant(options)
        self._socket = _listen(host, port)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}"
        super().__init__(
            uvicorn.Config(
                create_app(self.tenant),
                lifespan="off",
                ws="none",
                log_config=None,
                log_level="warning",
                timeout_keep_alive=120,
                timeout_graceful_shutdown=2,
            )
        )

    def run_until_stopped(self) -> None:
        self.run([self._socket])

    @contextmanager
    def in_background(self) -> Iterator[None]:
        thread = threading.Thread(target=self.run_until_stopped, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self.should_exit = True
            thread.join()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Cancelling ends the event streams, which would otherwise hold the server open.
        await asyncio.gather(*(run.cancel() for run in self.tenant.runs.values() if run.live))
        await super().shutdown(sockets)


def _listen(host: str, port: int) -> socket.socket:
    try:
        return hosts.listen(host, port)
    except OSError as error:
        cause = error.strerror or error
        raise UsageError(f"Cannot listen on {host}:{port}: {cause}. Try another --host or --port.") from error


def _switch_tracing_off() -> None:
    """LangChain sends every conversation to LangSmith when it finds these variables."""
    for name in list(os.environ):
        if name.startswith(("LANGSMITH_", "LANGCHAIN_")):
            del os.environ[name]
