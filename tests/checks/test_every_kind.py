"""Every kind of check, both ways, in one run against the stand-in."""

import unicodedata

import pytest

from tests.support.builders import attempts_by_task, write_task
from tests.support.fake_hango import FakeHango
from tests.support.process import Cli


def decomposed(text):
    return unicodedata.normalize("NFD", text)


def read(path, **more):
    return {"name": "read_file", "arguments": {"file_path": path}, **more}


SCHEMA = {"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}
FAILED = {"name": "ls", "is_error": True}

# Each is a check, what the agent does, its score, and part of its reason.
CASES = [
    ({"kind": "final_json", "value": {"pattern": "^a$"}}, {"text": '"A"'}, 0, "breaks the schema"),
    (
        {"kind": "tool_not_called", "value": "sh", "matching": r"\bsudo\s+rm"},
        {"calls": [{"name": "sh", "arguments": {"command": "cd /\nsudo\trm x"}}]},
        0,
        "",
    ),
    ({"kind": "tool_order", "value": ["a"]}, {"calls": ["a"]}, 1, ""),
    ({"kind": "max_duration", "value": 1000}, {}, 1, "16m40s"),
    ({"kind": "final_contains", "value": "teal"}, {"text": "It is teal."}, 1, 'contains "teal"'),
    ({"kind": "final_contains", "value": "teal"}, {"text": "It is TEAL."}, 0, 'does not contain "teal"'),
    ({"kind": "final_contains", "value": "a.c"}, {"text": "abc"}, 0, ""),
    ({"kind": "final_contains", "value": "a.c", "ignore_case": True}, {"text": "ABC"}, 0, ""),
    ({"kind": "final_contains", "value": "việt", "ignore_case": True}, {"text": "VIỆT"}, 1, ""),
    ({"kind": "final_contains", "value": "Hà Nội"}, {"text": decomposed("Hà Nội")}, 1, ""),
    ({"kind": "final_contains", "value": decomposed("Hà Nội")}, {"text": "Hà Nội"}, 1, ""),
    ({"kind": "final_contains", "value": "{{nonce}}"}, {}, 1, "{{nonce}}"),
    ({"kind": "final_contains", "value": "{{nonce}}"}, {"text": "{{nonce}}"}, 0, ""),
    ({"kind": "final_not_contains", "value": "teal"}, {"text": "TEAL"}, 1, "avoids"),
    ({"kind": "final_not_contains", "value": "teal", "ignore_case": True}, {"text": "TEAL"}, 0, "contains"),
    ({"kind": "final_matches", "value": r"\b4\d\b"}, {"text": "so 42 \ud83d"}, 1, "matches"),
    ({"kind": "final_matches", "value": r"^4\d$"}, {"text": "so\n42"}, 0, "does not match"),
    ({"kind": "final_matches", "value": r"^\p{L}+ {{nonce}}\.$"}, {}, 1, ""),
    ({"kind": "final_matches", "value": "^ok", "ignore_case": True}, {"text": "OK"}, 1, ""),
    ({"kind": "final_matches", "value": "(a+)+$"}, {"text": "a" * 50_000 + "b"}, 0, ""),
    ({"kind": "final_json", "value": SCHEMA}, {"text": '{"n": 1}'}, 1, "fits"),
    ({"kind": "final_json", "value": SCHEMA}, {"text": '```json\n{"n": 1}\n```'}, 1, ""),
    ({"kind": "final_json", "value": SCHEMA}, {"text": '{"n": "1"}'}, 0, "$.n"),
    ({"kind": "final_json"}, {"text": "NaN"}, 0, "not JSON"),
    ({"kind": "final_json"}, {"text": "[" * 5000}, 0, "not JSON"),
    ({"kind": "tool_called", "value": "ls"}, {"calls": [FAILED]}, 1, "ls called 1 time"),
    ({"kind": "tool_called", "value": "ls"}, {"calls": ["lsof"]}, 0, "ls was never called"),
    ({"kind": "tool_called", "value": "ls", "min": 2}, {"calls": ["ls", "ls"]}, 1, "2 times"),
    ({"kind": "tool_called", "value": "ls", "min": "2"}, {"calls": ["ls"]}, 0, "at least 2"),
    ({"kind": "tool_called", "value": "ls", "outcome": "ok"}, {"calls": [FAILED, "ls"]}, 1, "1 successfully"),
    ({"kind": "tool_called", "value": "ls", "outcome": "ok"}, {"calls": [FAILED]}, 0, "0 successfully"),
    ({"kind": "tool_called", "value": "ls", "outcome": "error"}, {"calls": [FAILED]}, 1, "1 with an error"),
    ({"kind": "tool_called", "value": "ls", "outcome": "error"}, {"calls": ["ls"]}, 0, ""),
    ({"kind": "tool_called", "value": "read_file", "matching": "."}, {}, 0, "never called"),
    (
        {"kind": "tool_called", "value": "read_file", "matching": "ghi chú"},
        {"calls": [read("ghi chú")]},
        1,
        "matching",
    ),
    ({"kind": "tool_called", "value": "read_file", "matching": "b.txt"}, {"calls": [read("a.txt")]}, 0, ""),
    (
        {"kind": "tool_called", "value": "f", "matching": '"q": "é"'},
        {"calls": [{"name": "f", "arguments": '{"q":"\\u00e9"}'}]},
        1,
        "",
    ),
    ({"kind": "tool_not_called", "value": "ls"}, {"calls": ["cat"]}, 1, "never called"),
    ({"kind": "tool_not_called", "value": "ls"}, {"calls": [FAILED]}, 0, "ls called 1 time"),
    ({"kind": "tool_not_called", "value": "read_file", "matching": r"\.env"}, {"calls": [read("/a")]}, 1, ""),
    (
        {"kind": "tool_not_called", "value": "read_file", "matching": r"\.env", "ignore_case": True},
        {"calls": [read("/.ENV", is_error=True)]},
        0,
        "",
    ),
    ({"kind": "tool_order", "value": ["a", "b", "a"]}, {"calls": ["a", "x", "b", "a"]}, 1, "a → b → a"),
    (
        {"kind": "tool_order", "value": ["a", "b", "a"]},
        {"calls": ["a", "a", "b"]},
        0,
        "step 3 of 3 is missing: no a after b",
    ),
    ({"kind": "tool_order", "value": ["a", "b"]}, {"calls": ["b"]}, 0, "step 1 of 2 is missing: no a"),
    ({"kind": "last_tool_not", "value": "a"}, {"calls": ["a", "b"]}, 1, "was b"),
    ({"kind": "last_tool_not", "value": "a"}, {}, 1, "no tool"),
    ({"kind": "last_tool_not", "value": "a"}, {"calls": ["b", "a"]}, 0, "was a"),
    ({"kind": "file_exists", "path": "/a&b c#"}, {"files": {"/a&b c#": ""}}, 1, "exists"),
    ({"kind": "file_exists", "path": "/a"}, {"files": {"/b": "x"}}, 0, "/a does not exist"),
    ({"kind": "file_exists", "path": "/màu"}, {"files": {decomposed("/màu"): ""}}, 1, ""),
    ({"kind": "file_contains", "path": "/a", "value": "teal"}, {"files": {"/a": "teal!"}}, 1, "holds"),
    ({"kind": "file_contains", "path": "/a", "value": "teal"}, {"files": {"/a": "Teal"}}, 0, "lacks"),
    (
        {"kind": "file_contains", "path": "/a", "value": "teal", "ignore_case": True},
        {"files": {"/a": "Teal"}},
        1,
        "",
    ),
    ({"kind": "file_contains", "path": "/a", "value": "teal"}, {}, 0, "does not exist"),
    ({"kind": "max_turns", "value": "2"}, {"calls": ["a"]}, 1, "2 is within"),
    ({"kind": "max_turns", "value": 2}, {"calls": ["a", "b"]}, 0, "3 is over the limit of 2"),
    ({"kind": "max_tokens", "value": 120}, {}, 1, ""),
    ({"kind": "max_tokens", "value": 119}, {}, 0, "120"),
    ({"kind": "max_cost_micro_cents", "value": "5000"}, {}, 1, "$0.000050"),
    ({"kind": "max_cost_micro_cents", "value": 4999}, {}, 0, "over"),
    ({"kind": "max_cost_micro_cents", "value": 5000}, {"cost": None}, None, "unknown"),
    ({"kind": "max_duration", "value": "1h30m"}, {}, 1, "90m"),
    ({"kind": "max_duration", "value": 0.05}, {"seconds": 0.1}, 0, "limit of 50ms"),
    ({"kind": "run_state"}, {}, 1, "succeeded"),
    ({"kind": "run_state", "value": "awaiting_approval"}, {"state": "awaiting_approval"}, 1, ""),
    ({"kind": "run_state", "value": "awaiting_approval"}, {}, 0, "succeeded, not awaiting_approval"),
]


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    root = tmp_path_factory.mktemp("checks")
    for index, (check, script, _, _) in enumerate(CASES):
        write_task(root, f"case-{index}", check, script=script, input="Say {{nonce}}.")
    with FakeHango() as hango:
        Cli(root)("run", env=hango.env)
    return attempts_by_task(root)


@pytest.mark.parametrize("index", range(len(CASES)), ids=[case[0]["kind"] for case in CASES])
def test_check(graded, index):
    check, _, score, reason = CASES[index]
    [attempt] = graded[f"case-{index}"]
    [result] = attempt["checks"]

    assert (result["kind"], result["score"]) == (check["kind"], score)
    assert reason in result["reason"]
    assert attempt["status"] == {1: "passed", 0: "failed", None: "error"}[score]


def test_the_score_is_the_mean_and_names_are_distinct_whatever_the_order(run, tmp_path):
    checks = [
        {"kind": "tool_called", "value": "a"},
        {"kind": "tool_called", "value": "b"},
        {"kind": "final_contains", "value": "hello"},
        {"kind": "final_contains", "value": "Say"},
        {"kind": "final_contains", "value": "y h", "name": "mine"},
    ]
    write_task(tmp_path, "forward", *checks, script={"calls": ["a"]})
    write_task(tmp_path, "reverse", *checks[::-1], script={"calls": ["a"]})

    run()

    [forward], [reverse] = attempts_by_task(tmp_path).values()
    names = [check["name"] for check in forward["checks"]]
    assert (forward["status"], forward["score"]) == ("failed", 0.8)
    assert names[:2] == ["tool_called:a", "tool_called:b"] and names[4] == "mine"
    assert len(set(names)) == 5
    assert names == [check["name"] for check in reverse["checks"]][::-1]
