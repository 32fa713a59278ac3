"""Sends results to Langfuse and Braintrust. Importing this package loads no HTTP code."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hango_eval._util.log import log
from hango_eval.errors import UsageError
from hango_eval.export.accounts import ACCOUNTS, LangfuseAccount, missing_langfuse_keys

if TYPE_CHECKING:
    from hango_eval.records.results import Results

LANGFUSE_ADVICE = "Nothing goes to Langfuse: set %s to send the scores there."


@dataclass(frozen=True)
class Published:
    trace_url: str | None = None
    """A template with `{trace_id}` in it."""
    links: tuple[tuple[str, str], ...] = ()
    """Pairs of title and URL."""
    faults: tuple[str, ...] = ()
    """One sentence for each service that did not get everything."""


def choose(push: Sequence[str] | None) -> tuple[str, ...]:
    """The services that a run sends to. Raises UsageError if one that was asked for is not set up."""
    services = dict.fromkeys(push or ())
    for service in services:
        ACCOUNTS[service].from_environment()
    if "langfuse" not in services:
        # Nobody asked for Langfuse, so a fault in its settings must not stop the gate.
        if missing := missing_langfuse_keys():
            log.info(LANGFUSE_ADVICE, " and ".join(missing))
        else:
            try:
                LangfuseAccount.from_environment()
                return ("langfuse", *services)
            except UsageError as error:
                log.warning("Nothing goes to Langfuse: %s", error)
    return tuple(services)


def publish(results: "Results", baseline: "Results | None", services: Sequence[str]) -> Published:
    """Send a finished run. Whatever goes wrong there is a warning: the results are already on disk."""
    if not services:
        return Published()
    from hango_eval.export.delivery import deliver

    published = deliver(results, baseline, services)
    for fault in published.faults:
        log.warning("%s `hango-eval push` can send the results file again.", fault)
    return published
