"""Which changes to the file of a Python check count as an edit of its task."""

import pytest

from hango_eval.worker.logic import logic_of
from tests.support.builders import attempts_by_task, write_task

SOURCE = """
import re, json
LIMIT = 5
RULES = []
def rule(function):
    RULES.append(function)
@rule
def polite(text):
    return "please" in text
def words(text):
    return re.findall("[a-z]+", text)
def check(attempt):
    return len(words(attempt.final_text)) < LIMIT and all(each(attempt.final_text) for each in RULES)
def other(attempt):
    return json.loads("1")
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("LIMIT = 5", "# Why five.\nLIMIT = 5  # Words."),
        ("def check(attempt):", 'def check(attempt):\n    """It is brief."""'),
        ("import re, json", '"""Checks."""\nimport json\nimport os\nimport re'),
        ('"[a-z]+", text', "\n        '[a-z]+',\n        text,\n    "),
        ('json.loads("1")', "2"),
        (
            "def other",
            "import functools\nDIGITS = re.compile('1')\n@functools.cache\ndef new(): pass\ndef other",
        ),
        ("def other", "if __name__ == '__main__':\n    print(check(None))\ndef other"),
    ],
)
def test_what_the_check_never_runs_is_no_edit(old, new):
    assert old in SOURCE
    assert logic_of(SOURCE.replace(old, new), "check") == logic_of(SOURCE, "check")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("< LIMIT", "<= LIMIT"),
        ("LIMIT = 5", "LIMIT = 500"),
        ("[a-z]+", "x"),
        ("import re,", "import regex as re,"),
        ('"please" in text', "True"),
        ("@rule\n", ""),
        ("def other", "RULES.clear()\ndef other"),
        ("def other", "_ = RULES.pop()\ndef other"),
        ("def other", "check = bool\ndef other"),
        ("def other", "def len(items): return 0\ndef other"),
        ("def other", "from lenient import *\ndef other"),
        ("def other", "def other("),
    ],
)
def test_what_may_change_its_result_is_an_edit(old, new):
    assert old in SOURCE
    assert logic_of(SOURCE.replace(old, new), "check") != logic_of(SOURCE, "check")


def test_a_comment_beside_a_critical_check_needs_no_acceptance(cli, tmp_path):
    code = "def answer(text): return 'hello'\ndef seed(): return 1\ndef check(attempt): return {}\n"
    (tmp_path / "app.py").write_text(code.format("attempt.final_text == 'hello'"))
    check = {"kind": "python", "value": "app.py:check"}
    write_task(tmp_path, "greet", check, target="app.py:answer", setup="app.py:seed", critical=True)
    cli("run", "--label", "base", "--record")
    gated = ("run", "--baseline", "evals/results/base.json")

    with (tmp_path / "app.py").open("a") as file:
        file.write("# A remark.\ndef unrelated(): pass\n")
    assert cli(*gated).returncode == 0

    (tmp_path / "app.py").write_text(code.format("True"))
    assert cli(*gated).returncode == 1
    # The setup is as it was, so the stored conversations can be graded by the new check.
    cli("rescore", "base", "--label", "again")
    assert {each["status"] for each in attempts_by_task(tmp_path, "again")["greet"]} == {"passed"}
