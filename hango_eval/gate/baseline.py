"""What a run is compared with."""

from dataclasses import dataclass

from hango_eval.results.model import Results


@dataclass(frozen=True)
class Baseline:
    results: Results
    """One run, or several of main's runs pooled per task under the newest one's label and commit."""
    source: str
    """Completes "compared with …": a branch such as `main`, or `the file base.json`."""
    notes: tuple[str, ...] = ()
    """Plain sentences for the report, such as why a newer artifact was passed over."""
    url: str | None = None
    """The workflow run that made it."""
