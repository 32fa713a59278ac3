"""action.yml, the workflows, the lock file and the docs agree with the code and pass their linters."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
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

WORKFLOWS = [
    *ROOT.glob(".github/workflows/*.yml"),
    *ROOT.glob("examples/workflows/*.yml"),
    ROOT / "hango_eval/starter/workflow.yml",
]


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


def test_the_stand_in_is_held_to_githubs_description():
    need(github_openapi.description(), "GitHub's OpenAPI description, which npm fetches,")
    route = ("GET", "/repos/{owner}/{repo}/actions/runs/{run_id}")
    assert "head_repository" in github_openapi.checked(*route, {}, None, 200, {"event": "push"})
    for query, reply in (({}, {"event": 1}), ({}, {"made_up": 1}), ({"branch": "main"}, {})):
        with pytest.raises(Exception, match=r"is not of type|GitHub has no"):
            github_openapi.checked(*route, query, None, 200, reply)


def test_action_yml_follows_githubs_schema():
    check(
        tool("check-jsonschema"), "--builtin-schema", "vendor.github-actions", "action.yml", "host/action.yml"
    )


def test_zizmor():
    check(
        tool("zizmor"),
        "--offline",
        "--config",
        ".github/zizmor.yml",
        "action.yml",
        "host/action.yml",
        *WORKFLOWS,
    )


@pytest.mark.parametrize("workflow", WORKFLOWS, ids=lambda path: path.name)
def test_actionlint(workflow, tmp_path):
    need(shutil.which("actionlint"), "actionlint")
    # It checks inputs and outputs against an action only inside a repository that has the action.
    for folder in (".git", ".github/workflows", ".github/actions/hango-eval"):
        (tmp_path / folder).mkdir(parents=True)
    for name in ("action.yml", "Dockerfile"):
        shutil.copy(ROOT / name, tmp_path)
        shutil.copy(ROOT / name, tmp_path / ".github/actions/hango-eval")
    shutil.copy(workflow, tmp_path / ".github/workflows")
    check("actionlint", cwd=tmp_path)
