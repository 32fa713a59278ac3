"""A branch's artifacts as the store of baselines.

The baseline is the run at the commit that the change was built on, else at its nearest ancestor. `search.py`
walks the artifacts. This module adds what only a job knows: its base commit, whether a run belongs to another
gate with the same artifact name, and whether the change is the one that sets the gate up.
"""

import re
from collections.abc import Iterator, Set
from functools import cached_property
from itertools import chain, dropwhile, islice
from pathlib import Path

from hango_eval._util.redaction import short_commit
from hango_eval.baselines import NoBaselineError, StoreDownError, gap_reason
from hango_eval.ci.github.api import GitHubApi, GitHubError
from hango_eval.ci.github.artifacts import Artifact
from hango_eval.ci.github.event import Event
from hango_eval.ci.github.search import MAX_CANDIDATES, BaselineSearch, WorkflowRun, ancestors_on_github
from hango_eval.ci.github.workflows import (
    RUNS_THE_GATE,
    gates_using,
    is_gone,
    run_side_by_side,
    workflow_of,
    workflows_in,
)
from hango_eval.ci.inputs import DEFAULT_ARTIFACT
from hango_eval.errors import NoVerdictError, UsageError
from hango_eval.gate.comparison import Baseline
from hango_eval.settings import Settings

_MOST_OF_OTHER_JOBS = 6
"""Runs that are downloaded in search of one that this job made."""

_GATE_IN_A_PATCH = re.compile(rf"^([+-])[^#\n]*{RUNS_THE_GATE}", re.MULTILINE | re.IGNORECASE)
"""A line that is added or taken away, and that runs either action or `hango-eval ci`."""


