"""The one comment that a gate keeps on a pull request.

A hidden marker says which gate wrote it, from which step and run, about which commit. Two steps that report
on one commit under one name are two gates: each keeps its own comment, and the second says what to set.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

from hango_eval._util.log import log
from hango_eval._util.redaction import short_commit
from hango_eval._util.text import digest
from hango_eval.ci.github.api import GitHubApi, retrying
from hango_eval.ci.github.event import Event

# At the start of a line, because quoting a comment copies its marker.
_MARKER = re.compile(
    r"^<!-- hango-eval gate=(\w+) run=(\d+) commit=(\w+)(?: step=(\w+) attempt=(\w*))? -->", re.MULTILINE
)
_COUNTS = re.compile(
    r"^<!-- hango-eval counts=([\w+/=]+) -->\s+<!-- hango-eval gate=.* -->\s*\Z", re.MULTILINE
)
_SHARED_NAME = (
    "> Another gate on this pull request has the same artifact name, so they may get each other's baseline. "
    "Give each its own `baseline-artifact`."
)


class _Posted(NamedTuple):
    """A comment that the gate posted earlier, with what its hidden marker says about the run."""

    id: int
    url: str
    run_id: int
    commit: str
    step: str
    attempt: str
    """The run's attempt that gave the verdict. Empty while there is none."""
    counts: str


@dataclass
class Comment:
    """This gate's comment on one pull request. The GitHub host marks it as pending, and later posts it.

    Its methods raise GitHubError.
    """

    api: GitHubApi
    event: Event
    gate: str

    def __post_init__(self) -> None:
        self._step = digest(f"{self.event.workflow_file} {self.event.step}")
        self._counts: str | None = None
        """Those in this gate's comment, once it has been looked for."""

    def counts(self) -> str:
        if self._counts is None:
            self._counts = ""  # If GitHub fails now, asking again would only hold up the job.
            self._find()
        return self._counts

    def mark_pending(self, report: str) -> None:
        """Replace the comment, if there is one, so that it cannot be taken for this commit's verdict."""
        ours, _ = self._find()
        if ours and not any(map(self._is_newer, ours)):
            body = self._body(report, attempt="", counts=ours[0].counts)
            retrying(lambda: self.api.write("PATCH", f"/issues/comments/{ours[0].id}", body))

    def post(self, report: str, counts: str | None) -> str:
        """Create or update the comment, and return its URL."""
        sent: list[str] = []
        # Each try looks first: a write that timed out may have been stored all the same.
        return retrying(lambda: self._write(report, counts, sent))

    def _write(self, report: str, counts: str | None, sent: list[str]) -> str:
        ours, has_rival = self._find(sent)
        if newer := next(filter(self._is_newer, ours), None):
            log.info(
                "The comment is left as it is: it reports on the newer commit %s.", short_commit(newer.commit)
            )
            return newer.url
        if has_rival:
            report = f"{report.rstrip()}\n\n{_SHARED_NAME}"
        body = self._body(report, self.event.run_attempt, counts or self._counts or "")
        sent.append(body["body"])
        if not ours:
            created = self.api.write("POST", f"/issues/{self.event.pull_request}/comments", body)
            return str(created["html_url"])
        self.api.write("PATCH", f"/issues/comments/{ours[0].id}", body)
        # Two runs that ended at the same moment may each have created one.
        for duplicate in ours[1:]:
            self.api.write("DELETE", f"/issues/comments/{duplicate.id}")
        return ours[0].url

    def _body(self, report: str, attempt: str, counts: str) -> dict[str, str]:
        run = f"run={self.event.run_id} commit={self.event.commit} step={self._step} attempt={attempt}"
        kept = f"<!-- hango-eval counts={counts} -->\n" if counts else ""
        return {"body": f"{report.rstrip()}\n\n{kept}<!-- hango-eval gate={digest(self.gate)} {run} -->"}

    def _find(self, sent: list[str] | None = None) -> tuple[list[_Posted], bool]:
        """The comments that this step may replace, and whether another gate has one under our name."""
        free = []
        has_rival = False
        for page in self.api.pages(f"/issues/{self.event.pull_request}/comments"):
            for comment in page:
                for gate, run_id, commit, step, attempt in _MARKER.findall(comment.get("body") or "")[-1:]:
                    author = (comment["user"] or {}).get("login")
                    if gate != digest(self.gate) or author not in (self.api.login, f"{self.api.login}[bot]"):
                        continue
                    counts = "".join(_COUNTS.findall(comment["body"]))
                    posted = _Posted(
                        comment["id"], comment["html_url"], int(run_id), commit, step, attempt, counts
                    )
                    if self._is_rival(posted) and comment["body"] not in (sent or ()):
                        has_rival = True
                    else:
                        free.append(posted)
        # With none of its own, a step takes over another's old comment: the job may have been renamed.
        ours = [posted for posted in free if posted.step == self._step]
        self._counts = ours[0].counts if ours else ""
        return ours or free[:1], has_rival

    def _is_rival(self, posted: _Posted) -> bool:
        event = self.event
        # The jobs of a matrix share their step, but only one can have reported in this attempt of this run.
        is_this_run = posted.run_id == event.run_id
        is_sibling = is_this_run and posted.attempt != "" and posted.attempt == event.run_attempt
        return posted.commit == event.commit and (is_sibling or posted.step not in ("", self._step))

    def _is_newer(self, posted: _Posted) -> bool:
        if posted.commit == self.event.commit:
            return False
        head = self.api.get(f"/pulls/{self.event.pull_request}")["head"]["sha"]
        return head != self.event.commit and (head == posted.commit or posted.run_id > self.event.run_id)
