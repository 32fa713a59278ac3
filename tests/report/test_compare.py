"""`hango-eval compare`: its formats and exit codes."""

import json
import re
from xml.etree import ElementTree

import pytest

from hango_eval.settings import REPORT_FORMATS
from tests.report import scenes
from tests.report.scenes import errored, failed, passed, results, task


@pytest.fixture
def compare(cli, tmp_path):
    return lambda scene, *options, **env: cli("compare", *scenes.write(tmp_path, *scene), *options, env=env)


def bare(label, status):
    """Only the keys that the format fixes."""
    score = float(status == "passed")
    attempt = dict.fromkeys(
        ("reason", "run_id", "trace_id", "turns", "tokens", "cost_micro_cents", "duration_ms")
    )
    attempt |= {
        "status": status,
        "score": score,
        "checks": [{"kind": "tool_called", "score": score, "reason": "why"}],
    }
    tasks = [{"id": "write-file", "model": None, "attempts": [attempt]}]
    return {"format_version": 1, "label": label, "git_commit": None, "tasks": tasks}


@pytest.mark.parametrize(
    ("scene", "options", "verdict", "code"),
    [
        (scenes.clean, [], "pass", 0),
        (scenes.one_regression, [], "fail", 1),
        (scenes.one_regression, ["--max-regression", "10"], "pass", 0),
        (scenes.one_regression, ["--max-regression", "10", "--fail-on-task-regression"], "fail", 1),
        (scenes.outage, [], "inconclusive", 3),
    ],
)
def test_the_exit_code_follows_the_verdict(compare, scene, options, verdict, code):
    done = compare(scene(), "--format", "json", *options)
    assert (json.loads(done.stdout)["verdict"], done.returncode, done.stderr) == (verdict, code, "")


@pytest.mark.parametrize("format", REPORT_FORMATS)
def test_files_with_only_the_fixed_keys_render(compare, format):
    done = compare((bare("base", "passed"), bare("next", "failed")), "--format", format)
    assert done.returncode == 1
    assert all(part in done.stdout for part in ("write-file", "tool_called", "why"))
    assert not re.search(r"\bNone\b|\bnan\b|Tools here|Answer", done.stdout)


@pytest.mark.parametrize("format", REPORT_FORMATS)
def test_empty_runs_render(format):
    for base, candidate in [
        (results(), results()),
        (None, results()),
        (results(task("t")), results(task("t"))),
    ]:
        assert "inconclusive" in scenes.rendered(format, base, candidate).lower()


def test_bad_input_is_named(cli, compare):
    missing = cli("compare", "a.json", "b.json")
    assert (missing.returncode, missing.stdout) == (2, "")
    assert "a.json" in missing.stderr
    bad_flag = compare(scenes.clean(), "--max-regression", "lots")
    assert bad_flag.returncode == 2
    assert "--max-regression" in bad_flag.stderr


def test_piped_text_loads_nothing_heavy(compare):
    imports = compare(scenes.one_regression(), PYTHONPROFILEIMPORTTIME="1").stderr
    assert "hango_eval.report.terminal" in imports
    assert not re.search(
        r"\| +(rich.console|jinja2|httpx|aiohttp|github|asyncio|jsonschema)$", imports, re.MULTILINE
    )


def test_json_has_the_figures_and_the_causes(compare):
    document = json.loads(
        compare(
            scenes.one_regression(), "--format", "json", "--trace-url", "https://t.example/{run_id}"
        ).stdout
    )
    worst = document["tasks"][0]
    assert (document["baseline_pass_rate"], document["pass_rate"]) == (1, 0.9)
    assert document["base"]["source"] == "the file base.json"
    assert (worst["id"], worst["trend"], worst["delta"]["pass_rate"]) == ("plan-with-todos", "worse", -1)
    reasons = [{"reason": "write_todos was never called", "attempts": 3}]
    assert worst["failures"] == [{"check": "tool_called", "attempts": 3, "reasons": reasons}]
    assert worst["tools"]["first_difference"] == 0
    assert worst["trace_url"] == "https://t.example/run-1"


def test_json_is_strict_when_costs_are_zero_or_unknown(compare):
    sides = [(0, 0, None), (0, 1, 1)]
    scene = [
        results(*(task(f"t{n}", passed(cost_micro_cents=cost)) for n, cost in enumerate(side)))
        for side in sides
    ]
    document = json.loads(compare(scene, "--format", "json").stdout, parse_constant=pytest.fail)
    assert [entry["delta"]["cost_micro_cents"] for entry in document["tasks"]] == [0, 1, None]


def junit_outcomes(done):
    suite = ElementTree.fromstring(done.stdout).find("testsuite")
    outcomes = {case.get("name"): case[0].tag for case in suite.iter("testcase")}
    assert int(suite.get("tests")) == len(outcomes)
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        assert int(suite.get(attribute)) == list(outcomes.values()).count(tag)
    return {name: "passed" if tag == "system-out" else tag for name, tag in outcomes.items()}


def test_junit_has_a_case_per_task(compare):
    base = results(
        *(task(task_id, *[passed()] * 20) for task_id in ("broke", "down", "fine", "gone")),
        task("old", failed()),
    )
    candidate = results(
        task("broke", *[failed()] * 4), task("down", errored()), task("fine", passed()), task("old", failed())
    )
    assert junit_outcomes(compare((base, candidate), "--format", "junit")) == {
        "broke": "failure",
        "down": "error",
        "fine": "passed",
        "gone": "skipped",
        "old": "skipped",
    }


def test_junit_is_not_green_when_no_task_is_at_fault(compare):
    base = results(task("t", passed()))
    dearer = results(task("t", passed(cost_micro_cents=900_000)))
    stopped = results(task("t", passed()), complete=False)
    for candidate, outcome in ((dearer, "failure"), (stopped, "error")):
        done = compare((base, candidate), "--format", "junit", "--max-cost-increase", "10")
        assert junit_outcomes(done) == {"t": "passed", "verdict": outcome}


@pytest.mark.parametrize("format", ["text", "json"])
def test_a_reader_that_stops_early_leaves_the_exit_code_alone(cli, tmp_path, format):
    with cli.start("compare", *scenes.write(tmp_path, *scenes.clean()), "--format", format) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 0)
