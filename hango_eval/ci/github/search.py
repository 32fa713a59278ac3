"""Searching a repository's artifacts for runs: a branch's baselines, and a pull request's own runs.

The actions and `hango-eval fetch` share these searches, so that a laptop gets the baseline that CI would.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from hango_eval._util.redaction import short_commit
from hango_eval._util.text import counted
from hango_eval.baselines import unfit_reason
from hango_eval.ci.github.api import GitHubApi, GitHubError
from hango_eval.ci.github.artifacts import Artifact, DamagedError, download, list_artifacts, results_in
from hango_eval.ci.github.event import BASELINE_EVENTS
from hango_eval.records.results import Results

MAX_PAGES = 20
"""Of artifacts, and of ancestors."""
MAX_CANDIDATES = 50
DELETED = 404
EXPIRED = 410

_MAX_NOTES = 3

WorkflowRun = dict[str, Any]
"""As GitHub's API describes it."""


class Download(NamedTuple):
    """One run's files, from its artifact."""

    artifact: Artifact
    results: Results
    results_file: bytes
    recording: bytes | None


def newest_first(artifacts: Iterable[Artifact]) -> list[Artifact]:
    """Running a job again keeps the run's id. The new artifact is later, but its id may be lower."""
    return sorted(artifacts, key=lambda each: (each.run_id, each.created_at), reverse=True)


def workflow_run(api: GitHubApi, run_id: int) -> WorkflowRun | None:
    """None if the run was deleted."""
    try:
        run: WorkflowRun = api.get(f"/actions/runs/{run_id}")
    except GitHubError as error:
        if error.status != DELETED:
            raise
        return None
    return run


def ancestors_on_github(api: GitHubApi, commit: str) -> Iterator[str]:
    """The commit and its ancestors, nearest first."""
    for page in islice(api.pages("/commits", sha=commit), MAX_PAGES):
        yield from (each["sha"] for each in page)


def pull_request_artifacts(
    api: GitHubApi, name: str, number: int, branch: str, repository_id: int | None, head_commit: str = ""
) -> Iterator[Artifact]:
    """The artifacts of a pull request's runs, newest first.

    `name` is that of the baseline's artifact. `branch` and `repository_id` are those of the pull request's
    head, so a fork's artifacts are found only if its id is given. With `head_commit`, runs at that commit
    come first, and are found even if the fork has since been deleted.
    """
    listed = chain.from_iterable(islice(list_artifacts(api, f"{name}-candidate"), MAX_PAGES))
    # An upload between two pages makes one artifact appear on both.
    artifacts = newest_first({each.id: each for each in listed if not each.expired}.values())
    at_head = [each for each in artifacts if each.commit == head_commit]
    on_branch = [each for each in artifacts if (each.branch, each.repository_id) == (branch, repository_id)]
    # Someone else's branch may point at the same commit.
    at_head = [each for each in at_head if repository_id in (None, each.repository_id)]
    for artifact in islice(dict.fromkeys(at_head + on_branch), MAX_CANDIDATES):
        run = workflow_run(api, artifact.run_id)
        if not run or run["event"] != "pull_request":
            continue
        # GitHub lists only the open pull requests from the run's branch, and none for a fork.
        numbers = [pull["number"] for pull in run.get("pull_requests") or ()]
        if not numbers or number in numbers or artifact in at_head:
            yield artifact


class BaselineSearch:
    """One search of the artifacts that have the baseline's name.

    It lists them only as far as it needs to, and remembers why it passed over any, for the report.
    """

    def __init__(self, api: GitHubApi, name: str, own_run: int | None = None) -> None:
        """`own_run` is the workflow run that is searching, which cannot be its own baseline."""
        self._api = api
        self._own_run = own_run
        self._pages = list_artifacts(api, name)
        self._pages_read = 0
        self._listed: dict[int, Artifact] = {}
        self._runs: dict[int, WorkflowRun | None] = {}
        self._passed_over: dict[int, str] = {}
        self.found_damage = False
        """After an unreadable artifact, finding no baseline does not prove that there is none."""

    def _list_more(self) -> bool:
        page = next(self._pages, None) if self._pages_read < MAX_PAGES else None
        if page is None:
            return False
        self._pages_read += 1
        for artifact in page:
            # A fork's branch can be called `main` too.
            if not artifact.from_fork and artifact.run_id != self._own_run:
                self._listed[artifact.id] = artifact
        return True

    def has_more_pages(self) -> bool:
        """Whether the listing went on past the limit."""
        return next(self._pages, None) is not None

    def listed_on(self, *branches: str) -> list[Artifact]:
        """Those that the search has seen so far, newest first, whether or not they have expired."""
        return newest_first(each for each in self._listed.values() if each.branch in branches)

    def newest_on(self, branch: str) -> list[Artifact]:
        """All of the branch's artifacts that have not expired."""
        while self._list_more():
            pass
        return [each for each in self.listed_on(branch) if not each.expired]

    def nearest_first(
        self, branch: str, commit: str, ancestors: Iterator[str], made_before: str | None = None
    ) -> Iterator[Artifact]:
        """The branch's artifacts at the commit, and then those at each of its ancestors in turn.

        A later commit never serves: it may have broken the same task, and would hide that a change does.
        """

        def by_commit() -> dict[str, list[Artifact]]:
            found: dict[str, list[Artifact]] = {}
            for artifact in self.listed_on(branch):
                if not artifact.expired and (made_before is None or artifact.created_at < made_before):
                    found.setdefault(artifact.commit, []).append(artifact)
            return found

        while commit not in by_commit() and self._list_more():
            pass
        yield from by_commit().get(commit, [])
        while self._list_more():
            pass
        others = by_commit()
        others.pop(commit, None)
        while others and (ancestor := next(ancestors, None)):
            yield from others.pop(ancestor, [])

    def run(self, run_id: int) -> WorkflowRun | None:
        """None if the run was deleted."""
        if run_id not in self._runs:
            self._runs[run_id] = workflow_run(self._api, run_id)
        return self._runs[run_id]

    def read(
        self, artifact: Artifact, is_wanted: Callable[[Artifact, WorkflowRun], bool] | None = None
    ) -> Download | None:
        """The artifact's files, if they can serve as a baseline."""
        try:
            run = self.run(artifact.run_id)
            if not run:
                raise DamagedError("its run is not there")
            if run["event"] not in BASELINE_EVENTS or (is_wanted and not is_wanted(artifact, run)):
                return None
            results_file, recording = download(self._api, artifact)
            results = results_in(results_file)
        except (GitHubError, DamagedError) as error:
            if isinstance(error, GitHubError) and error.status == EXPIRED:
                return None
            if isinstance(error, GitHubError) and error.status != DELETED:
                raise
            self.found_damage = True
            self.pass_over(artifact, f"its artifact cannot be read: {error}")
            return None
        if reason := unfit_reason(results):
            self.pass_over(artifact, reason)
            return None
        return Download(artifact, results, results_file, recording)

    def pass_over(self, artifact: Artifact, reason: str) -> None:
        self._passed_over[artifact.id] = (
            f"The run of {artifact.branch} at {short_commit(artifact.commit)} was skipped: {reason}."
        )

    def notes(self) -> tuple[str, ...]:
        """A sentence on each of the first few runs that were passed over."""
        more = len(self._passed_over) - _MAX_NOTES
        rest = [f"{counted(more, 'older run')} could not be used either."] if more > 0 else []
        return (*islice(self._passed_over.values(), _MAX_NOTES), *rest)
