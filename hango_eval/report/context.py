"""What a report says besides the verdict: where things came from, and where to read more."""

from dataclasses import dataclass

from hango_eval.gate.baseline import Baseline


@dataclass(frozen=True)
class Context:
    baseline: Baseline | None = None
    notes: tuple[str, ...] = ()
    """Plain sentences that a reviewer should see, such as a warning about the judge."""
    trace_url: str | None = None
    """A template with `{trace_id}` or `{run_id}` in it."""
    links: tuple[tuple[str, str], ...] = ()
    """Pairs of title and URL: the workflow run, a Langfuse dataset run, a Braintrust experiment."""
    rerun_options: tuple[str, ...] = ()
    """Arguments that `hango-eval run --only ID` needs to repeat this run, such as `--tasks`."""
    title: str = "Agent evals"
    """Tells two gates' reports apart."""
