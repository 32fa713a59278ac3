"""Starts `hango-eval serve` for a test."""

import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support import forking
from tests.support.process import Cli

KEY = "local-server-key-5f3a9c"
SUITE = Path(__file__).parents[2] / "evals" / "tasks"


@dataclass(frozen=True)
class LocalServer:
    url: str
    key: str | None
    log_file: Path
    process: subprocess.Popen | forking.Fork

    @property
    def env(self):
        """The variables that point the gate at this server."""
        return {"HANGO_EVAL_BASE_URL": self.url, "HANGO_EVAL_API_KEY": self.key or "any-key-will-do"}


@contextmanager
def local_server(*options, key=KEY, env=None, popen=forking.popen):
    """Run `serve` on a free port, as in `with local_server("--without", "planning") as server`."""
    env = {"HANGO_EVAL_API_KEY": key or "", **(env or {})}
    with tempfile.TemporaryDirectory() as folder, (Path(folder) / "serve.log").open("w") as log:
        log_file = Path(log.name)
        with Cli(folder).start("serve", "--port", "0", *options, env=env, stderr=log, popen=popen) as process:
            try:
                url = process.stdout.readline().strip()
                assert url, f"serve did not start:\n{log_file.read_text()}"
                yield LocalServer(url, key, log_file, process)
            finally:
                process.terminate()
