"""The manual's examples work, its links resolve, and it names every option and check."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

import click
import pytest
import yaml

from hango_eval._util.options import declared
from hango_eval.checks import AnyCheck
from hango_eval.ci.github.host import input_name
from hango_eval.ci.inputs import OPTIONS
from hango_eval.cli import COMMANDS, group
from hango_eval.settings import Settings
from tests.support.builders import attempts_by_task, read_results, write_task
from tests.support.docs import ROOT, blocks_in, files_in, write_files
from tests.support.local_server import local_server
from tests.support.process import clean_environment

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def server():
    with local_server() as running:
        yield running


@pytest.fixture
def shell(server, tmp_path):
    def run(script):
        path = f"{Path(sys.executable).parent}:{clean_environment()['PATH']}"
        script = script.replace("http://127.0.0.1:8787", server.url).replace("any-key-will-do", server.key)
        env = clean_environment(server.env | {"PATH": path})
        done = subprocess.run(["bash", "-exc", script], cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def shell_blocks(page):
    return "".join(text for language, _, text in blocks_in(page) if language == "sh")


def test_the_readmes_first_run(shell, tmp_path):
    write_files("README.md", tmp_path)

    assert "PASS" in shell(files_in("README.md")["first-run.sh"])
    assert {name: a[0]["status"] for name, a in attempts_by_task(tmp_path, "change").items()} == {
        "hello": "passed",
        "save-note": "passed",
    }


def test_the_readmes_first_task_is_the_one_that_is_tested_on_a_real_framework():
    assert files_in("docs/targets.md")["evals/tasks/order-status.yaml"] in text_of("README.md")


@pytest.mark.parametrize(
    ("title", "options"),
    [
        ("container action", ["--target", "hango", "--action", "./"]),
        ("host action", ["--target", "app.agent:agent"]),
    ],
)
def test_the_readmes_steps_are_part_of_what_init_writes(cli, tmp_path, title, options):
    (tmp_path / "requirements.txt").touch()
    cli("init", *options)
    written = yaml.safe_load((tmp_path / ".github/workflows/evals.yml").read_text())["jobs"]["evals"]["steps"]

    for step in yaml.safe_load(files_in("README.md")[title]):
        assert any(is_part_of(step, other) for other in written), step


def is_part_of(part, whole):
    if isinstance(part, dict):
        return all(key in whole and is_part_of(value, whole[key]) for key, value in part.items())
    return part == whole


def test_the_tour_of_the_command_line(shell):
    assert "what-is-17-times-23" in shell(files_in("docs/cli.md")["tour.sh"])


@pytest.mark.parametrize(
    ("page", "count"), [("docs/tasks.md", 2), ("docs/cases.md", 2), ("docs/python.md", 3)]
)
def test_the_example_tasks_pass(shell, tmp_path, page, count):
    write_files(page, tmp_path)

    shell("hango-eval run --fail-under 1")

    assert len(attempts_by_task(tmp_path)) == count


def test_the_api_example_passes_under_pytest(shell, tmp_path):
    write_files("docs/python.md", tmp_path)
    shell("hango-eval run --record --label main --max-attempts 2")

    assert "1 passed" in shell("pytest -p no:cacheprovider test_agent.py")


def test_the_dice_exercise_is_noisy(shell, tmp_path):
    write_files("docs/local-server.md", tmp_path)

    # The dice decide the verdicts, so only bad usage is a fault.
    script = files_in("docs/local-server.md")["noise.sh"].replace("--repeat 20", "--repeat 200")
    shell(script.replace("\n", " || [ $? != 2 ]\n"))

    statuses = {attempt["status"] for attempt in attempts_by_task(tmp_path, "dice")["dice"]}
    assert statuses == {"passed", "failed"}


def test_the_verdicts_commands(shell, tmp_path):
    write_task(tmp_path, input="Reply with the word hello.")

    for page in "verdict", "baseline":
        assert "PASS" in shell(blocks_in(f"docs/{page}.md")[0][2])


def test_the_sharding_commands(shell, tmp_path):
    for name in "abc":
        write_task(tmp_path, name, input="Reply with the word hello.")

    shell("hango-eval run --label base --results-dir .\n" + shell_blocks("docs/sharding.md"))

    assert len(read_results(tmp_path, "whole")["tasks"]) == 3


def test_the_reports_commands(shell, tmp_path):
    write_task(tmp_path, "plan-with-todos", input="Reply with the word hello.")
    runs = "for n in main pr; do hango-eval run --label $n --repeat 2; cp evals/results/$n.json .; done\n"

    assert "attempt 2" in shell(runs + shell_blocks("docs/reports.md"))
    assert "plan-with-todos" in (tmp_path / "report.html").read_text()


def test_the_example_results_file_opens(shell, tmp_path):
    write_files("docs/results.md", tmp_path)

    assert "PASS" in shell("hango-eval compare base.json base.json")


def test_every_command_option_and_check_is_documented():
    reference = text_of("docs/cli.md")
    for name in COMMANDS:
        page = text_of("docs/local-server.md") if name == "serve" else reference
        options = [p for p in group.get_command(None, name).params if isinstance(p, click.Option)]
        assert f"`{name}" in reference
        assert [option.opts[0] for option in options if f"`{option.opts[0]}`" not in page] == []
    for name, option in declared(Settings).items():
        if option.default and name != "max_regression":
            assert f"| `--{name.replace('_', '-')}` | `{option.default}` |" in reference
    for check in get_args(get_args(AnyCheck)[0]):
        [kind] = get_args(check.model_fields["kind"].annotation)
        assert f"| `{kind}` |" in text_of("docs/tasks.md")


def test_every_input_has_a_row_of_its_own_or_as_an_option_of_run():
    inputs = text_of("docs/action.md").partition("## Inputs")[2]
    options = text_of("docs/cli.md").partition("## Options")[2]
    flags = {flag for parameter in group.get_command(None, "run").params for flag in parameter.opts}
    for name in map(input_name, OPTIONS):
        assert f"| `{name}` |" in inputs or (f"--{name}" in flags and f"`--{name}`" in options), name


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.process
def test_make_names_an_old_python_and_leaves_nothing_behind(tmp_path):
    (tmp_path / "requirements").mkdir()
    for name in ("Makefile", "pyproject.toml", "requirements/dev.txt"):
        shutil.copy(ROOT / name, tmp_path / name)
    (tmp_path / "old.py").write_text("import sys\nsys.version_info = (3, 10, 13)\nexec(sys.argv[2])\n")

    command = ["make", "demo", f"PYTHON={sys.executable} old.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode != 0 and not (tmp_path / ".venv").exists()
    assert "needs Python 3.11 or later" in done.stderr and "make demo PYTHON=" in done.stderr
