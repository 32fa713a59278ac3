"""Our requests and the stand-in's replies, against the vendors' own types."""

import pytest
from anthropic.types import Message, MessageParam
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from openai.types.chat import ChatCompletion, ChatCompletionMessageParam
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from pydantic import TypeAdapter

from tests.support.builders import write_task
from tests.support.fake_model import completion, message


@pytest.mark.parametrize(
    ("api", "request_type", "message_type", "length"),
    [
        ("openai", CompletionCreateParamsNonStreaming, ChatCompletionMessageParam, "max_completion_tokens"),
        ("anthropic", MessageCreateParamsNonStreaming, MessageParam, "max_tokens"),
    ],
)
def test_the_judges_request(tmp_path, run, model, api, request_type, message_type, length):
    write_task(tmp_path, "greet", {"kind": "judge", "value": "It greets."})
    run(env=model.judge_env | {"HANGO_EVAL_JUDGE_API": api})
    [body] = model.bodies
    TypeAdapter(request_type).validate_python(body, extra="forbid")
    # Iterables are validated lazily, so the line above has not looked inside this one.
    TypeAdapter(list[message_type]).validate_python(body["messages"], extra="forbid")
    assert (body[length], "temperature" in body) == (4096, False)
    assert "Ignore length and style" in str(body)


def test_the_stand_ins_replies():
    assert (
        ChatCompletion.model_validate(completion("a").body, extra="forbid").choices[0].message.content == "a"
    )
    assert Message.model_validate(message("a").body, extra="forbid").content[1].text == "a"
