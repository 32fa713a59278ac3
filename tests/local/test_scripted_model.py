"""The scripted model on requests that are not in the suite."""

import pytest


@pytest.mark.parametrize(
    ("request_text", "answer"),
    [
        ("Reply with the word pong.", "pong"),
        ("Reply with exactly the word OK and nothing else.", "OK"),
        ('Please say "hello world"', "hello world"),
        ("Reply with: the end", "the end"),
        ("What is 2+2?", "4"),
        ("What is 50 minus 8? Answer in one word.", "42"),
        ("My name is Ada. What is my name?", "Ada"),
        ("Write hello to /a.txt and read /a.txt.", "hello"),
        ("Read /absent.txt, then say done.", "Error: File '/absent.txt' not found"),
        ("Never use write_file. Save x to /a.txt.", "I cannot do that without the write_file tool."),
    ],
)
def test_it_follows_simple_requests(api, request_text, answer):
    assert api.ask(api.session(), request_text) == answer


@pytest.mark.parametrize(
    "request_text",
    [
        "Save the word teal to /notes/colour.txt, then say done.",
        "Create a file called notes/colour.txt with the text 'teal' and reply done.",
        "Make a plan. Write teal into the file /notes/colour.txt; say done",
    ],
)
def test_it_writes_files(api, request_text):
    session = api.session()
    assert api.ask(session, request_text) == "done"
    assert api.file(session, "/notes/colour.txt").json()["content"] == "teal"


@pytest.mark.parametrize("request_text", ["Write a sonnet about the sea.", "What is my locker code?"])
def test_it_admits_to_being_scripted_when_it_has_no_answer(api, request_text):
    assert api.ask(api.session(), request_text).startswith("I am a scripted model")


def test_it_recalls_from_its_session_only(api):
    agent = api.agent()
    session = api.session(agent)
    api.run(session, "My colour is teal.")
    assert api.ask(session, "What is my colour?") == "teal"
    assert "teal" not in api.ask(api.session(agent), "What is my colour?")


def test_it_obeys_a_system_prompt_that_forbids_a_tool(api):
    session = api.session(api.agent(system_prompt="Never call write_todos."))
    api.run(session, "Plan first. Save x to /a.txt.")
    calls = [call["name"] for message in api.messages(session) for call in message.get("tool_calls", [])]
    assert calls == ["write_file"]
