"""`hango-eval demo`, outside the checkout."""

import json
import shutil
from pathlib import Path

import hango_eval


def test_it_catches_the_regression_whatever_the_users_settings(cli, hango, tmp_path):
    (tmp_path / ".env").write_text("HANGO_EVAL_MAX_REGRESSION=100\nLANGFUSE_SECRET_KEY=sk-lf-users-own\n")
    env = {
        **hango.env,
        "HANGO_EVAL_ONLY": "plain-answer",
        "LANGFUSE_PUBLIC_KEY": "pk-lf-users-own",
        "LANGFUSE_BASE_URL": hango.url,
        "OPENAI_BASE_URL": hango.url,
        "http_proxy": hango.url,
    }
    done = cli("demo", env=env)
    assert done.returncode == 0, done.stderr
    assert hango.requests == []
    assert "Langfuse" not in done.stderr and "nominal price" in done.stderr

    assert "evals/results/demo/comment.md" in done.stdout
    comment = (tmp_path / "evals/results/demo/comment.md").read_text(encoding="utf-8")
    for report in (done.stdout, comment):
        assert "100% → 90%" in report
        assert "plan-with-todos" in report
        assert "first differs in the tool write_todos, which is missing" in report.replace("`", "")
    assert "The refactor took 0 model calls: no change reaches the model" in done.stdout
    assert "warning" not in done.stderr


def test_it_fails_when_the_suite_cannot_see_the_regression(cli, tmp_path):
    package = shutil.copytree(Path(hango_eval.__file__).parent, tmp_path / "copy" / "hango_eval")
    path = package / "local" / "suite" / "plan-with-todos.json"
    for other in set(path.parent.iterdir()) - {path}:
        other.unlink()
    task = json.loads(path.read_text())
    path.write_text(json.dumps({**task, "checks": [{"kind": "run_state"}]}))
    done = cli("demo", env={"PYTHONPATH": package.parent})
    assert done.returncode == 1
    assert "missed the regression" in done.stderr
