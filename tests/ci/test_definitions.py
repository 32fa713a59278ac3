"""action.yml, the workflows, the lock file and the docs agree with the code and pass their linters."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hango_eval.ci.github.host import input_name
from hango_eval.ci.inputs import OPTIONS
from scripts.sync_inputs import synced
from tests.ci.runner import ACTION, ROOT
from tests.support import github_openapi
from tests.support.process import Cli

WEEKLY = ROOT / "hango_eval/starter/evals-weekly.yml"
STARTED = {
    "hango": ["--action", "docker://ghcr.io/acme/hango-eval@sha256:" + "0" * 64],
    "langgraph": [],
    "chat": [],
    "app:agent": [],
    "node agent.mjs": [],
    "http://localhost:8000/chat": [],
    "https://agent.example/chat": [],
}


def need(present, what):
    if not present:
        (pytest.fail if os.environ.get("REQUIRE_TOOLS") else pytest.skip)(f"{what} is missing")


def check(*command, cwd=ROOT):
    ended = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stdout + ended.stderr


def tool(name):
    return Path(sys.executable).with_name(name)


def test_every_option_is_an_input_of_both_actions_and_is_documented():
    for path, text in synced().items():
        assert path.read_text(encoding="utf-8") == text, "run scripts/sync_inputs.py"
    host = yaml.safe_load((ROOT / "host/action.yml").read_text(encoding="utf-8"))
    assert host["inputs"] == ACTION["inputs"] and ACTION["inputs"].keys() == set(map(input_name, OPTIONS))
    assert host["outputs"].keys() == ACTION["outputs"].keys()
    page = (ROOT / "docs/action.md").read_text(encoding="utf-8")
    assert all(f"`{name}`" in page.partition("## Outputs")[2] for name in ACTION["outputs"])


def test_the_lock_file_meets_the_projects_requirements():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    lock = (ROOT / "requirements/runtime.txt").read_text(encoding="utf-8")
    locked = dict(re.findall(r"^(\S+)==(\S+) .*\\\n +--hash", lock, re.MULTILINE))
    for needed in map(Requirement, project["project"]["dependencies"] + project["build-system"]["requires"]):
        assert locked[canonicalize_name(needed.name)] in needed.specifier, "run make lock"
    assert "deepagents" not in locked and "://" not in lock


def test_a_plain_install_has_every_library_that_the_package_imports():
    lock = (ROOT / "requirements/runtime.txt").read_text(encoding="utf-8")
    locked = set(re.findall(r"^(\S+)==", lock, re.MULTILINE))
    imported = {
        name
        for path in (ROOT / "hango_eval").rglob("*.py")
        if path.parent.name != "local"
        for name in re.findall(
            r"^ *(?:from (?=[\w.]+ import )|import )(\w+)", path.read_text(encoding="utf-8"), re.MULTILINE
        )
    }
    providers = packages_distributions()
    # Zstandard is in the standard library from Python 3.14 on, and in a backport before that.
    other_pythons = "backports" if sys.version_info >= (3, 14) else "compression"
    libraries = imported - sys.stdlib_module_names - {"hango_eval", other_pythons}

    assert "yaml" in libraries
    assert [name for name in libraries if locked.isdisjoint(map(canonicalize_name, providers[name]))] == []


@pytest.mark.process
def test_common_gitignore_lines_drop_nothing_from_a_vendored_copy(tmp_path):
    folders = "models results lib build dist data logs env var parts target cache tmp out bin reports assets"
    (tmp_path / ".gitignore").write_text("".join(f"{name}/\n" for name in folders.split()) + "*.log\n.env*\n")
    files = [
        path.relative_to(ROOT) for top in ("hango_eval", "requirements") for path in (ROOT / top).rglob("*")
    ]
    check("git", "init", cwd=tmp_path)
    ignored = subprocess.run(
        ["git", "check-ignore", "data/x", *files], cwd=tmp_path, capture_output=True, text=True
    )
    assert ignored.stdout.split() == ["data/x"]


@pytest.mark.process
def test_the_stand_in_is_held_to_githubs_description():
    need(github_openapi.description(), "GitHub's OpenAPI description, which npm fetches,")
    route = ("GET", "/repos/{owner}/{repo}/actions/runs/{run_id}")
    assert "head_repository" in github_openapi.checked(*route, {}, None, 200, {"event": "push"})
    for query, reply in (({}, {"event": 1}), ({}, {"made_up": 1}), ({"branch": "main"}, {})):
        with pytest.raises(Exception, match=r"is not of type|GitHub has no"):
            github_openapi.checked(*route, query, None, 200, reply)


@pytest.mark.parametrize(
    ("schema", "files"),
    [
        ("github-actions", ["action.yml", "host/action.yml"]),
        ("gitlab-ci", ["examples/gitlab/gitlab-ci.yml"]),
        ("compose-spec", ["examples/compose/compose.yaml"]),
    ],
)
@pytest.mark.process
def test_files_follow_their_services_schemas(schema, files):
    check(tool("check-jsonschema"), "--builtin-schema", f"vendor.{schema}", *files)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """Every workflow that we ship or write, beside the actions, so that their inputs are checked."""
    top = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / ".github", top / ".github")
    for place in (top, top / ".github/actions/hango-eval"):
        shutil.copytree(ROOT / "host", place / "host")
        for name in ("action.yml", "Dockerfile"):
            shutil.copy(ROOT / name, place)
    workflows = top / ".github/workflows"
    for example in (WEEKLY, *ROOT.glob("examples/workflows/*.yml")):
        shutil.copy(example, workflows / f"example-{example.name}")
    for number, (target, options) in enumerate(STARTED.items()):
        project = tmp_path_factory.mktemp("project")
        (project / ("uv.lock" if number % 2 else "poetry.lock")).touch()
        assert Cli(project)("init", "--target", target, *options).returncode == 0
        shutil.copy(project / ".github/workflows/evals.yml", workflows / f"started-{number}.yml")
    check("git", "init", cwd=top)
    return top


def test_zizmor(repository):
    workflows = repository.glob(".github/workflows/*")
    options = ["--offline", "--config", ROOT / ".github/zizmor.yml"]
    check(tool("zizmor"), *options, "action.yml", "host/action.yml", *workflows)


def test_actionlint(repository):
    need(shutil.which("actionlint"), "actionlint")
    check("actionlint", cwd=repository)
