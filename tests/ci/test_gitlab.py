"""The GitLab example's own script, against a stand-in that serves a branch's newest artifact."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.ci.agents import AGENT
from tests.ci.laptop import IDENTITY
from tests.support import builders
from tests.support.docs import ROOT
from tests.support.http_server import Response, StandIn
from tests.support.scripted_model import ScriptedModel

JOB = yaml.safe_load((ROOT / "examples/gitlab/gitlab-ci.yml").read_text(encoding="utf-8"))["evals"]
TOKEN = "glcbt-the-jobs-token"

pytestmark = pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")


class GitLab(StandIn):
    def __init__(self):
        super().__init__()
        self.files, self.status = {}, 302

    def handle(self, request):
        if request.parts[0] == "storage":
            return (
                Response(403)
                if "JOB-TOKEN" in request.headers
                else Response(200, self.files[request.query["key"]])
            )
        path = request.path.removeprefix("/api/v4/projects/7/jobs/artifacts/main/raw/")
        if request.headers.get("JOB-TOKEN") != TOKEN:
            return Response(401)
        if path not in self.files or request.query != {"job": "evals"}:
            return Response(404, {"message": "404 Not found"})
        return Response(self.status, headers={"Location": f"{self.url}/storage?key={path}"})


@pytest.fixture
def gitlab():
    with GitLab() as server:
        yield server


@pytest.fixture
def model():
    with ScriptedModel(lambda asked: "hello" if asked.system.startswith("Greet") else "no") as server:
        yield server


@pytest.fixture
def pipeline(tmp_path_factory, gitlab, model):
    caches = {}

    def run(source, prompt="Greet.", checkout=None, **more):
        if not checkout:
            checkout = tmp_path_factory.mktemp("checkout")
            (checkout / "agent.py").write_text(f"PROMPT = {prompt!r}{AGENT}")
        cache = caches.setdefault(source == "merge_request_event", {})
        for path, content in cache.items():
            (checkout / path).parent.mkdir(parents=True, exist_ok=True)
            (checkout / path).write_bytes(content)
        for task_id in "abc":
            builders.write_task(checkout, task_id, target="agent:answer", input=f"Say hello, {task_id}.")
        variables = (
            model.env
            | more
            | {
                "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
                "CI_API_V4_URL": f"{gitlab.url}/api/v4",
                "CI_PROJECT_ID": "7",
                "CI_DEFAULT_BRANCH": "main",
                "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main",
                "CI_JOB_NAME": "evals",
                "CI_JOB_TOKEN": TOKEN,
                "CI_PIPELINE_SOURCE": source,
                **({} if source == "merge_request_event" else {"CI_COMMIT_BRANCH": "main"}),
            }
        )
        model.asked.clear()
        command = ["bash", "-eo", "pipefail", "-c", "\n".join(JOB["script"])]
        code = subprocess.run(command, cwd=checkout, env=variables, check=False).returncode
        cached = [path for path in JOB["cache"]["paths"] if (checkout / path).exists()]
        cache.update({path: (checkout / path).read_bytes() for path in cached})
        if code == 0 and "CI_COMMIT_BRANCH" in variables:
            paths = [*JOB["artifacts"]["paths"], JOB["artifacts"]["reports"]["junit"]]
            gitlab.files = {path: (checkout / path).read_bytes() for path in paths}
        return code, len(model.asked) > 0

    return run


@pytest.mark.process
def test_main_is_recorded_and_merge_requests_are_gated(pipeline, gitlab, capfd):
    paid, free = True, False
    assert pipeline("merge_request_event") == (2, free) and "baseline/evals.json" in capfd.readouterr().err
    assert pipeline("push") == (0, paid)
    assert pipeline("merge_request_event") == (0, free)
    assert pipeline("merge_request_event", "Refuse.") == (1, paid)
    assert pipeline("merge_request_event", "Greet!") == (0, paid)
    assert pipeline("merge_request_event", "Greet!") == (0, free)
    assert pipeline("schedule") == (0, paid)
    gitlab.files = {}
    assert pipeline("push") == (3, free) and "no baseline to serve" in capfd.readouterr().out
    assert pipeline("web", EVALS_NEW_HISTORY="true") == (0, paid)
    gitlab.status = 403
    assert pipeline("push") == (3, free)


@pytest.mark.process
def test_a_merge_request_is_tested_with_the_commits_of_a_later_baseline(pipeline, tmp_path, capfd):
    def git(*arguments):
        subprocess.run(["git", *IDENTITY, *arguments], cwd=tmp_path, check=True)

    def commit(prompt):
        (tmp_path / "agent.py").write_text(f"PROMPT = {prompt!r}{AGENT}")
        git("add", "agent.py")
        git("commit", "--quiet", "--message", prompt)

    def run(source, branch):
        git("clone", "--quiet", "--no-local", "--single-branch", "--branch", branch, ".", f"{branch}-job")
        return pipeline(source, checkout=tmp_path / f"{branch}-job", HANGO_EVAL_MAX_ATTEMPTS="6")

    git("init", "--quiet", "--initial-branch", "main")
    commit("Refuse.")
    git("branch", "harmless")
    git("switch", "--quiet", "--create", "conflicting")
    commit("Decline.")
    git("switch", "--quiet", "main")
    commit("Greet.")
    assert run("push", "main") == (0, True)

    assert run("merge_request_event", "harmless") == (0, False)
    assert run("merge_request_event", "conflicting") == (3, False)
    assert "Bring it up to date with main" in capfd.readouterr().out
