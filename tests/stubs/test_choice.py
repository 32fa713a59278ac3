"""Names that are nearly a stubbed tool's must not let the real tool run."""

import pytest

from hango_eval.llm.wire import ToolUse
from hango_eval.stubs.choice import StubChoice
from hango_eval.stubs.offered import defined_in
from hango_eval.suite.stubs import Stub


def stubbing(tool):
    return StubChoice([Stub(tool=tool, returns="stubbed")], str)


@pytest.mark.parametrize(
    ("written", "offered", "is_typo"),
    [
        ("refnud", "refund", True),
        ("refunt", "refund", True),
        ("refun", "refund", True),
        ("mial", "mcp__office__mail", True),
        ("refuse", "refund", False),
        ("search_direct_flight", "search_onestop_flight", False),
    ],
)
def test_a_slip_in_a_stubs_name(written, offered, is_typo):
    assert stubbing(written).typos([offered]) == ({offered: written} if is_typo else {})


def test_a_call_that_the_model_misspells_gets_an_error_unless_it_names_another_tool():
    call = ToolUse("1", "IssueRefund", {})

    assert stubbing("issue_refund").answer(call, ["issue_refund"]).failed
    assert stubbing("issue_refund").answer(call, ["issue_refund", "IssueRefund"]) is None


def test_the_tools_that_a_search_loads_are_offered():
    group = {"type": "namespace", "name": "crm", "tools": [{"type": "function", "name": "find"}]}
    items = [
        {"role": "user", "content": "Hi"},
        {"type": "tool_search_output", "tools": [group]},
        {"type": "additional_tools", "role": "developer", "tools": [{"type": "function", "name": "pay"}]},
    ]

    assert set(defined_in(items)) == {"crm", "find", "pay"}
