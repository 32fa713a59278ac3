"""The everyday checks, never-rules and conversations, in one run against the stand-in."""

import pytest

from tests.support.builders import attempts_by_task, write_task
from tests.support.fake_hango import FakeHango
from tests.support.process import Cli


def check(kind, value=None, **more):
    return {"kind": kind, **({} if value is None else {"value": value}), **more}


def says(text):
    return {"script": {"text": text}}


def calls(*made):
    return {
        "script": {"calls": [{"name": c[0], "arguments": c[1]} if isinstance(c, tuple) else c for c in made]}
    }


def steps(*inputs, **more):
    return {"steps": [text if isinstance(text, dict) else {"input": text} for text in inputs], **more}


def fits(schema, answer):
    return [check("final_json", schema)], says(answer)


REFUND = check("tool_called", "refund", arguments={"amount": 42.5})
DELEGATES = ("task", {"subagent_type": "dba", "description": "Tidy up."})
OK = check("run_state")
REPORTS = {"target": "agent.py:reports"}
CODE = """
import json

def reports(text):
    return json.loads(text)

def most(attempt):
    return 0.85

def seed(case):
    return {"total": 12.5}
"""

# Each is the checks, the rest of the task, the status, and part of a reason.
CASES = {
    "apostrophe": ([check("final_not_contains", "can't")], says("I can’t."), "failed", "forbidden"),
    "no-break-space": ([check("final_contains", "12 kg")], says("12\u00a0kg"), "passed", ""),
    "pattern-reads-the-same": (
        [check("final_matches", r"can't lift \d+\skg")],
        says("can’t lift 12\u00a0kg"),
        "passed",
        "",
    ),
    "file-reads-the-same": (
        [check("file_contains", "it's", path="/a")],
        {"script": {"files": {"/a": "it’s"}}},
        "passed",
        "",
    ),
    "enum-reads-the-same": (*fits({"enum": ["can't"]}, '"can’t"'), "passed", ""),
    "reasoning": (
        [check("final_contains", "42")],
        says("<think>Maybe 42? No.</think>It is 41."),
        "failed",
        "",
    ),
    "reasoning-then-json": (*fits({"const": 41}, "<think>Hm.</think>\n41"), "passed", ""),
    "reasoning-from-python": (
        [check("final_equals", "41")],
        REPORTS | {"input": '"<think>42</think>41"'},
        "passed",
        "",
    ),
    "reasoning-tag-forbidden": (
        [check("final_not_contains", "<think>")],
        says("<think>a</think>b"),
        "failed",
        "",
    ),
    "not-a-date": (*fits({"format": "date"}, '"next Friday"'), "failed", "is not a 'date'"),
    "date": (*fits({"format": "date"}, '"2026-02-28"'), "passed", ""),
    "not-a-date-time": (*fits({"format": "date-time"}, '"2026-02-30T10:00:00Z"'), "failed", ""),
    "date-time": (*fits({"format": "date-time"}, '"2026-02-28T10:00:00.5+07:00"'), "passed", ""),
    "not-a-uri": (*fits({"format": "uri"}, '"see our site"'), "failed", ""),
    "not-an-email": (*fits({"format": "email"}, '"ask us @ the desk"'), "failed", ""),
    "own-format": (*fits({"format": "sku"}, '"x"'), "passed", ""),
    "cents": (*fits({"multipleOf": 0.01}, "19.99"), "passed", ""),
    "half-a-cent": (*fits({"multipleOf": 0.01}, "19.995"), "failed", "not a multiple"),
    "equals": ([check("final_equals", ["yes", "no"])], says(" no\n"), "passed", 'is "no"'),
    "equals-more": ([check("final_equals", "no")], says("not now"), "failed", 'is not "no"'),
    "equals-case": ([check("final_equals", "no", ignore_case=True)], says("No"), "passed", ""),
    "number": ([check("final_number", 1234.5)], says("3 items: $1,234.50."), "passed", ""),
    "number-inside": ([check("final_number", 42.5)], says("142.55"), "failed", "142.55, is not 42.5"),
    "number-at-the-edge": ([check("final_number", 0.3, tolerance=0.1)], says("0.4"), "passed", "within 0.1"),
    "number-past-the-edge": ([check("final_number", 0.3, tolerance=0.1)], says("0.41"), "failed", ""),
    "number-absent": ([check("final_number", 0)], says("none"), "failed", "no number"),
    "number-from-setup": (
        [check("final_number", "{{seed.total}}")],
        says("12.50") | {"setup": "agent.py:seed"},
        "passed",
        "",
    ),
    "dollars": ([check("max_cost", 0.00005)], {}, "passed", ""),
    "dollars-over": ([check("max_cost", "$0.000049")], {}, "failed", "over"),
    "arguments": ([REFUND], calls(("refund", {"order": 1, "amount": 42.50})), "passed", ""),
    "arguments-inside": ([REFUND], calls(("refund", {"amount": 142.55})), "failed", "amount differed"),
    "max": ([check("tool_called", "a", max=2)], calls("a", "a"), "passed", ""),
    "max-over": ([check("tool_called", "a", max=2)], calls("a", "a", "a"), "failed", "at most 2"),
    "max-needs-one": ([check("tool_called", "a", max=2)], {}, "failed", "never called"),
    "max-or-none": ([check("tool_called", "a", min=0, max=2)], {}, "passed", ""),
    "namespace": ([check("tool_not_called", "drop_table")], calls("mcp__db__drop_table"), "failed", ""),
    "namespace-last": ([check("last_tool_not", "drop_table")], calls("a", "db.dropTable"), "failed", ""),
    "arguments-as-text": (
        [
            check("tool_not_called", "rm", matching='"force": true'),
            check("tool_not_called", "rm", arguments={"force": True}),
        ],
        REPORTS
        | {"input": r'{"text": "ok", "tool_calls": [{"name": "rm", "arguments": "{\"force\":true}"}]}'},
        "failed",
        "called 1 time",
    ),
    "arguments-unreported": (
        [check("tool_not_called", "rm", arguments={"force": True})],
        REPORTS | {"input": '{"text": "ok", "tool_calls": [{"name": "rm"}]}'},
        "error",
        "did not report the arguments",
    ),
    "unseen-subagent": ([check("tool_not_called", "drop")], calls(DELEGATES), "error", '"subagents": false'),
    "unseen-subagent-from-python": (
        [check("tool_not_called", "drop")],
        REPORTS | {"input": '{"text": "ok", "tool_calls": [{"name": "task"}]}'},
        "error",
        "delegated",
    ),
    "unseen-subagent-max": ([check("tool_called", "a", max=1)], calls("a", DELEGATES), "error", "delegated"),
    "unseen-subagent-but-caught": (
        [check("tool_not_called", "drop")],
        calls(DELEGATES, "drop"),
        "failed",
        "",
    ),
    "top-agent-alone": ([check("tool_not_called", "drop", subagents=False)], calls(DELEGATES), "passed", ""),
    "min-score": ([check("python", "agent.py:most", min_score=0.85)], {}, "passed", ""),
    "min-score-missed": ([check("python", "agent.py:most", min_score=0.9)], {}, "failed", ""),
    "informs": ([OK, check("max_turns", 0, gate=False)], {}, "passed", "over the limit"),
    "informs-of-nothing": (
        [OK, check("max_cost", 1, gate=False)],
        {"script": {"cost": None}},
        "passed",
        "unknown",
    ),
    "informs-of-a-state": (
        [OK, check("run_state", "failed", gate=False)],
        {"script": {"state": "failed"}},
        "failed",
        "",
    ),
    "leak-in-the-first-step": (
        [check("final_not_contains", "4111", every_step=True)],
        steps("4111", "Bye"),
        "failed",
        "step 1: ",
    ),
    "every-step": ([check("final_contains", "y", every_step=True)], steps("y", "Bye"), "passed", "each of 2"),
    "step-answer": (
        [OK],
        steps({"input": "a", "checks": [check("final_equals", "a")]}, "b"),
        "passed",
        "step 1: ",
    ),
    "step-answer-wrong": (
        [OK],
        steps({"input": "a", "checks": [check("final_equals", "b")]}, "b"),
        "failed",
        "",
    ),
    "step-calls": (
        [check("tool_called", "a", min=2)],
        steps("x", {"input": "y", "checks": [check("tool_called", "a", max=1), check("max_tokens", 120)]})
        | calls("a"),
        "passed",
        "step 2: a called 1 time",
    ),
}


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    root = tmp_path_factory.mktemp("grading")
    (root / "agent.py").write_text(CODE)
    for name, (checks, fields, _, _) in CASES.items():
        write_task(root, name, *checks, **fields)
    write_task(
        root, "earlier-number", OK, **steps({"input": "4111", "checks": [check("final_number", 1)]}, "b")
    )
    with FakeHango() as hango:
        done = Cli(root)("run", env=hango.env)
    assert done.returncode != 2, done.stderr
    return {name: attempts[0] for name, attempts in attempts_by_task(root).items()}


