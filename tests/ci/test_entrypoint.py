import os
import subprocess

import pytest

from tests.ci.runner import ENTRYPOINT, OWNER, give_away, owners, push
from tests.support.process import clean_environment

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")


def entrypoint(folder, *arguments, env=None):
    options = {"cwd": folder, "env": clean_environment(env), "capture_output": True, "text": True}
    return subprocess.run([*ENTRYPOINT, *arguments], check=False, **options)


@pytest.mark.process
def test_arguments_run_the_command_line(tmp_path):
    assert entrypoint(tmp_path, "run", "--help").stdout.startswith("Usage: hango-eval run")
    assert entrypoint(tmp_path, "run", "--no-such-option").returncode == 2


@pytest.mark.process
def test_no_arguments_outside_a_workflow(tmp_path):
    ended = entrypoint(tmp_path)
    assert ended.returncode == 2 and "--help" in ended.stderr


def test_a_broken_runner_environment_is_no_verdict(action):
    assert action(env={"GITHUB_RUN_ID": ""}).code == 3


def test_variables_of_the_step_fill_empty_inputs(action, hango):
    variables = {"HANGO_EVAL_REPEAT": "21", "HANGO_EVAL_LABEL": "from/env", "HANGO_EVAL_ONLY": "first"}
    step = action(push(), only="second", namespace="mine", env=variables)
    assert action.results(step)["label"] == "from/env"
    assert hango.names == ["eval-second-mine"] and len(hango.runs) == 21


def test_the_workspace_does_not_shadow_our_modules(action, baseline):
    for name in ("github", "hango_eval", "httpx", "jinja2", "jwt", "requests", "zipfile"):
        (action.workspace / f"{name}.py").write_text("raise SystemExit(9)")
    assert action().ending == (0, "pass")


@as_root
def test_what_the_action_writes_belongs_to_the_workspaces_owner(action):
    give_away(action.workspace)
    assert action(push(), results_dir="new/folder").code == 0
    assert len(list((action.workspace / "new/folder").glob("*/*"))) > 1
    assert owners(action.workspace) == {OWNER}


@as_root
def test_what_the_command_line_writes_does_too_and_nothing_else_changes_hands(action, hango):
    give_away(action.workspace / "evals")
    os.chown(action.workspace / "evals/tasks/first.json", 0, 0)
    assert entrypoint(action.workspace, "run", env=hango.env).returncode == 0
    assert owners(action.workspace / "evals/results") == {OWNER}
    assert (action.workspace / "evals/tasks/first.json").stat().st_uid == 0
