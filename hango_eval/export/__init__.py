"""Sends results to Langfuse and Braintrust. Importing this package loads no HTTP code."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from hango_eval._util.log import log
from hango_eval.errors import UsageError
from hango_eval.settings import BraintrustSettings, LangfuseSettings, Settings

if TYPE_CHECKING:
    from hango_eval.records.results import Results

Account = LangfuseSettings | BraintrustSettings

LANGFUSE_ADVICE = "Nothing goes to Langfuse: set %s to send the scores there."


class Published(NamedTuple):
    """What an export left behind. `publish` returns it, and the reports show its links."""

    trace_url: str | None = None
    """A template with `{trace_id}` in it."""
    links: tuple[tuple[str, str], ...] = ()
    """Pairs of title and URL."""
    faults: tuple[str, ...] = ()
    """One sentence for each service that did not get everything."""


def accounts(settings: Settings, services: Sequence[str]) -> list[Account]:
    """Return the settings of each named service. Raises UsageError for one that is not set up."""
    found: list[Account] = [getattr(settings, service) for service in dict.fromkeys(services)]
    for account in found:
        if missing := account.missing(*account.keys):
            raise UsageError(f"set {missing} to send results to {account.title}")
    return found


def choose(settings: Settings) -> list[Account]:
    """Where a run is sent: to what `push` names, and to Langfuse whenever its keys are set."""
    chosen = accounts(settings, settings.push or ())
    if "langfuse" not in (settings.push or ()):
        try:
            missing = settings.langfuse.missing(*LangfuseSettings.keys)
            if not missing:
                return [settings.langfuse, *chosen]
            log.info(LANGFUSE_ADVICE, missing)
        except UsageError as error:  # Nobody asked for Langfuse, so this must not stop the gate.
            log.warning("Nothing goes to Langfuse: %s", error)
    return chosen


def publish(results: "Results", baseline: "Results | None", services: Sequence[Account]) -> Published:
    """Send a finished run. Whatever goes wrong there is a warning: the results are already on disk."""
    if not services:
        return Published()
    from hango_eval.export.delivery import deliver

    published = deliver(results, baseline, services)
    for fault in published.faults:
        log.warning("%s `hango-eval push` can send the results file again.", fault)
    return published
