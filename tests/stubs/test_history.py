"""What the agent did not see goes back in the right place, however the agent has rewritten its history."""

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
