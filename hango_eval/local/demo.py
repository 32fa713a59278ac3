"""One side of the demo: the suite, against a server that lives only for that run."""

import secrets
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

from hango_eval.errors import NoVerdictError
from hango_eval.local.models import ServerOptions
from hango_eval.local.server import LocalServer
from hango_eval.pipeline import Evaluation, evaluate
from hango_eval.settings import Settings

# Links to the files in evals/tasks, which a wheel holds as copies.
SUITE = Path(__file__).with_name("suite")
PLANNING_TASK = "plan-with-todos"
CONFIDENCE = Fraction(95, 100)


def run_suite(
    label: str, results_dir: Path, *, without: Iterable[str] = (), baseline: Path | None = None
) -> Evaluation:
    key = secrets.token_hex()
    server = LocalServer(ServerOptions(key, frozenset(without)))
    settings = Settings(
        base_url=server.url,
        api_key=key,
        tasks=SUITE,
        label=label,
        record=baseline is None,
        results_dir=results_dir,
        baseline=baseline,
    )
    with server.in_background():
        evaluation = evaluate(settings)
    if not evaluation.results.complete:
        raise NoVerdictError(f"the demo stopped: {evaluation.results.stop_reason}")
    return evaluation
