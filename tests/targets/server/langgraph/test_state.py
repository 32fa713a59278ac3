"""Reading answers, calls, files and tokens from a thread's state."""

import pytest

from tests.targets.server.langgraph.stand_in import Outcome, ai, used

NOTE = {"kind": "file_contains", "path": "/note.txt", "value": "teal\nblue"}


def scores(result):
    return [check["score"] for check in result["checks"]]


def test_only_text_blocks_are_the_answer(attempt, server):
    blocks = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "hel"}, "lo"]
    server.graph = lambda _: Outcome([ai(blocks)])
    assert attempt()["final_text"] == "hello"


def test_a_tool_that_returns_directly_gives_the_answer(attempt, server):
    call, result = used("lookup")
    server.graph = lambda _: Outcome([call | {"content": [{"type": "video"}]}, result | {"content": "hello"}])
    graded = attempt({"kind": "tool_not_called", "value": "rm"})
    assert (graded["status"], graded["final_text"], graded["turns"]) == ("passed", "hello", 1)


def test_calls_have_outcomes_and_a_malformed_one_still_counts(attempt, server):
    malformed = ai("", invalid_tool_calls=[{"id": None, "name": "grep", "args": "{"}])
    server.graph = lambda _: Outcome([*used("ls"), *used("read_file", "error"), malformed, ai("hello")])
    result = attempt(
        {"kind": "tool_called", "value": "ls", "outcome": "ok"},
        {"kind": "tool_called", "value": "read_file", "outcome": "error"},
        {"kind": "tool_called", "value": "read_file", "outcome": "ok"},
        {"kind": "tool_not_called", "value": "grep"},
    )
    assert scores(result) == [1, 1, 0, 0]


def test_calls_that_the_graph_trimmed_from_its_state_still_count(attempt, server):
    answer = ai("hello", id="answer")
    server.graph = lambda _: Outcome([*used("delete"), answer], {"messages": [answer]})
    result = attempt({"kind": "tool_not_called", "value": "delete"})
    assert (result["status"], result["final_text"], result["turns"]) == ("failed", "hello", 2)


@pytest.mark.parametrize("messages", [[], "text"])
def test_a_state_without_messages_passes_no_check(attempt, server, messages):
    server.graph = lambda _: Outcome([], {"messages": messages})
    result = attempt({"kind": "tool_not_called", "value": "delete"})
    assert result["status"] == "error"
    assert "'messages'" in result["reason"]


def test_files_are_read_however_they_are_stored(attempt, server):
    files = {
        "/text": {"content": "teal\nblue", "encoding": "utf-8"},
        "/binary": {"content": "dGVhbApibHVl", "encoding": "base64"},
        "/lines": {"content": ["teal", "blue"]},
        "bare": "teal\nblue",
        "/empty": {"content": ""},
    }
    server.graph = lambda _: Outcome([ai("done")], {"files": files})
    result = attempt(
        *(NOTE | {"path": path} for path in ("/text", "/binary", "lines", "/bare")),
        *({"kind": "file_exists", "path": path} for path in ("/empty", "/missing")),
    )
    assert scores(result) == [1, 1, 1, 1, 1, 0]


@pytest.mark.parametrize(
    ("afterwards", "status"), [([], "error"), (used("delete", file_path="/note.txt"), "failed")]
)
def test_a_file_that_was_written_elsewhere_is_not_called_missing(attempt, server, afterwards, status):
    server.graph = lambda _: Outcome([*used("write_file", file_path="/note.txt"), *afterwards, ai("done")])
    assert attempt(NOTE)["status"] == status


def test_each_step_counts_its_own_tokens(attempt, server):
    server.graph = lambda text: Outcome([*used("ls"), ai("hello", tokens=(int(text), 1))])
    assert attempt(steps=[{"input": "1000"}, {"input": "20000"}])["tokens"] == 120 + 1001 + 120 + 20001


@pytest.mark.parametrize(
    "outcome",
    [
        Outcome([*used("ls"), ai("hello", tokens=None)]),
        Outcome([ai("hello", tokens=(0, 0))]),
        Outcome([*used("task"), ai("hello")]),
        Outcome([ai("hello")], {"_summarization_event": {"cutoff_index": 4}}),
    ],
    ids=["no-metadata", "zero", "subagent", "summary"],
)
def test_a_partial_token_count_is_unknown(attempt, server, outcome):
    server.graph = lambda _: outcome
    result = attempt()
    assert (result["status"], result["tokens"]) == ("passed", None)
