"""What the agent did not see goes back in the right place, however the agent has rewritten its history."""

import pytest

from hango_eval.llm.formats import FORMATS
from hango_eval.llm.wire import ToolResult
from hango_eval.stubs.history import History, Withheld


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def hidden(name):
    return [{"hidden": name}]


def history_of(*exchanges):
    history = History(FORMATS["openai"])
    for messages, reply, name in exchanges:
        history.remember({"messages": messages}, [assistant(reply)], Withheld(hidden(name) if name else []))
    return history


def restored(history, *messages):
    return [
        each.get("hidden") or each["content"]
        for each in history.restore({"messages": list(messages)})["messages"]
    ]


def test_replies_and_inputs_that_repeat_keep_their_own_rounds():
    turn = [user("Yes"), assistant("Done.")]
    history = history_of(
        ([user("Yes")], "Done.", "1"),
        ([*turn, user("Yes")], "Done.", None),
        ([*turn * 2, user("Yes")], "Done.", "3"),
    )
    assert restored(history, *turn * 3) == ["Yes", "1", "Done.", "Yes", "Done.", "Yes", "3", "Done."]


def test_the_agent_may_reword_either_side_or_drop_the_start():
    history = history_of(
        ([user("Context. Hi")], "One.", "1"), ([user("Hi"), assistant("One."), user("More")], '{"a": 2}', "2")
    )
    system = {"role": "system", "content": "New"}
    assert restored(history, system, user("Hi"), assistant("One.\n")) == ["New", "Hi", "1", "One.\n"]
    assert restored(history, user("More"), assistant("2"), user("Bye")) == ["More", "2", "2", "Bye"]


def test_another_conversation_and_a_reply_that_was_thrown_away_get_nothing():
    history = history_of(([user("Hi")], "First try.", "1"), ([user("Hi")], "Second try.", None))
    for messages in (
        [user("Hi"), assistant("Second try.")],
        [user("Other"), assistant("Well.")],
        [user("Hi")],
    ):
        request = {"messages": messages}
        assert history.restore(request) is request


def test_an_identical_call_that_stayed_real_keeps_its_own_result_in_gemini():
    def call(**more):
        return {"functionCall": {"name": "pay", "args": {"n": 1}}} | more

    def result(text, **more):
        return {"functionResponse": {"name": "pay", "response": {"output": text}} | more}

    gemini = FORMATS["gemini"]
    question = {"role": "user", "parts": [{"text": "Pay twice."}]}
    whole = [{"role": "model", "parts": [call(thoughtSignature="s"), call()]}]
    shown = [{"role": "model", "parts": [call()]}]
    first = gemini.calls_in(whole)[0].id
    history = History(gemini)
    history.remember({"contents": [question]}, shown, Withheld([], whole, {first: ToolResult(first, "stub")}))

    request = history.restore(
        {"contents": [question, *shown, {"parts": [result("real", id="the-frameworks")]}]}
    )

    assert request["contents"] == [
        question,
        *whole,
        {"role": "user", "parts": [result("stub"), result("real")]},
    ]


def calling(style, *calls):
    """A reply with these calls, each an id and a tool, and then their results."""
    if style == "openai":
        listed = [{"id": id_, "function": {"name": tool, "arguments": "{}"}} for id_, tool in calls]
        reply = [{"role": "assistant", "tool_calls": listed}]
    elif style == "responses":
        reply = [
            {"type": "function_call", "call_id": id_, "name": tool, "arguments": "{}"} for id_, tool in calls
        ]
    else:
        blocks = [{"type": "tool_use", "id": id_, "name": tool, "input": {}} for id_, tool in calls]
        reply = [{"role": "assistant", "content": blocks}]
    results = {id_: ToolResult(id_, f"result of {tool}") for id_, tool in calls}
    return reply, FORMATS[style].result_messages(reply, results, [])


@pytest.mark.parametrize("style", ["openai", "responses", "anthropic"])
@pytest.mark.parametrize("new_ids", [("x", "y"), ("c", "a")])
def test_the_agent_may_give_the_calls_new_ids(style, new_ids):
    key = FORMATS[style].messages_key
    history = History(FORMATS[style])
    first, first_results = calling(style, (new_ids[0], "find"))
    second, second_results = calling(style, (new_ids[1], "mail"))
    whole, whole_results = calling(style, ("b", "pay"), ("c", "mail"))
    paid = {"b": ToolResult("b", "result of pay")}
    history.remember({key: [user("Go")]}, calling(style, ("a", "find"))[0], Withheld(hidden("1")))
    start = [user("Go"), *first, *first_results]
    history.remember({key: start}, calling(style, ("c", "mail"))[0], Withheld(hidden("2"), whole, paid))

    request = history.restore({key: [*start, *second, *second_results]})

    assert request[key] == [user("Go"), *hidden("1"), *start[1:], *hidden("2"), *whole, *whole_results]
