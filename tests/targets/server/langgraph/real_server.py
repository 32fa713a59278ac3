"""Starts a real `langgraph dev`, with its tracing, analytics and update check turned off."""

import os
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.support.process import clean_environment, wait_until

EXECUTABLE = os.environ.get("LANGGRAPH_EXECUTABLE")
_OFFLINE = {
    "LANGSMITH_TRACING": "false",
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
}


@dataclass
class RealServer:
    url: str

    @property
    def env(self):
        return {"HANGO_EVAL_BASE_URL": self.url, "HANGO_EVAL_API_PROFILE": "langgraph"}

    def call(self, method, path, body=None):
        return httpx.request(method, self.url + path, json=body, trust_env=False, timeout=60)

    def runs_of(self, graph):
        threads = self.call("POST", "/threads/search", {"metadata": {"graph_id": graph}, "limit": 1000})
        listed = (self.call("GET", f"/threads/{thread['thread_id']}/runs") for thread in threads.json())
        return [run for runs in listed for run in runs.json()]

    def is_up(self):
        with suppress(httpx.TransportError):
            return self.call("GET", "/ok").is_success
        return False


@contextmanager
def langgraph_dev(folder):
    """Serves the `langgraph.json` in `folder`, where the server also keeps its data."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [Path(EXECUTABLE).absolute(), "dev", "--no-browser", "--no-reload"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--n-jobs-per-worker", "8"]
    server, log = RealServer(f"http://127.0.0.1:{port}"), folder / "server.log"
    options = {"cwd": folder, "env": clean_environment(_OFFLINE), "start_new_session": True}
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out, **options) as process:
        try:
            wait_until(lambda: process.poll() is not None or server.is_up(), seconds=180)
            assert process.poll() is None, log.read_text()
            yield server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
