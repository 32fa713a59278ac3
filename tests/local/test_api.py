"""The routes of the local server, seen from outside."""

import re

import httpx
import pytest


@pytest.mark.parametrize("authorization", [None, "Bearer wrong-key", "Bearer", "Basic {key}", "{key}"])
def test_a_request_without_the_key_is_refused(server, authorization):
    headers = {"Authorization": authorization.format(key=server.key)} if authorization else {}
    reply = httpx.get(f"{server.url}/v1/usage", headers=headers)
    assert (reply.status_code, reply.json()) == (
        401,
        {"error": {"message": "the bearer key is missing or wrong"}},
    )


def test_an_agent_is_created_replaced_and_deleted_by_slug(api):
    body = {"slug": "eval-upsert", "system_prompt": "My colour is red.", "unknown_field": {"kept": True}}
    assert api.put("/agents/eval-upsert", json=body).status_code == 404
    created = api.post("/agents", json=body)
    assert (created.status_code, created.json()["slug"]) == (201, "eval-upsert")
    assert api.post("/agents", json=body).status_code == 409

    body["system_prompt"] = "My colour is blue."
    assert api.put("/agents/eval-upsert", json=body).json()["id"] == created.json()["id"]
    assert api.get("/agents/eval-upsert").json() == {**body, "id": created.json()["id"]}
    assert api.ask(api.session(created.json()), "What is your colour?") == "blue"

    assert [api.delete("/agents/eval-upsert").status_code for _ in range(2)] == [204, 404]
    assert api.post("/sessions", json={"agent_id": created.json()["id"]}).status_code == 404


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("POST", "/agents", b"{", 400, "Invalid JSON"),
        ("POST", "/agents", b"[]", 400, "object"),
        ("POST", "/agents", b"{}", 400, "slug"),
        ("POST", "/agents", b'{"slug": "a", "tools": ["calculator"]}', 400, "tools.0: Input should be 'ls'"),
        ("POST", "/agents", b'{"slug": "a", "subagents": [{"name": "b"}]}', 400, "subagents.0.description"),
        ("POST", "/sessions", b'{"agent_id": "nobody"}', 404, "no agent nobody"),
        ("POST", "/sessions/nothing/runs", b'{"input": "Hello"}', 404, "no session nothing"),
        ("POST", "/sessions/{session}/runs", b'{"input": ""}', 400, "input"),
        ("GET", "/sessions/{session}/messages?cursor=-1", b"", 400, "cursor"),
        ("GET", "/sessions/{session}/files", b"", 400, "path"),
        ("GET", "/runs/nothing", b"", 404, "no run nothing"),
        ("GET", "/runs/nothing/events", b"", 404, "no run nothing"),
        ("GET", "/nothing", b"", 404, "Not Found"),
    ],
)
def test_a_refusal_names_its_cause(api, method, path, body, status, cause):
    reply = api.request(method, path.format(session=api.session()), content=body)
    assert reply.status_code == status
    assert cause in reply.json()["error"]["message"]


def test_the_same_idempotency_key_gives_the_same_run(api):
    session = api.session()
    first, again = (api.start(session, "Say hello.", **{"Idempotency-Key": "k"}) for _ in range(2))
    api.get(f"/runs/{first.json()['id']}/events")
    assert (first.status_code, again.status_code) == (202, 202)
    assert first.json()["id"] == again.json()["id"]
    assert first.json()["session_id"] == session
    assert re.fullmatch("[0-9a-f]{32}", first.json()["trace_id"])
    assert [message["content"] for message in api.messages(session)] == ["Say hello.", "hello"]


def test_the_event_stream_resumes_after_the_last_event_id(api):
    path = f"/runs/{api.run(api.session(), 'Say hello.')['id']}/events"
    last = 'id: 3\nevent: run.state\ndata: {"state": "succeeded"}\n\n'
    whole = api.get(path)
    assert whole.headers["Content-Type"].startswith("text/event-stream")
    assert re.findall(r'"state": "(\w+)"', whole.text) == ["queued", "running", "succeeded"]
    assert api.get(path, headers={"Last-Event-ID": "2"}).text == last
    assert api.get(path, headers={"Last-Event-ID": "3"}).text == ""


