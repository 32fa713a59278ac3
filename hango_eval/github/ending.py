"""How a run of the action ended, and telling the runner and the pull request."""

from dataclasses import dataclass

from hango_eval.errors import EvalError, NoVerdictError
from hango_eval.github import step
from hango_eval.github.api import GitHubError
from hango_eval.github.comment import Comment
from hango_eval.github.event import Event
from hango_eval.redaction import redact


@dataclass(frozen=True)
class Ending:
    exit_code: int
    verdict: str
    summary: str
    comment: str


def refused(error: EvalError, event: Event, title: str) -> Ending:
    from hango_eval.report.context import Context
    from hango_eval.report.markdown import render_error

    step.annotate("error", str(error))
    report = render_error(redact(str(error)), Context(links=(("run", event.run_url()),), title=title))
    return Ending(error.exit_code, "inconclusive", report, report)


def broken_off(cause: str, event: Event) -> Ending:
    """Uses no renderer, since that may be what broke. `cause` is our own text."""
    step.annotate("error", f"No verdict: {cause}.")
    report = f"### ⚠️ Agent evals: no verdict, {cause}\n\n`{event.commit[:7]}` · [run]({event.run_url()})\n"
    return Ending(NoVerdictError.exit_code, "inconclusive", report, report)


def post(report: str, comment: Comment) -> str:
    """The comment's URL. Failing to comment never changes the verdict."""
    try:
        return comment.post(report)
    except GitHubError as error:
        advice = ""
        if error.forbidden and (outsider := comment.event.outsider):
            advice = f" The token of a pull request from {outsider} is read-only."
        elif error.forbidden:
            advice = " Add 'pull-requests: write' to the job's permissions."
        step.annotate(
            "warning", f"The comment could not be posted ({error}). The job's summary has the report.{advice}"
        )
        return ""
