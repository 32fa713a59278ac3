"""The GitHub action. However it ends, it leaves a verdict, a summary and a comment that are true.

How a run of the action ended, and telling the runner and the pull request.
"""

import os
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hango_eval._util import jsonio, redaction
from hango_eval._util.log import log, log_to_stderr
from hango_eval._util.redaction import redact
from hango_eval.ci.github import step
from hango_eval.ci.github.api import Api, GitHubError
from hango_eval.ci.github.comment import Comment
from hango_eval.ci.github.container import on_stop
from hango_eval.ci.github.event import WRONG_EVENT, Event, mode
from hango_eval.ci.github.inputs import Inputs, is_shard, read_inputs, read_settings
from hango_eval.errors import EvalError, NoVerdictError, UsageError


@dataclass(frozen=True)
class Ending:
    exit_code: int
    verdict: str
    summary: str
    comment: str


def refused(error: EvalError, event: Event, title: str) -> Ending:
    from hango_eval.report.markdown import render_error
    from hango_eval.report.prose import Context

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


_SECONDS_TO_PUBLISH = 4
"""Once told to stop. The runner kills a cancelled step after 10."""


def main() -> int:
    redaction.register_environment()
    inputs, faults = read_inputs()
    log_to_stderr()
    if "GITHUB_EVENT_PATH" not in os.environ:
        log.error("With no arguments this runs as a GitHub action. For the command line, try --help.")
        return UsageError.exit_code
    try:
        os.chdir(os.environ["GITHUB_WORKSPACE"])
        event = Event.parse(os.environ, jsonio.parse(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes()))
        api = Api(event.repository, inputs.github_token)
        result = _conclude(api, event, inputs, faults)
        wanted = event.pull_request and inputs.comment and not is_shard()
        _publish(result, Comment(api, event, inputs.baseline_artifact) if wanted else None)
    except BaseException:
        # Python's own exit code would be 1, which reads as a regression.
        log.exception("The action could not report.")
        return NoVerdictError.exit_code
    return result.exit_code


def _conclude(api: Api, event: Event, inputs: Inputs, faults: list[str]) -> Ending:
    try:
        try:
            return _evaluate(api, event, inputs, faults)
        except EvalError as error:
            return refused(error, event, inputs.title)
        finally:
            # From here on a signal sets a deadline, so that there is time to replace an old comment.
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            on_stop(lambda *_: signal.alarm(_SECONDS_TO_PUBLISH))
    except KeyboardInterrupt:
        signal.alarm(_SECONDS_TO_PUBLISH)
        return broken_off("the job was cancelled", event)
    except BaseException:
        log.exception("This is a fault in hango-eval or in a Python check or target.")
        return broken_off("the action crashed (see its log)", event)


def _evaluate(api: Api, event: Event, inputs: Inputs, faults: list[str]) -> Ending:
    if event.name == "pull_request_target":
        raise UsageError(WRONG_EVENT)
    this_run = mode(event, inputs.baseline_branch)
    try:
        settings = read_settings(inputs, this_run, event.commit)
    except UsageError as error:
        faults = [*faults, str(error)]
    if faults:
        raise UsageError("\n".join(faults))

    # Imported late, so that a signal or a fault during the slow imports is reported like any other.
    from hango_eval.ci.github import job

    return job.run(api, event, this_run, inputs, settings)


def _publish(result: Ending, comment: Comment | None) -> None:
    try:
        step.set_outputs({"verdict": result.verdict})
        step.add_summary(result.summary)
    finally:
        with suppress(KeyboardInterrupt):
            step.set_outputs({"comment-url": post(result.comment, comment) if comment else ""})
        signal.alarm(0)
