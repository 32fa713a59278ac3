"""Finding a run's baseline, and what happens when there is none."""

from dataclasses import dataclass, field
from functools import partial

from hango_eval.errors import NoVerdictError
from hango_eval.gate.baseline import Baseline
from hango_eval.github.api import Api, GitHubError
from hango_eval.github.event import Event, Mode
from hango_eval.github.inputs import Inputs
from hango_eval.github.search import Search
from hango_eval.settings import Settings

_CHECK_TOKEN = "Set the input github-token to ${{ github.token }}, or to another valid token."


@dataclass
class BaselineFinder:
    api: Api
    event: Event
    mode: Mode
    inputs: Inputs
    settings: Settings
    notices: list[str] = field(default_factory=list)
    """Why the run went on without a baseline."""

    def __call__(self) -> Baseline | None:
        try:
            return self._find()
        except NoVerdictError as error:
            # Nothing may keep the baseline branch from recording a new baseline.
            if not self.mode.recording:
                raise
            self.notices.append(str(error))
            return None

    def _find(self) -> Baseline | None:
        name, pooled = self.inputs.baseline_artifact, self.settings.confidence is not None
        try:
            new_search = partial(Search, self.api, self.event, name, self._base_commit(), pooled)
            search = new_search()
            if self.settings.shard:
                # The split follows the baseline, so all shards must see the same one, whenever they start.
                started = self.api.get(f"/actions/runs/{self.event.run_id}")["created_at"]
                if (baseline := self._first(new_search(started))) or self._first(search):
                    return baseline
            elif baseline := self._first(search):
                return baseline
        except GitHubError as error:
            raise NoVerdictError(
                f"The baseline could not be fetched from GitHub ({error}). {_advice(error, 'actions')}"
            ) from None
        self._allow_none(search)
        return None

    def _base_commit(self) -> str | None:
        """The commit that the change was tested on. A pull request's payload often names an older one."""
        if self.event.test_merge:
            try:
                commit = self.api.get(f"/git/commits/{self.event.test_merge}")
            except GitHubError as error:
                if error.passing:
                    raise
            else:
                parents: list[str] = [parent["sha"] for parent in commit["parents"]]
                if parents[1:] == [self.event.commit]:
                    return parents[0]
        return self.event.base_commit

    def _first(self, search: Search) -> Baseline | None:
        return next(filter(None, map(search.find, self.mode.baseline_branches)), None)

    def _allow_none(self, search: Search) -> None:
        name, branches = self.inputs.baseline_artifact, self.mode.baseline_branches
        fact = f"There is no baseline: {' or '.join(branches)} has no usable artifact named {name}."
        if search.cut_short:
            fact += " The search stopped at its limit: give other branches' artifacts another name."
        fact, sure = " ".join((fact, *search.notes())), not (search.damaged or search.cut_short)
        if self.mode.recording:
            self.notices.extend(search.notes())
        elif sure and self.inputs.missing_baseline == "pass":
            self.notices.append(f"{fact} Nothing was compared, as missing-baseline is 'pass'.")
        elif sure and self._changes_the_workflow():
            self.notices.append(
                f"{fact} This change sets up the workflow, so nothing was compared. "
                f"The first run on {branches[-1]} will record a baseline."
            )
        else:
            raise NoVerdictError(
                f"{fact} To make one, run this workflow on {branches[-1]} (push to it, or use Run workflow "
                "in the Actions tab) with a step that uploads results-file under that name. "
                "Then run this job again."
            )

    def _changes_the_workflow(self) -> bool:
        event = self.event
        try:
            if event.pull_request:
                pages = self.api.pages(f"/pulls/{event.pull_request}/files")
            elif event.base_commit:
                pages = iter(
                    [self.api.get(f"/compare/{event.base_commit}...{event.commit}").get("files", [])]
                )
            else:
                return False
            return any(file["filename"] == event.workflow_file for page in pages for file in page)
        except GitHubError as error:
            raise NoVerdictError(
                "There is no baseline, and GitHub did not say whether this change sets up the workflow "
                f"({error}). {_advice(error, 'pull-requests' if event.pull_request else 'contents')}"
            ) from None


def _advice(error: GitHubError, permission: str) -> str:
    if error.forbidden:
        return f"Add '{permission}: read' to the job's permissions."
    return "Run the job again later." if error.passing else _CHECK_TOKEN