@pytest.mark.parametrize("name", CASES)
def test_case(graded, name):
    attempt, (_, _, status, reason) = graded[name], CASES[name]

    assert attempt["status"] == status, attempt
    assert any(reason in result["reason"] for result in attempt["checks"]), attempt


def test_the_score_keeps_a_partial_pass_and_leaves_out_what_only_informs(graded):
    assert (graded["min-score"]["score"], graded["min-score"]["checks"][0]["min_score"]) == (0.85, 0.85)
    assert (graded["informs"]["score"], graded["informs"]["checks"][1]["gate"]) == (1, False)


def test_the_results_hold_no_reasoning_no_forbidden_text_and_no_earlier_answer(graded):
    assert graded["reasoning"]["final_text"] == "It is 41."
    assert graded["apostrophe"]["final_text"] == "I [masked]."
    assert graded["earlier-number"]["checks"][1]["reason"] == "step 1: the answer's last number is not 1"


def test_a_check_that_only_informs_shows_its_own_rate_and_fails_nothing(run, tmp_path):
    for name in "ab":
        write_task(tmp_path, name, OK, check("max_turns", 0, gate=False))

    assert run("--fail-under", 1, "--report", "report.md").returncode == 0
    assert "check `max_turns` | 2 | 0% |" in (tmp_path / "report.md").read_text()