def test_messages_tie_each_result_to_its_call_and_run(api):
    session = api.session()
    run = api.run(session, "Read /a.txt. If that fails, save the word x to /a.txt.")
    messages = api.messages(session)
    calls = [call for message in messages for call in message.get("tool_calls", [])]
    assert [message["role"] for message in messages] == ["user", *["assistant", "tool"] * 2, "assistant"]
    assert {message["run_id"] for message in messages} == {run["id"]}
    assert (calls[0]["name"], calls[0]["arguments"]) == ("read_file", {"file_path": "/a.txt"})
    results = [(each["tool_call_id"], each["is_error"]) for each in messages if each["role"] == "tool"]
    assert results == [(calls[0]["id"], True), (calls[1]["id"], False)]


def test_messages_come_in_pages(api):
    session = api.session()
    api.run(session, "List the files. " * 30)
    first = api.get(f"/sessions/{session}/messages?cursor=").json()
    second = api.get(f"/sessions/{session}/messages", params={"cursor": first["next_cursor"]}).json()
    assert (len(first["data"]), len(second["data"]), second["next_cursor"]) == (50, 12, None)
    assert len({message["id"] for message in first["data"] + second["data"]}) == 62


def test_files_belong_to_a_session_and_memory_to_an_agent(api):
    agent = api.agent()
    first, second, strangers = api.session(agent), api.session(agent), api.session()
    api.run(first, 'Save "" to /empty.txt. Remember that my colour is teal.')
    assert api.file(first, "/empty.txt").json() == {"path": "/empty.txt", "content": ""}
    assert api.file(second, "/empty.txt").status_code == 404
    assert "teal" in api.file(second, "/memories/AGENTS.md").json()["content"]
    assert api.ask(second, "What is my colour?") == "teal"
    assert "teal" not in api.ask(strangers, "What is my colour?")

    api.delete(f"/agents/{agent['slug']}")
    assert "teal" not in api.ask(api.session(api.agent(slug=agent["slug"])), "What is my colour?")


def test_each_run_has_its_own_usage_at_the_nominal_price(api):
    session, before = api.session(), api.usage()
    long = api.usage(run_id=api.run(session, "List the files. List the files.")["id"])
    short = api.usage(run_id=api.run(session, "Say hello.")["id"])
    assert 0 < short["input_tokens"] < long["input_tokens"]
    assert short["cost_micro_cents"] == short["input_tokens"] * 100 + short["output_tokens"] * 500
    assert api.usage() == {name: before[name] + long[name] + short[name] for name in before}
    assert api.usage(run_id="nothing") == {"input_tokens": 0, "output_tokens": 0, "cost_micro_cents": 0}


def test_a_call_that_needs_approval_waits_and_does_not_happen(api):
    session = api.session(api.agent(interrupt_on={"write_file": True}))
    run = api.run(session, "Save the word teal to /a.txt.")
    assert run["state"] == "awaiting_approval"
    assert api.messages(session)[-1]["tool_calls"][0]["name"] == "write_file"
    assert api.post(f"/runs/{run['id']}/cancel").json()["state"] == "cancelled"
    assert api.ask(session, "Say hello.") == "hello"
    assert api.file(session, "/a.txt").status_code == 404


def test_cancelling_a_finished_run_changes_nothing(api):
    run = api.run(api.session(), "Say hello.")
    assert api.post(f"/runs/{run['id']}/cancel").json() == run


def test_a_run_fails_at_its_agents_limit_of_turns(api):
    session = api.session(api.agent(max_turns=2))
    assert api.ask(session, "List the files, then say done.") == "done"
    run = api.run(session, "List the files. " * 3)
    assert (run["state"], "limit" in run["failure"]) == ("failed", True)
