"""GitHub Actions as the job's host: inputs, outputs, the summary and annotations."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from hango_eval._util import jsonio, redaction
from hango_eval._util.log import log
from hango_eval._util.options import Given
from hango_eval._util.redaction import inert
from hango_eval.ci.container import wrong_host
from hango_eval.ci.github.api import GitHubApi, GitHubError
from hango_eval.ci.github.comment import Comment
from hango_eval.ci.github.earlier import earlier_runs
from hango_eval.ci.github.event import Event
from hango_eval.ci.github.store import ArtifactStore
from hango_eval.ci.inputs import OPTIONS, Inputs
from hango_eval.ci.job import Job, Level
from hango_eval.errors import EvalError, MissingSettingError, NoVerdictError, UsageError
from hango_eval.gate.reuse import EarlierRuns
from hango_eval.report.markdown import COMMENT_LIMIT
from hango_eval.settings import REPORT_TITLE, Settings

_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\n": "%0A"})
_PROPERTY_ESCAPES = _MESSAGE_ESCAPES | str.maketrans({":": "%3A", ",": "%2C"})


def input_name(name: str) -> str:
    return name.replace("_", "-")


def main(flags: Given, *, in_container: bool = False) -> int:
    """Run the job. An option that has no flag is read from the action's input."""
    redaction.register_environment()
    if "GITHUB_EVENT_PATH" not in os.environ:
        log.error(
            "This runs in GitHub Actions. Elsewhere, use `run` with --baseline and --record: see --help."
        )
        return UsageError.exit_code
    # Taken out of the environment, which the agent under test inherits.
    inputs = {name: os.environ.pop(f"INPUT_{input_name(name).upper()}", "").strip() for name in OPTIONS}
    given = {name: flags.get(name) or inputs[name] for name in OPTIONS}

    def spell(name: str) -> str:
        return f"{'--' if flags.get(name) else 'the input '}{input_name(name)}"

    try:
        return Job(partial(GitHub, in_container=in_container), given, spell).run()
    except BaseException:
        # Python's own exit code would be 1, which reads as a regression.
        log.exception("The job could not report.")
        return NoVerdictError.exit_code


class GitHub:
    """GitHub Actions as the job's host. `ci/job.py` asks it for the baseline, and reports through it."""

    max_summary_bytes = 1_000_000
    """The runner drops a summary of over 1 MiB whole."""
    max_comment_bytes = COMMENT_LIMIT

    def __init__(self, inputs: Inputs, *, in_container: bool) -> None:
        payload = jsonio.parse(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
        self._event = Event.parse(os.environ, payload, inputs.baseline_branch)
        self._api = GitHubApi(self._event.repository, inputs.github_token)
        self._artifact = inputs.baseline_artifact
        self._in_container = in_container
        self._comment = Comment(self._api, self._event, self._artifact) if self._event.pull_request else None
        self._workspace = Path(os.environ["GITHUB_WORKSPACE"]).resolve()
        self._has_sibling_legs = False
        """If so, the change's earlier runs and their counts may be another leg's, and are not used."""
        self.change = self._event.change

    def enter(self, folder: Path) -> None:
        """Outputs and annotations stay relative to the workspace, since later steps start there."""
        if not (self._workspace / folder).is_dir():
            raise UsageError(f"the input working-directory: the checkout has no folder {folder}")
        os.chdir(self._workspace / folder)

    def prepare(self, settings: Settings) -> ArtifactStore:
        if self._event.name == "pull_request_target":
            raise UsageError(
                "pull_request_target checks out the default branch, so its verdict would not be about this "
                "pull request, and it hands secrets to forks. Use pull_request."
            )
        if self._in_container and not settings.results_dir.resolve().is_relative_to(self._workspace):
            raise UsageError(
                f"the input results-dir: {settings.results_dir} is outside the workspace, so later steps "
                "could not upload the results from this container. Choose a folder inside it."
            )
        store = ArtifactStore(self._api, self._event, self._artifact, settings, self._workspace)
        self._has_sibling_legs = store.is_shared_by_legs
        return store

    def explain(self, error: EvalError) -> EvalError:
        if not (isinstance(error, MissingSettingError) and self._event.outsider):
            return error
        return NoVerdictError(f"{_no_secrets(self._event.outsider)}\n{error}")

    def explain_no_verdict(self, settings: Settings) -> Sequence[str]:
        if self._in_container and (hint := wrong_host(settings.base_url)):
            return [hint]
        return [_no_secrets(self._event.outsider)] if self._event.outsider else []

    def annotate(self, level: Level, message: str, **properties: str | None) -> None:
        if file := properties.get("file"):
            properties["file"] = self._path(Path(file))
        pairs = ",".join(
            f"{name}={inert(value).translate(_PROPERTY_ESCAPES)}"
            for name, value in {"title": REPORT_TITLE, **properties}.items()
            if value
        )
        print(f"::{level} {pairs}::{inert(message).translate(_MESSAGE_ESCAPES)}", flush=True)

    def set_outputs(self, outputs: Mapping[str, str | Path]) -> None:
        texts = {
            name: value if isinstance(value, str) else self._path(value) for name, value in outputs.items()
        }
        _append(
            "GITHUB_OUTPUT",
            "".join(f"{name}={' '.join(text.splitlines())}\n" for name, text in texts.items()),
        )

    def add_summary(self, markdown: str) -> None:
        _append("GITHUB_STEP_SUMMARY", f"{markdown}\n")

    def earlier_runs(self, settings: Settings) -> EarlierRuns:
        if self._has_sibling_legs:
            return EarlierRuns()
        return earlier_runs(self._api, self._event, self._artifact, settings)

    def kept_counts(self) -> str:
        try:
            return self._comment.counts() if self._comment and not self._has_sibling_legs else ""
        except GitHubError as error:
            log.debug("The earlier comment could not be read: %s", error)
            return ""

    def mark_comment_pending(self, markdown: str) -> None:
        try:
            if self._comment:
                self._comment.mark_pending(markdown)
        except GitHubError as error:
            log.debug("The earlier comment was left as it is: %s", error)

    def post_comment(self, markdown: str, counts: str | None) -> str:
        try:
            return self._comment.post(markdown, counts) if self._comment else ""
        except GitHubError as error:
            advice = ""
            if error.forbidden and self._event.outsider == "a fork":
                advice = " The token of a pull request from a fork is read-only."
            elif error.forbidden:
                advice = " Add 'pull-requests: write' to the job's permissions."
            self.annotate(
                "warning",
                f"The comment could not be posted ({error}). The job's summary has the report.{advice}",
            )
            return ""

    def _path(self, path: Path) -> str:
        """As later steps need it: they start in the workspace, and upload-artifact refuses `..`."""
        path = path.resolve()
        return str(path.relative_to(self._workspace) if path.is_relative_to(self._workspace) else path)


def _no_secrets(outsider: str) -> str:
    ways = "Add the same secrets under Settings > Secrets and variables > Dependabot"
    if outsider != "Dependabot":
        ways = "A maintainer can review the change and push it to a branch of this repository"
    return (
        f"GitHub gives no secrets to a pull request from {outsider}, so it has no key for an attempt. "
        f"{ways}, or skip this job for such pull requests and gate them in the merge queue."
    )


def _append(variable: str, text: str) -> None:
    if path := os.environ.get(variable):
        with Path(path).open("a", encoding="utf-8", errors="replace") as file:
            file.write(text)
