"""A GitHub stand-in for one repository. Exchanges that succeed are checked against GitHub's OpenAPI."""

import hashlib
import io
import itertools
import json
import re
import zipfile
from urllib.parse import urlencode

from tests.support import github_openapi
from tests.support.http_server import Response, StandIn

TOKEN = "ghs_0123456789abcdefSTANDIN"
REPOSITORY, REPOSITORY_ID, FORK_ID = "acme/agent", 42, 77
WORKFLOW = ".github/workflows/evals.yml"


def sha(name):
    return hashlib.sha1(name.encode()).hexdigest()


def zipped(files, method=zipfile.ZIP_DEFLATED):
    """`files` maps a name to bytes or a JSON value."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content if isinstance(content, bytes) else json.dumps(content))
    return data.getvalue()


def changed(filename, status="modified", patch="@@ -1 +1 @@\n-a\n+b"):
    return {"filename": filename, "status": status, "patch": patch}


def refusal(status, message="Resource not accessible by integration", **headers):
    return Response(status, {"message": message}, {k.replace("_", "-"): v for k, v in headers.items()})


class Storage(StandIn):
    """The other host, to which downloads are redirected."""

    def __init__(self):
        super().__init__()
        self.blobs = {}

    def handle(self, request):
        blob = self.blobs.get(int(request.parts[0]))
        return Response(404) if blob is None else Response(200, blob() if callable(blob) else blob)


class FakeGitHub(StandIn):
    def __init__(self, storage, prefix=""):
        super().__init__()
        # Fetched now, since a client would give up on a request that waited for it, and send another.
        github_openapi.description()
        self.storage, self.prefix = storage, prefix
        self.api_url, self.graphql_path = self.url + prefix, f"{prefix.removesuffix('/v3')}/graphql"
        self.login = "github-actions[bot]"
        self.intercept = lambda request, serve: serve(request)
        """Replace it to change or fail replies; `serve(request)` gives the normal one."""
        self.runs, self.artifacts, self.comments = {}, [], []
        self.changed_files, self.head = [changed("agent.py")], None
        self.head_branch = "change"
        self.head_repository = REPOSITORY_ID
        """With `head`, these describe pull request 12."""
        self.parents = {}
        self.history = ["old", "main-0", "main-1", "main-2", "main-3"]
        """The commits of main, oldest first. Any other commit is a child of main-1."""
        self.faults = []
        """Where the action or this stand-in departed from GitHub's description."""
        self._ticks = itertools.count(1)

    def _now(self):
        tick = next(self._ticks)
        return f"2026-01-01T00:{tick // 60:02d}:{tick % 60:02d}Z"

    def start_run(self, event, workflow=WORKFLOW):
        run_id = 1000 + len(self.runs)
        self.runs[run_id] = {"id": run_id, "event": event, "path": workflow, "created_at": self._now()}
        return run_id

    def upload(self, data, *, branch="main", commit="old", event="push", run_id=None, fork=False, **fields):
        """Add an artifact from a new run, or from `run_id`. `data` is its bytes, or results to zip."""
        data = data if isinstance(data, bytes) else zipped({"results.json": data})
        artifact = {
            "id": 5000 + len(self.artifacts),
            "name": "hango-eval-results",
            "size_in_bytes": len(data),
            "digest": f"sha256:{hashlib.sha256(data).hexdigest()}",
            "expired": False,
            "workflow_run": {
                "id": run_id or self.start_run(event),
                "repository_id": REPOSITORY_ID,
                "head_repository_id": FORK_ID if fork else REPOSITORY_ID,
                "head_branch": branch,
                "head_sha": sha(commit),
            },
            "created_at": self._now(),
        } | fields
        self.artifacts.insert(0, artifact)
        self.storage.blobs[artifact["id"]] = data
        return artifact

    def add_comment(self, body, login):
        number = next(self._ticks)
        url = f"https://github.example/{REPOSITORY}/pull/12#issuecomment-{number}"
        self.comments.append(
            {"id": number, "body": body, "user": login and {"login": login}, "html_url": url}
        )
        return self.comments[-1]

    def handle(self, request):
        try:
            return self.intercept(request, self.serve)
        except Exception as error:
            self.faults.append(f"{request.method} {request.target}: {error!r:.2000}")
            return refusal(400, "the stand-in failed")

    def serve(self, request):
        if request.headers.get("Authorization") not in (f"token {TOKEN}", f"Bearer {TOKEN}"):
            return refusal(401, "Bad credentials")
        if request.path == self.graphql_path:
            assert re.fullmatch(r"\{\s*viewer\s*\{\s*login\s*\}\s*\}", request.json["query"])
            return Response(200, {"data": {"viewer": {"login": self.login}}})
        root = f"{self.prefix}/repos/{REPOSITORY}"
        if not f"{request.path}/".startswith(f"{root}/"):
            return refusal(404, "Not Found")
        template, response = self._route(request, *request.path.removeprefix(root).split("/")[1:])
        body = github_openapi.checked(
            request.method,
            f"/repos/{{owner}}/{{repo}}/{template}".rstrip("/"),
            request.query,
            request.json if request.body else None,
            response.status,
            None if response.body == b"" else response.body,
        )
        return Response(response.status, b"" if body is None else body, response.headers)

    def _route(self, request, *path):  # noqa: C901
        files = self.changed_files
        match request.method, *path:
            case ("GET",):
                return "", Response(200, {"id": REPOSITORY_ID, "default_branch": "main"})
            case "GET", "actions", "artifacts":
                named = [artifact for artifact in self.artifacts if artifact["name"] == request.query["name"]]
                page = self._page(request, named)
                page.body = {"total_count": len(named), "artifacts": page.body}
                return "actions/artifacts", page
            case "GET", "actions", "artifacts", number, "zip":
                moved = Response(302, headers={"Location": f"{self.storage.url}/{number}?signature=1"})
                return "actions/artifacts/{artifact_id}/{archive_format}", moved
            case "GET", "actions", "runs", number:
                return "actions/runs/{run_id}", Response(200, self.runs[int(number)])
            case "GET", "pulls", _:
                head = {"sha": self.head, "ref": self.head_branch, "repo": {"id": self.head_repository}}
                return "pulls/{pull_number}", Response(200, {"head": head})
            case "GET", "pulls", _, "files":
                return "pulls/{pull_number}/files", self._page(request, files)
            case "GET", "git", "commits", commit:
                parents = [{"sha": parent} for parent in self.parents.get(commit, ())]
                return "git/commits/{commit_sha}", Response(200, {"sha": commit, "parents": parents})
            case "GET", "commits":
                return "commits", self._page(request, self._ancestors(request.query["sha"]))
            case "GET", "compare", _:
                return "compare/{basehead}", Response(200, {"files": files})
            case "GET", "issues", _, "comments":
                return "issues/{issue_number}/comments", self._page(request, self.comments)
            case "POST", "issues", _, "comments":
                comment = self.add_comment(self._body(request), self.login)
                return "issues/{issue_number}/comments", Response(201, comment)
            case "PATCH", "issues", "comments", number:
                self._comment(number)["body"] = self._body(request)
                return "issues/comments/{comment_id}", Response(200, self._comment(number))
            case "DELETE", "issues", "comments", number:
                self.comments.remove(self._comment(number))
                return "issues/comments/{comment_id}", Response(204)
        raise AssertionError("no such route")

    def _ancestors(self, commit):
        main = [sha(name) for name in self.history]
        line = main[: main.index(commit)] if commit in main else main[: self.history.index("main-1") + 1]
        return [{"sha": each} for each in (commit, *reversed(line))]

    def _comment(self, number):
        return next(comment for comment in self.comments if comment["id"] == int(number))

    def _body(self, request):
        assert len(request.json["body"]) <= 65_536
        return request.json["body"]

    def _page(self, request, items):
        size, number = min(100, int(request.query.get("per_page", 30))), int(request.query.get("page", 1))
        following = f"{self.url}{request.path}?{urlencode(request.query | {'page': number + 1})}"
        headers = {"Link": f'<{following}>; rel="next"'} if number * size < len(items) else {}
        return Response(200, items[(number - 1) * size : number * size], headers)
