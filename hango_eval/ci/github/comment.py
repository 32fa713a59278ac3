"""The one comment that a gate keeps on a pull request."""

import re
from dataclasses import dataclass

from hango_eval._util.log import log
from hango_eval._util.text import digest
from hango_eval.ci.github.api import Api, retrying
from hango_eval.ci.github.event import Event

MAX_REPORT_BYTES = 65_000
"""GitHub takes 65,536 characters, and the marker needs some."""

# At the start of a line, because quoting a comment copies its marker.
_MARKER = re.compile(r"^<!-- hango-eval gate=(\w+) run=(\d+) commit=(\w+) -->", re.MULTILINE)


@dataclass(frozen=True)
class _Posted:
    id: int
    url: str
    run_id: int
    commit: str


@dataclass(frozen=True)
class Comment:
    api: Api
    event: Event
    gate: str

    def post(self, report: str) -> str:
        """Create or update the comment, and return its URL. Raises GitHubError."""
        marker = f"hango-eval gate={digest(self.gate)} run={self.event.run_id} commit={self.event.commit}"
        # Each try looks first: a write that timed out may have been stored all the same.
        return retrying(lambda: self._write({"body": f"{report.rstrip()}\n\n<!-- {marker} -->"}))

    def _write(self, body: dict[str, str]) -> str:
        ours = self._find()
        if not ours:
            path = f"/issues/{self.event.pull_request}/comments"
            return str(self.api.write("POST", path, body)["html_url"])
        if newer := next(filter(self._is_newer, ours), None):
            log.info("The comment is left as it is: it reports on the newer commit %s.", newer.commit[:7])
            return newer.url
        self.api.write("PATCH", f"/issues/comments/{ours[0].id}", body)
        # Two runs that ended at the same moment may each have created one.
        for duplicate in ours[1:]:
            self.api.write("DELETE", f"/issues/comments/{duplicate.id}")
        return ours[0].url

    def _find(self) -> list[_Posted]:
        found = []
        for page in self.api.pages(f"/issues/{self.event.pull_request}/comments"):
            for comment in page:
                for gate, run_id, commit in _MARKER.findall(comment.get("body") or "")[-1:]:
                    author = (comment["user"] or {}).get("login")
                    if gate == digest(self.gate) and author in (self.api.login, f"{self.api.login}[bot]"):
                        found.append(_Posted(comment["id"], comment["html_url"], int(run_id), commit))
        return found

    def _is_newer(self, posted: _Posted) -> bool:
        if posted.commit == self.event.commit:
            return False
        head = self.api.get(f"/pulls/{self.event.pull_request}")["head"]["sha"]
        return head != self.event.commit and (head == posted.commit or posted.run_id > self.event.run_id)
