"""The GitHub action. However it ends, it leaves a verdict, a summary and a comment that are true."""

import os
import signal
from contextlib import suppress
from pathlib import Path

from hango_eval import jsonio, redaction
from hango_eval.errors import EvalError, NoVerdictError, UsageError
from hango_eval.github import advice, ending, step
from hango_eval.github.api import Api
from hango_eval.github.comment import Comment
from hango_eval.github.container import on_stop
from hango_eval.github.ending import Ending
from hango_eval.github.event import Event, mode
from hango_eval.github.inputs import Inputs, is_shard, read_inputs, read_settings
from hango_eval.log import log, log_to_stderr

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
            return ending.refused(error, event, inputs.title)
        finally:
            # From here on a signal sets a deadline, so that there is time to replace an old comment.
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            on_stop(lambda *_: signal.alarm(_SECONDS_TO_PUBLISH))
    except KeyboardInterrupt:
        signal.alarm(_SECONDS_TO_PUBLISH)
        return ending.broken_off("the job was cancelled", event)
    except BaseException:
        log.exception("This is a fault in hango-eval or in a Python check or target.")
        return ending.broken_off("the action crashed (see its log)", event)


def _evaluate(api: Api, event: Event, inputs: Inputs, faults: list[str]) -> Ending:
    if event.name == "pull_request_target":
        raise UsageError(advice.WRONG_EVENT)
    this_run = mode(event, inputs.baseline_branch)
    try:
        settings = read_settings(inputs, this_run, event.commit)
    except UsageError as error:
        faults = [*faults, str(error)]
    if faults:
        raise UsageError("\n".join(faults))

    # Imported late, so that a signal or a fault during the slow imports is reported like any other.
    from hango_eval.github import job

    return job.run(api, event, this_run, inputs, settings)


def _publish(result: Ending, comment: Comment | None) -> None:
    try:
        step.set_outputs({"verdict": result.verdict})
        step.add_summary(result.summary)
    finally:
        with suppress(KeyboardInterrupt):
            step.set_outputs({"comment-url": ending.post(result.comment, comment) if comment else ""})
        signal.alarm(0)
