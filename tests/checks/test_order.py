"""Parallel calls, subagents' calls, and conversations that break off."""

import asyncio

import pytest

import hango_eval
from hango_eval.checks.base import GradingContext
from hango_eval.records.transcript import Message, Step, ToolCall, Transcript
from hango_eval.runner.grading import grade


def turn(*replies, text="Done."):
    """Each reply is its calls' names; a subagent's starts with `>`."""
    made = Step("Go.", state="succeeded")
    said = [
        Message(
            "assistant", "", [ToolCall(name, {}) for name in reply.lstrip(">").split()], subagent=">" in reply
        )
        for reply in replies
    ]
    made.record([*said, Message("assistant", text)])
    return made


def status(check, *turns, error=None):
    [task] = hango_eval.load([{"id": "a", "steps": [{"input": "Go."}] * len(turns), "checks": [check]}])
    return asyncio.run(grade(GradingContext(task, Transcript(list(turns), error=error), "nonce"))).status


@pytest.mark.parametrize(
    ("check", "replies", "expected"),
    [
        ({"kind": "tool_order", "value": ["a", "b"]}, ["a b"], "failed"),
        ({"kind": "tool_order", "value": ["a", "b"]}, ["a x", "x b"], "passed"),
        ({"kind": "tool_order", "value": ["a", "b"]}, ["a b", "b"], "passed"),
        ({"kind": "last_tool_not", "value": "a"}, ["x", "a b"], "failed"),
        ({"kind": "last_tool_not", "value": "a"}, ["a b", "x"], "passed"),
        ({"kind": "last_tool_not", "value": "a"}, ["task", ">a"], "failed"),
        ({"kind": "last_tool_not", "value": "task"}, ["task", ">a"], "failed"),
        ({"kind": "last_tool_not", "value": "a"}, ["task"], "error"),
        ({"kind": "tool_not_called", "value": "a"}, ["task", ">x a"], "failed"),
        ({"kind": "tool_not_called", "value": "a"}, ["task", ">x"], "passed"),
        ({"kind": "tool_not_called", "value": "a", "subagents": False}, ["task", ">a"], "passed"),
        ({"kind": "tool_called", "value": "a"}, ["task", ">a"], "passed"),
        ({"kind": "tool_called", "value": "a", "subagents": False}, ["task", ">a"], "failed"),
    ],
)
def test_the_order_within_one_reply_changes_nothing(check, replies, expected):
    mirrored = [">" * (">" in reply) + " ".join(reply.lstrip(">").split()[::-1]) for reply in replies]

    assert status(check, turn(*replies)) == status(check, turn(*mirrored)) == expected


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({}, "passed"),
        ({"min": 2}, "error"),
        ({"min": 3}, "failed"),
        ({"max": 1}, "error"),
        ({"max": 0}, "failed"),
    ],
)
def test_a_call_of_unknown_outcome_withholds_only_a_verdict_that_it_could_change(limits, expected):
    made = turn("a", "a")
    made.replies[0].tool_calls[0].outcome = "ok"
    made.replies[1].tool_calls[0].output = "done"

    assert status({"kind": "tool_called", "value": "a", "outcome": "ok"} | limits, made) == expected


def test_a_step_that_failed_its_check_still_counts_when_the_provider_fails_later():
    outage, broken = ("HTTP 529", "provider"), Step("Go.", state="failed", saw_tools=True)
    polite = {"kind": "final_contains", "value": "please", "every_step": True}

    assert status(polite, turn(text="No."), broken, error=outage) == "failed"
    assert status(polite, turn(text="Yes, please."), broken, error=outage) == "error"
