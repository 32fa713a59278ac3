"""The runs of the demo: the shipped suite against the local server, whose model is behind the gateway."""

import os
import secrets
import socket
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from hango_eval.errors import NoVerdictError
from hango_eval.local.models import ModelEndpoint, ServerOptions
from hango_eval.local.server import LocalServer
from hango_eval.pipeline import Evaluation, evaluate
from hango_eval.settings import Settings

# Links to the files in evals/tasks, which a wheel holds as copies.
SUITE = Path(__file__).with_name("suite")
PLANNING_TASK = "plan-with-todos"


class Demo:
    """A local server, and the settings that run the shipped suite on it. The `demo` command drives it."""

    def __init__(self, results_dir: Path) -> None:
        key = secrets.token_hex()
        with socket.create_server(("127.0.0.1", 0)) as free:
            host, port = free.getsockname()
            self._options = ServerOptions(
                key, endpoint=ModelEndpoint(f"http://{host}:{port}/v1", "scripted", key)
            )
            self._server = LocalServer(self._options)
        self._settings = Settings(
            base_url=self._server.url,
            api_key=key,
            tasks=SUITE,
            results_dir=results_dir,
            gateway=(host, port),
            replay=True,
            max_attempts=6,  # The scripted model never varies, so a deeper baseline would only take longer.
        )

    def serving(self) -> AbstractContextManager[None]:
        """The server is the provider too: its agents call the gateway, which calls its scripted model."""
        for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"):
            os.environ[name] = f"{self._server.url}/v1"
        return self._server.in_background()

    def run(
        self, label: str, *, without: Iterable[str] = (), baseline: Path | None = None
    ) -> tuple[Evaluation, int]:
        """The outcome for a fresh build of the server, and how many calls reached the model."""
        self._server.tenant.deploy(replace(self._options, without=frozenset(without)))
        evaluation = evaluate(replace(self._settings, label=label, baseline=baseline, record=not baseline))
        if not evaluation.results.complete:
            raise NoVerdictError(f"the demo stopped: {evaluation.results.stop_reason}")
        return evaluation, self._server.tenant.model_calls
