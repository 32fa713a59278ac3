"""What a team would write to drive hango from another harness: stock httpx, at its quickest.

Each script here takes TASKS REPEAT CONCURRENCY, and exits 1 unless every attempt passed.
"""

import asyncio
import json
import os
import ssl
import sys
import uuid
from pathlib import Path

import httpx

TASKS = [json.loads(path.read_text()) for path in sorted(Path(sys.argv[1]).glob("*.json"))]
REPEAT, CONCURRENCY = int(sys.argv[2]), int(sys.argv[3])

_SSL = ssl.create_default_context()
_idle, _agents = [], {}


async def _upsert(client, task):
    agent = task["agent"] | {"slug": f"eval-{task['id']}"}
    reply = await client.post("/v1/agents", json=agent)
    if reply.status_code == 409:
        reply = await client.put(f"/v1/agents/{agent['slug']}", json=agent)
    return reply.json()["id"]


async def attempt(task):
    # A client per attempt in flight: one shared pool costs httpx several times the CPU.
    client = (
        _idle.pop()
        if _idle
        else httpx.AsyncClient(
            base_url=os.environ["HANGO_EVAL_BASE_URL"],
            headers={"Authorization": f"Bearer {os.environ['HANGO_EVAL_API_KEY']}"},
            verify=_SSL,
            timeout=60,
        )
    )
    if task["id"] not in _agents:
        _agents[task["id"]] = asyncio.ensure_future(_upsert(client, task))
    session = (await client.post("/v1/sessions", json={"agent_id": await _agents[task["id"]]})).json()["id"]
    key = {"Idempotency-Key": str(uuid.uuid4())}
    run = (
        await client.post(f"/v1/sessions/{session}/runs", json={"input": task["input"]}, headers=key)
    ).json()
    await client.get(f"/v1/runs/{run['id']}/events")
    run = (await client.get(f"/v1/runs/{run['id']}")).json()
    messages = (await client.get(f"/v1/sessions/{session}/messages")).json()["data"]
    usage = (await client.get("/v1/usage", params={"run_id": run["id"]})).json()
    _idle.append(client)
    return {
        "text": messages[-1]["content"],
        "tools": [call["name"] for message in messages for call in message.get("tool_calls") or ()],
        "cost": usage["cost_micro_cents"],
    }


def checks(task, output):
    text, tool, ceiling = (check["value"] for check in task["checks"])
    return {
        "text": text in output["text"],
        "tool": tool in output["tools"],
        "cost": output["cost"] <= ceiling,
    }
