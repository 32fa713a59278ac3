"""What is checked before anything runs, and the warnings about the choice of judge."""

import pytest

from tests.support.builders import read_results, write_results, write_task
from tests.support.docs import write_files

POLITE = {"kind": "judge", "value": "It greets politely."}


@pytest.mark.parametrize(
    ("name", "value"), [("MODEL", ""), ("BASE_URL", ""), ("API_KEY", ""), ("API", "antropic")]
)
def test_a_missing_or_bad_setting_costs_nothing(tmp_path, run, hango, model, name, value):
    write_task(tmp_path, "greet", POLITE)
    done = run(env=model.judge_env | {f"HANGO_EVAL_JUDGE_{name}": value})
    assert (done.returncode, hango.requests, model.requests) == (2, [], [])
    assert f"HANGO_EVAL_JUDGE_{name}" in done.stderr


def test_no_judge_is_needed_when_no_selected_task_has_one(tmp_path, run):
    write_task(tmp_path, "judged", POLITE)
    write_task(tmp_path, "plain")
    assert run("--only", "plain", env={"HANGO_EVAL_JUDGE_MODEL": "judge-model"}).returncode == 0
    assert read_results(tmp_path)["judge_model"] is None


def test_a_private_task_cannot_be_judged(tmp_path, run, cli, hango, model):
    write_task(tmp_path, "salaries", POLITE, private=True)
    assert cli("list").returncode == 2
    done = run(env=model.judge_env)
    assert (done.returncode, hango.requests, model.requests) == (2, [], [])
    assert "salaries.json: a private task cannot have a judge check" in done.stderr


def test_the_agents_own_model_and_a_change_of_judge_are_warned_of(tmp_path, run, cli, model):
    write_task(tmp_path, "greet", POLITE, agent={"model": "gateway/Judge-Model"})
    write_task(tmp_path, "plain", agent={"model": "judge-model"})
    base = write_results(tmp_path / "base.json", {"greet": "P"}, judge_model="old-judge")
    done = run("--baseline", base, env=model.judge_env)
    compared = cli("compare", base, "evals/results/local.json", "--format", "markdown")

    assert done.returncode == compared.returncode == 0
    for text in (done.stderr, done.stdout, compared.stdout):
        assert "own model in 1 task" in " ".join(text.split())
        assert "differs from the baseline" in " ".join(text.split())


def test_the_examples_in_the_docs_pass_with_no_agent_server_and_no_warning(tmp_path, cli, model):
    write_files("docs/judge.md", tmp_path)
    env = model.judge_env | model.chat_env
    assert cli("run", "--label", "base", "--fail-under", 1, env=env).returncode == 0
    done = cli("run", "--baseline", "evals/results/base.json", env=env)
    assert (done.returncode, "warning" in done.stderr) == (0, False)
    assert read_results(tmp_path)["tasks"][0]["attempts"][0]["judge_tokens"] == 37