class ArtifactStore:
    """Finds one job's baseline. The pipeline calls it as a `BaselineStore`."""

    def __init__(self, api: GitHubApi, event: Event, name: str, settings: Settings, checkout: Path) -> None:
        self._api = api
        self._event = event
        self._name = name
        self._settings = settings
        self._checkout = checkout
        self._search = BaselineSearch(api, name, own_run=event.run_id)
        self._other_gates: set[int] = set()
        """The artifacts that were found to be theirs."""
        self._cut_short = False
        """After a search that stopped at its limit, finding no baseline does not prove that there is none."""

    def fetch(self, task_ids: Set[str]) -> Baseline | None:
        try:
            if self._settings.shard:
                # The split follows the baseline, so all shards must see the same one, whenever they start.
                started = self._api.get(f"/actions/runs/{self._event.run_id}")["created_at"]
                baseline = self._find(task_ids, made_before=started)
                if baseline or self._find(task_ids):
                    return baseline
            elif baseline := self._find(task_ids):
                self._refuse_another_legs(baseline)
                return baseline
        except GitHubError as error:
            raise _failure("The baseline could not be fetched from GitHub", error, "actions") from None

        branches = self._event.baseline_branches
        fact = f"There is no baseline: {' or '.join(branches)} has no usable artifact named {self._name}"
        fact += f" at {short_commit(self._base_commit)} or before it." if self._has_recorded else "."
        if self._cut_short:
            fact += " The search stopped at its limit: give other branches' artifacts another name."
        fact = " ".join((fact, *self._search.notes()))
        remedy = (
            f"To make one, run this workflow on {branches[-1]} (push to it, or use Run workflow in the "
            "Actions tab), and have it upload its results under that name. Then run this job again, or bring "
            "this branch up to date."
        )
        if self._search.found_damage or self._cut_short:
            raise NoVerdictError(f"{fact} {remedy}")
        raise NoBaselineError(fact, remedy)

    @cached_property
    def is_shared_by_legs(self) -> bool:
        """Whether this job is one of several with its id, which all use one artifact name."""
        return gates_using(self._name, self._event.workflow_file, self._checkout).count(self._event.job) > 1

    def _refuse_another_legs(self, baseline: Baseline) -> None:
        """A run holds one artifact of a name, and nothing says which leg uploaded it."""
        if self.is_shared_by_legs and baseline.results.ci_job in (None, self._event.job):
            raise UsageError(
                f"the job {self._event.job} runs several times under the one artifact name {self._name}, so "
                "the baseline may be another leg's. Give each its own baseline-artifact, such as "
                "evals-${{ matrix.model }}."
            )

    def change_adds_the_gate(self) -> bool:
        try:
            return not self._has_recorded and bool(self._gaining_a_gate)
        except GitHubError as error:
            raise _failure(
                "There is no baseline, and GitHub did not say whether this change sets up the workflow",
                error,
                "pull-requests" if self._event.pull_request else "contents",
            ) from None

    @cached_property
    def _gaining_a_gate(self) -> set[str]:
        """This workflow if it is new, and any that gets the gate's step. None if a step is taken away."""
        event = self._event
        if not event.base_commit:
            return set()
        if event.pull_request:
            files = list(chain.from_iterable(self._api.pages(f"/pulls/{event.pull_request}/files")))
        else:
            files = self._api.get(f"/compare/{event.base_commit}...{event.commit}").get("files", [])
        gaining = set()
        for file in files:
            if (name := file["filename"]).startswith(".github/workflows/"):
                if "-" in (signs := _GATE_IN_A_PATCH.findall(file.get("patch", ""))):
                    return set()
                if signs or (name, file["status"]) == (event.workflow_file, "added"):
                    gaining.add(name)
        return gaining

    @cached_property
    def _has_several_gates(self) -> bool:
        """Each workflow that records on a push is a gate. Where there is one, any other is a part of it."""
        event = self._event
        runs = (
            self._search.run(each.run_id) for each in islice(self._on_baseline_branches(), MAX_CANDIDATES)
        )
        oldest_first = [workflow_of(run) for run in runs if run and run["event"] == "push"][::-1]
        # One that is gone, and has not recorded since this one began to, was this one's earlier name.
        since = dropwhile(lambda workflow: workflow != event.workflow_file, oldest_first)
        gates = {*since, *(each for each in set(oldest_first) if not is_gone(each, self._checkout))}
        return len(gates) > 1 or (bool(gates - {event.workflow_file}) and self._starts_a_gate())

    def _starts_a_gate(self) -> bool:
        if self._settings.record:
            return self._event.name == "push"
        try:
            return self._event.workflow_file in self._gaining_a_gate
        except GitHubError as error:
            if error.transient:
                raise
            return False

    def _is_another_workflows(self, run: WorkflowRun) -> bool:
        """Whether it is another gate's. A workflow and one that it calls are one gate."""
        event = self._event
        if event.workflow_file in workflows_in(run, event.repository) or not self._has_several_gates:
            return False
        called = workflows_in(self._search.run(event.run_id) or {}, event.repository) - {event.workflow_file}
        return workflow_of(run) not in called

    def _find(self, task_ids: Set[str], made_before: str | None = None) -> Baseline | None:
        for branch in self._event.baseline_branches:
            candidates = self._nearest_first(branch, made_before)
            second_best = None
            for artifact, baseline in self._own_jobs_first(islice(candidates, MAX_CANDIDATES)):
                gap = gap_reason(baseline.results, task_ids)
                if not gap:
                    return baseline
                # As when a change brings one more task into the workflow's selection.
                if 2 * len(task_ids & set(baseline.results.unselected)) < len(task_ids):
                    second_best = second_best or baseline
                self._search.pass_over(artifact, gap)
            if second_best:
                return second_best
            if next(candidates, None) or self._search.has_more_pages():
                self._cut_short = True
        return None

    def _own_jobs_first(self, artifacts: Iterator[Artifact]) -> Iterator[tuple[Artifact, Baseline]]:
        """The usable runs in turn. Another job's serves only if this job has none nearby.

        That job may be this one under its former name, or may record for it. If not, it is another gate.
        """
        others: list[tuple[Artifact, Baseline]] = []
        for artifact in artifacts:
            baseline = self._read(artifact)
            if not baseline:
                continue
            job = baseline.results.ci_job
            # A shard's baseline is recorded by the job that merges.
            if job in (None, self._event.job) or self._settings.shard:
                yield artifact, baseline
            elif self._runs_beside(artifact, job):
                self._leave_to(f"the job {job}", artifact)
            else:
                others.append((artifact, baseline))
            if len(others) == _MOST_OF_OTHER_JOBS:
                yield from others
                others = []
        yield from others

    def _runs_beside(self, artifact: Artifact, job: str | None) -> bool:
        workflows = workflows_in(self._search.run(artifact.run_id) or {}, self._event.repository)
        return any(run_side_by_side(self._checkout / each, self._event.job, job or "") for each in workflows)

    @cached_property
    def _base_commit(self) -> str:
        """The commit that the change was tested on. A pull request's payload often names an older one."""
        if self._event.test_merge:
            try:
                commit = self._api.get(f"/git/commits/{self._event.test_merge}")
            except GitHubError as error:
                if error.transient:
                    raise
            else:
                parents: list[str] = [parent["sha"] for parent in commit["parents"]]
                if parents[1:] == [self._event.commit]:
                    return parents[0]
        return self._event.base_commit or self._event.commit

    def _nearest_first(self, branch: str, made_before: str | None) -> Iterator[Artifact]:
        tried = set()
        for artifact in self._search.nearest_first(branch, self._base_commit, self._ancestors(), made_before):
            tried.add(artifact)
            yield artifact
        if self._settings.record:
            # After a force push no run is at an ancestor, and the branch's history is still worth keeping.
            for artifact in self._search.newest_on(branch):
                in_time = made_before is None or artifact.created_at < made_before
                if artifact not in tried and artifact.run_id < self._event.run_id and in_time:
                    yield artifact

    def _ancestors(self) -> Iterator[str]:
        try:
            yield from ancestors_on_github(self._api, self._base_commit)
        except GitHubError as error:
            raise _failure("GitHub did not list the base commit's ancestors", error, "contents") from None

    def _on_baseline_branches(self) -> list[Artifact]:
        return self._search.listed_on(*self._event.baseline_branches)

    @property
    def _has_recorded(self) -> bool:
        """If only in an artifact that has expired."""
        return any(artifact.id not in self._other_gates for artifact in self._on_baseline_branches())

    def _is_ours(self, artifact: Artifact, run: WorkflowRun) -> bool:
        if not self._is_another_workflows(run):
            return True
        self._leave_to(workflow_of(run), artifact)
        return False

    def _leave_to(self, gate: str, artifact: Artifact) -> None:
        if not self._other_gates:
            advice = "Give each its own baseline-artifact"
            self._search.pass_over(artifact, f"it is another gate's, {gate}. {advice}")
        self._other_gates.add(artifact.id)

    def _read(self, artifact: Artifact) -> Baseline | None:
        found = self._search.read(artifact, self._is_ours)
        if not found:
            return None
        notes = self._search.notes()
        if self._base_commit not in (artifact.commit, self._event.commit):
            notes += (
                f"The base commit {short_commit(self._base_commit)} has no usable run, so the baseline is "
                f"that of its nearest ancestor with one, {short_commit(artifact.commit)}. "
                "So the comparison also includes what was merged between them.",
            )
        found.results.git_commit = artifact.commit
        url = self._event.run_url(artifact.run_id)
        return Baseline(
            found.results, artifact.branch, notes, url, found.recording, self._fetch_options(artifact.branch)
        )

    def _fetch_options(self, branch: str) -> tuple[str, ...]:
        """What `hango-eval fetch` needs in order to find the same baseline."""
        options = []
        if branch != self._event.default_branch:
            options += ["--baseline-branch", branch]
        if self._name != DEFAULT_ARTIFACT:
            options += ["--baseline-artifact", self._name]
        return tuple(options)


def _failure(what: str, error: GitHubError, permission: str) -> NoVerdictError:
    if error.transient:
        return StoreDownError(f"{what} ({error}). Run the job again later.")
    if error.forbidden:
        return NoVerdictError(f"{what} ({error}). Add '{permission}: read' to the job's permissions.")
    return NoVerdictError(
        f"{what} ({error}). Set the input github-token, or GITHUB_TOKEN, to ${{{{ github.token }}}}."
    )
