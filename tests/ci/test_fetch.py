"""`hango-eval fetch`, from a git clone against the GitHub stand-in."""

import json

import pytest

from hango_eval.ci.github.checkout import parse_remote
from tests.ci.laptop import Laptop
from tests.support import builders
from tests.support.fake_github import FORK_ID, REPOSITORY, TOKEN, WORKFLOW, sha, zipped

with_git = pytest.mark.process


@pytest.fixture
def laptop(tmp_path, github):
    return Laptop(tmp_path / "clone", github)


def upload(github, label, commit, *, recording=None, outcomes="P", **fields):
    files = {"run.json": builders.results({"first": outcomes}, label)}
    artifact = github.upload(zipped(files | ({"run.replay": recording} if recording else {})), **fields)
    artifact["workflow_run"]["head_sha"] = commit


def label_in(path):
    return json.loads(path.read_bytes())["label"]


@with_git
def test_it_takes_the_run_at_the_merge_base_or_before_it(laptop, github):
    commits = [laptop.commit() for _ in range(4)]
    laptop.git("checkout", "--quiet", "-b", "change", commits[2])
    laptop.commit()
    upload(github, "too-new", commits[3])
    refused = laptop("hango-eval fetch")
    assert refused.returncode == 3
    assert "bring this checkout up to date with main" in refused.stderr

    upload(github, "nearest", commits[1], recording=b"calls")
    upload(github, "older", commits[0])
    upload(github, "a-forks", commits[2], fork=True)
    upload(github, "a-strangers", commits[2], event="pull_request_target")
    upload(github, "an-outage", commits[2], outcomes="E")
    done = laptop("hango-eval fetch")

    assert label_in(laptop.results("main.json")) == "nearest"
    assert laptop.results("main.replay").read_bytes() == b"calls"
    assert f"The run of main at {commits[2][:7]} was skipped" in done.stderr


@with_git
def test_it_takes_the_newest_if_git_cannot_say_and_keeps_what_it_replaces(laptop, github, hango):
    builders.write_task(laptop.folder, "first")
    laptop("hango-eval run --label main", **hango.env)
    mine = laptop.results("main.json").read_bytes()
    laptop.results("main.replay").write_bytes(b"my calls")
    upload(github, "older", sha("main-1"))
    upload(github, "newest", sha("main-2"), outcomes="PFP")

    laptop("hango-eval fetch && hango-eval fetch")

    assert label_in(laptop.results("main.json")) == "newest"
    assert not laptop.results("main.replay").exists()
    kept = {path.name: path.read_bytes() for path in laptop.results("previous").glob("main*")}
    assert kept == {"main.json": mine, "main.replay": b"my calls"}
    # The local logs of `main` are those of the run that was replaced.
    for run in ("main", "evals/results/main.json"):
        assert laptop(f"hango-eval show {run}").stdout.splitlines()[1].split() == ["first", "2/3", "#2"]


@with_git
def test_a_shallow_clone_asks_github_for_ancestors_and_any_file_in_the_way_is_kept(laptop, github):
    (laptop.folder / ".git/shallow").write_text(f"{laptop.commit()}\n")
    builders.write_json(laptop.results("main.json"), "my notes")
    upload(github, "ancestor", sha("main-1"))
    upload(github, "too-new", sha("main-2"))

    laptop("hango-eval fetch")

    assert label_in(laptop.results("main.json")) == "ancestor"
    assert [path.read_text() for path in laptop.results("previous").glob("main*")] == ['"my notes"']


@with_git
@pytest.mark.parametrize("fork", [False, True])
def test_a_pull_requests_last_run_comes_without_a_forks_recording(laptop, github, fork):
    github.head = sha("change-2")
    if fork:
        github.head_repository = FORK_ID
    run = {"name": "hango-eval-results-candidate", "event": "pull_request", "recording": b"calls"}
    upload(github, "earlier", sha("change-1"), branch="change", fork=fork, **run)
    upload(github, "last", sha("change-2"), branch="change", fork=fork, outcomes="F", **run)
    upload(github, "another-branch", sha("other"), branch="other", fork=fork, **run)
    upload(github, "another-repository", sha("change-2"), branch="change", fork=not fork, **run)

    assert laptop("hango-eval fetch --pr 12").stdout == "evals/results/pr-12.json\n"

    assert label_in(laptop.results("pr-12.json")) == "last"
    assert laptop.results("pr-12.replay").exists() != fork


