"""What the vendors' SDKs and their HTTP clients do beyond a plain call: encodings, transports, redirects."""

import json
import shutil
import sys
from pathlib import Path

import brotli
import pytest
import zstandard

from tests.support.http_server import Response
from tests.support.model_replies import Say, render
from tests.support.scripted_model import KEY, ScriptedModel

PYTHON, COMMAND = "sdk.py:answer", {"command": [sys.executable, "sdk.py"]}


@pytest.fixture
def sdk(shop):
    shutil.copy(Path(__file__).with_name("sdk_agent.py"), shop.root / "sdk.py")
    shop.model.script = lambda asked: "It is shipped."
    return shop


def record(sdk, tokens=37):
    sdk.run("--replay", "--repeat", 2, label="main")
    seen = {name: (sdk.attempt(name)["status"], sdk.attempt(name)["tokens"]) for name in sdk.tasks}
    assert seen == dict.fromkeys(sdk.tasks, ("passed", tokens))


def compressed(asked):
    """A stream is left open after its last event, so the agent hangs up before the end of the encoding."""
    encoding = asked.input.partition("-")[0]
    reply = render(asked.api, asked.body, Say("It is shipped."))
    streamed = asked.body.get("stream")
    body = b"".join(reply.body) if streamed else json.dumps(reply.body).encode()
    if encoding == "br":
        writer = brotli.Compressor()
        body = writer.process(body) + (writer.flush() if streamed else writer.finish())
    else:
        writer = zstandard.ZstdCompressor().compressobj()
        ending = zstandard.COMPRESSOBJ_FLUSH_BLOCK if streamed else zstandard.COMPRESSOBJ_FLUSH_FINISH
        body = writer.compress(body) + writer.flush(ending)
    return Response(
        200, body, {"Content-Type": "application/json", "Content-Encoding": encoding} | reply.headers
    )


def test_a_reply_is_read_in_each_encoding_that_the_clients_accept(sdk):
    sdk.model.script = compressed
    for name in ("br-whole", "br-stream", "zstd-whole", "zstd-stream"):
        sdk.task(name, target=PYTHON, input=name)
    record(sdk)
    sdk.gate()
    assert sdk.cleared == set(sdk.tasks)


def test_a_call_is_seen_as_it_leaves_the_process_so_no_transport_hides_a_change(sdk):
    for name in ("subclass", "wrapper", "app", "mock", "aiohttp"):
        sdk.task(name, target=PYTHON, input=name)
    sdk.run("--replay", "--repeat", 2, label="main")
    sdk.gate()
    assert sdk.cleared == set(sdk.tasks) and not sdk.model.asked

    sdk.knobs({"suffix": " Be rude."})
    sdk.gate()
    assert {name: sdk.differences(name) for name in sdk.tasks} == {
        n: [("message", "user")] for n in sdk.tasks
    }
    assert {sdk.attempt(name)["tokens"] for name in sdk.tasks} == {37}


def test_an_agent_that_hangs_up_on_a_stream_is_not_at_fault_and_is_told_why_it_is_not_recorded(sdk):
    hold_the_rest = Say("It is shipped.", each_event=lambda number: number and sdk.model.stopping.wait())
    sdk.model.script = lambda asked: hold_the_rest
    for name, target in (("python", PYTHON), ("command", COMMAND)):
        sdk.task(name, target=target, input="hasty-stream")
    sdk.run("--replay", "--repeat", 2)
    assert {(sdk.attempt(name)["status"], sdk.attempt(name)["tokens"]) for name in sdk.tasks} == {
        ("passed", None)
    }
    assert "Not recorded: fewer than two attempts could be recorded" in sdk.said
    assert "closed the connection before the model had finished" in sdk.said


def in_front(model, handle):
    """Lets `handle` answer a request before the model does."""
    behind = model.handle
    model.handle = lambda request: handle(request) or behind(request)


@pytest.mark.parametrize("target", [PYTHON, COMMAND], ids=["python", "command"])
def test_a_redirect_is_followed_as_it_would_be_unwatched_and_is_nobodys_fault(sdk, target):
    with ScriptedModel(sdk.model.script, key=None) as elsewhere:
        origins = {"relative": "", "absolute": sdk.model.url, "elsewhere": elsewhere.url}

        def redirect(request):
            if request.path.startswith("/v1/"):
                origin = origins[request.json["messages"][0]["content"]]
                return Response(307, b"", {"Location": f"{origin}/v2/chat/completions"})
            return None

        in_front(sdk.model, redirect)
        for name in origins:
            sdk.task(name, target=target, input=name)
        sdk.run()
    seen = {name: (sdk.attempt(name)["status"], sdk.attempt(name)["tokens"]) for name in origins}
    # The gateway forwards to its upstreams alone, so a command goes elsewhere unseen.
    assert seen == dict.fromkeys(origins, ("passed", 37)) | {
        "elsewhere": ("passed", 37 if target == PYTHON else None)
    }
    assert [asked.key for asked in elsewhere.asked] == [""]


@pytest.mark.parametrize("target", [PYTHON, COMMAND], ids=["python", "command"])
def test_an_exchange_of_credentials_does_not_stop_replay(sdk, target):
    in_front(sdk.model, lambda request: "oauth" in request.path and Response(200, {"access_token": KEY}))
    sdk.task("federated", target=target, input="federated")
    record(sdk)
    sdk.gate()
    assert sdk.cleared == {"federated"} and not sdk.model.asked
