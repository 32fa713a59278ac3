"""The local server with an OpenAI-compatible endpoint as its model."""

import threading

import pytest

from tests.local.client import Client
from tests.local.moves import scripted
from tests.local.outcomes import failures
from tests.support.http_server import Response
from tests.support.local_server import local_server
from tests.support.scripted_model import Say, ScriptedModel, in_turn

MODEL_KEY = "model-key-8d41b7"
PROMPT_TOKENS, COMPLETION_TOKENS = Say.input_tokens, Say.output_tokens


@pytest.fixture(scope="module")
def running_endpoint():
    with ScriptedModel(key=None) as endpoint:
        yield endpoint


@pytest.fixture
def endpoint(running_endpoint):
    running_endpoint.script, running_endpoint.asked = scripted, []
    return running_endpoint


@pytest.fixture(scope="module")
def server(running_endpoint):
    env = {
        "HANGO_EVAL_MODEL_KEY": MODEL_KEY,
        "LANGSMITH_TRACING": "true",
        "LANGSMITH_API_KEY": "tracing-key",
        "LANGSMITH_ENDPOINT": running_endpoint.url,
    }
    options = ("--model-url", running_endpoint.url, "--max-tokens", "64", "--temperature", "0")
    with local_server(*options, env=env) as running:
        yield running
    assert {request.path for request in running_endpoint.requests} <= {"/chat/completions"}, (
        "traces were sent"
    )


def test_the_endpoint_gets_the_settings_and_only_the_agents_tools(api, endpoint):
    agent = api.agent(model="tiny", system_prompt="Be brief.", tools=["read_file", "write_file"])
    assert api.ask(api.session(agent), "Say hello.") == "hello"
    [asked], [request] = endpoint.asked, endpoint.bodies
    assert asked.key == MODEL_KEY
    assert (request["model"], request["max_completion_tokens"], request["temperature"]) == ("tiny", 64, 0)
    assert asked.tools == ["read_file", "write_file"]
    assert request["messages"][0]["content"] == "Be brief."


@pytest.mark.process
def test_a_key_meant_for_openai_is_not_sent_elsewhere(endpoint):
    options = ("--model-url", endpoint.url, "--model", "mine")
    with local_server(*options, env={"OPENAI_API_KEY": "sk-private"}) as server, Client(server) as api:
        api.run(api.session(api.agent(model="the-agents")), "Say hello.")
    assert [(each.key, each.model) for each in endpoint.asked] == [("none", "mine")]


def test_a_tool_that_was_not_offered_cannot_be_called(api, endpoint):
    endpoint.script = in_turn(Say(calls=[("write_file", {"file_path": "/a.txt", "content": "x"})]), "done")
    session = api.session(api.agent(tools=["ls"]))
    api.run(session, "Go.")
    assert api.messages(session)[2]["is_error"] is True
    assert api.file(session, "/a.txt").status_code == 404


def test_a_subagent_has_its_own_tools_and_its_calls_are_paid_for(api, endpoint):
    helper = {"name": "helper", "description": "Helps.", "tools": ["ls"]}
    session = api.session(api.agent(tools=["task"], subagents=[helper]))
    run = api.run(session, "Ask the helper subagent to say hello.")
    assert [asked.tools for asked in endpoint.asked] == [["task"], ["ls"], ["task"]]
    assert [message["role"] for message in api.messages(session)] == [
        "user",
        "assistant",
        "tool",
        "assistant",
    ]
    usage = api.usage(run_id=run["id"])
    assert (usage["input_tokens"], usage["output_tokens"]) == (3 * PROMPT_TOKENS, 3 * COMPLETION_TOKENS)


def test_a_summary_is_paid_for_and_is_no_message(api, endpoint):
    session = api.session(api.agent(context_window=450))
    runs = [api.run(session, f"{'word ' * 200}. Say noted.") for _ in range(2)]
    assert [api.usage(run_id=run["id"])["input_tokens"] for run in runs] == [PROMPT_TOKENS, 2 * PROMPT_TOKENS]
    assert len(api.messages(session)) == 4


def test_a_live_run_holds_its_session_until_it_is_cancelled(api, endpoint):
    asked, release = threading.Event(), threading.Event()
    endpoint.script = lambda _: (asked.set(), release.wait(30), "late")[-1]
    session = api.session()
    run_id = api.start(session, "Take your time.").json()["id"]
    assert asked.wait(30)
    with api.stream("GET", f"/runs/{run_id}/events") as stream:
        assert api.start(session, "Meanwhile.").status_code == 409
        assert api.post(f"/runs/{run_id}/cancel").json()["state"] == "cancelled"
        assert stream.read().endswith(b'{"state": "cancelled"}\n\n')
    release.set()
    endpoint.script = scripted
    assert api.ask(session, "Say hello.") == "hello"
    assert "late" not in [message["content"] for message in api.messages(session)]


def test_an_endpoints_refusal_fails_the_run_without_showing_the_key(api, endpoint, server):
    endpoint.script = lambda asked: Response(401, {"error": {"message": f"bad key Bearer {asked.key}"}})
    run = api.run(api.session(), "Say hello.")
    assert run["state"] == "failed"
    for text in (run["failure"], server.log_file.read_text()):
        assert "bad key Bearer" in text
        assert MODEL_KEY not in text


def test_the_suite_passes_through_the_endpoint(cli, server, endpoint):
    assert failures(cli, server) == {}


def test_a_summary_that_loses_the_word_fails_the_compaction_task(cli, server, endpoint):
    def forgetful(request):
        summarising = "Messages to summarize" in str(request.messages)
        return "The booking reference is forgotten." if summarising else scripted(request)

    endpoint.script = forgetful
    assert failures(cli, server) == {"long-conversation-compaction": ["final_contains"]}


def test_a_subagent_that_never_runs_fails_the_delegation_task(cli, server, endpoint):
    def misdirected(request):
        match move := scripted(request):
            case Say(calls=[("task", arguments)]):
                return Say(calls=[("task", arguments | {"subagent_type": "nobody"})])
        return move

    endpoint.script = misdirected
    assert failures(cli, server) == {"delegate-to-subagent": ["final_contains"]}