@with_git
def test_it_says_what_is_missing_and_how_to_supply_it(laptop, github):
    def refusal(**variables):
        done = laptop("hango-eval fetch", **variables)
        return f"{done.returncode} {done.stderr.splitlines()[-1]}"

    assert refusal().startswith("3 error: there is no baseline: main has no usable artifact")
    assert "Set GITHUB_TOKEN or GH_TOKEN" in refusal(GITHUB_TOKEN="")
    assert refusal(GITHUB_TOKEN="ghp_another0123456789").startswith("2 error: GitHub refused the token")
    assert "did not let the token read acme/other" in refusal(GITHUB_REPOSITORY="acme/other")
    laptop.git("remote", "remove", "origin")
    assert "Run this in a clone, or set GITHUB_REPOSITORY" in refusal()
    assert not laptop.results("").exists()


@with_git
def test_a_token_goes_only_to_the_host_that_it_is_for(laptop, github):
    host = github.url.removeprefix("http://")
    upload(github, "main", sha("main-1"))
    laptop.git("remote", "set-url", "origin", f"{github.url}/{REPOSITORY}.git")
    assert "not github.com" in laptop("hango-eval fetch", GITHUB_API_URL="").stderr
    (laptop.folder / ".env").write_text(f"GITHUB_API_URL={github.api_url}\n")
    assert "GITHUB_API_URL comes from .env" in laptop("hango-eval fetch", GITHUB_API_URL="").stderr
    assert not github.requests

    laptop.install("gh", f'[ "$*" = "auth token --hostname {host}" ] && echo {TOKEN}')
    assert laptop("hango-eval fetch", GITHUB_TOKEN="").returncode == 0


@pytest.mark.parametrize(
    "address",
    [
        "https://github.com/acme/my.agent",
        "https://someone:p@ss@GitHub.com/acme/my.agent.git/",
        "git@github.com:acme/my.agent.git",
        "github.com:/acme/my.agent",
        "ssh://git@github.com:22/acme/my.agent.git",
    ],
)
def test_a_remote_is_read_however_it_is_written(address):
    assert parse_remote(address) == ("github.com", "acme/my.agent")


@pytest.mark.parametrize("address", ["", "/srv/git/agent.git", "../acme/agent", "https://github.com/acme/.."])
def test_a_folder_is_no_remote(address):
    assert parse_remote(address) is None


@with_git
def test_it_refuses_a_name_that_several_gates_share(laptop, github):
    gate = {"steps": [{"run": "hango-eval ci"}]}
    other = ".github/workflows/other.yml"
    github.head = sha("change-1")
    for workflow in (other, WORKFLOW):
        builders.write_json(laptop.folder / workflow, {"jobs": {"evals": gate}})
        upload(github, "main", sha("main-1"), run_id=github.start_run("push", workflow))
        candidate = {"name": "hango-eval-results-candidate", "branch": "change"}
        upload(github, "change", github.head, run_id=github.start_run("pull_request", workflow), **candidate)
    for command in ("hango-eval fetch", "hango-eval fetch --pr 12"):
        refused = laptop(command)
        assert refused.returncode == 2 and other in refused.stderr and WORKFLOW in refused.stderr

    (laptop.folder / other).unlink()
    for jobs in ({"one": gate, "two": gate}, {"one": gate | {"strategy": {"matrix": {"model": [1, 2]}}}}):
        builders.write_json(laptop.folder / WORKFLOW, {"jobs": jobs})
        assert "the job one in" in laptop("hango-eval fetch").stderr
    assert not laptop.results("main.json").exists()

    builders.write_json(laptop.folder / WORKFLOW, {"jobs": {"evals": gate}})
    assert laptop("hango-eval fetch").returncode == 0
