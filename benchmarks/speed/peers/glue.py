"""The quickest glue that a team could write to drive its agent from another harness.

For a server that is one aiohttp session and at most five requests an attempt; for a Python agent it is the
agent's own async function. Each script here takes TASKS REPEAT CONCURRENCY, and exits 1 unless every
attempt passed.
"""

import asyncio
import importlib
import json
import os
import sys
import uuid
from pathlib import Path

TASKS = [json.loads(path.read_text()) for path in sorted(Path(sys.argv[1]).glob("*.json"))]
REPEAT, CONCURRENCY = int(sys.argv[2]), int(sys.argv[3])

_sessions, _agents = [], {}


def _client():
    if not _sessions:
        import aiohttp

        key = {"Authorization": f"Bearer {os.environ['HANGO_EVAL_API_KEY']}"}
        connector = aiohttp.TCPConnector(limit=0)
        _sessions.append(
            aiohttp.ClientSession(os.environ["HANGO_EVAL_BASE_URL"], headers=key, connector=connector)
        )
    return _sessions[0]


async def _call(method, path, **options):
    async with _client().request(method, path, **options) as reply:
        return await reply.read()


async def _upsert(task):
    agent = task["agent"] | {"slug": f"eval-{task['id']}"}
    return json.loads(await _call("POST", "/v1/agents", json=agent))["id"]


async def _on_server(task):
    if task["id"] not in _agents:
        _agents[task["id"]] = asyncio.ensure_future(_upsert(task))
    agent = {"agent_id": await _agents[task["id"]]}
    session = json.loads(await _call("POST", "/v1/sessions", json=agent))["id"]
    start = {"json": {"input": task["input"]}, "headers": {"Idempotency-Key": str(uuid.uuid4())}}
    run = json.loads(await _call("POST", f"/v1/sessions/{session}/runs", **start))
    assert run["state"] == "succeeded" or b"succeeded" in await _call("GET", f"/v1/runs/{run['id']}/events")
    messages = json.loads(await _call("GET", f"/v1/sessions/{session}/messages"))["data"]
    usage = json.loads(await _call("GET", f"/v1/usage?run_id={run['id']}"))
    calls = [call for message in messages for call in message.get("tool_calls") or ()]
    return {"text": messages[-1]["content"], "tool_calls": calls} | usage


async def _in_process(task):
    return await _agent.answer(task["input"])


if "target" in TASKS[0]:
    sys.path.append(".")
    _agent, attempt = importlib.import_module("agent"), _in_process
else:
    attempt = _on_server


def checks(task, output):
    text, tool, ceiling = (check["value"] for check in task["checks"])
    return {
        "text": text in output["text"],
        "tool": any(call["name"] == tool for call in output["tool_calls"]),
        "cost": output["cost_micro_cents"] <= ceiling,
    }
