"""A help desk agent for the tests to copy and change. Each copy keeps its tickets in a file of its own."""

import asyncio
import json
import os
import random
import sqlite3
import time
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx

DATABASE = Path(__file__).with_suffix(".db")
MODEL = "gpt-4o"
PRICE = 42
OPEN_TICKET = {
    "name": "open_ticket",
    "description": "Opens a ticket.",
    "parameters": {
        "type": "object",
        "properties": {"subject": {"type": "string"}, "priority": {"type": "integer"}},
        "required": ["subject"],
    },
}
CLOSE_TICKET = {
    "name": "close_ticket",
    "description": "Closes a ticket.",
    "parameters": {"type": "object", "properties": {"ticket": {"type": "string"}}},
}
SUMMARY = {"type": "object", "properties": {"reasoning": {"type": "string"}, "answer": {"type": "string"}}}

client = httpx.AsyncClient(base_url=os.environ["OPENAI_BASE_URL"], timeout=120, verify=False)


def open_ticket(subject, priority=1):
    began = time.perf_counter()
    ticket = f"CMP-{random.randint(100_000, 999_999)}"
    database = sqlite3.connect(DATABASE)
    database.execute("create table if not exists tickets (id, subject)")
    database.execute("insert into tickets values (?, ?)", (ticket, subject))
    database.commit()
    database.close()
    expires = datetime.now(UTC) + timedelta(days=30)
    return {
        "ticket": ticket,
        "trace": str(uuid.uuid4()),
        "price": PRICE,
        "policy": "POL-2041",
        "expires": expires.isoformat(),
        "response_time": time.perf_counter() - began,
    }


def close_ticket(ticket):
    database = sqlite3.connect(DATABASE)
    found = database.execute("select count(*) from tickets where id = ?", (ticket,)).fetchone()[0]
    database.close()
    return {"ticket": ticket, "closed": bool(found)}


TOOLS = {"open_ticket": open_ticket, "close_ticket": close_ticket}


async def ask(messages, **parameters):
    headers = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    body = {"model": MODEL, "messages": messages, "temperature": 0, **parameters}
    reply = await client.post("/chat/completions", json=body, headers=headers)
    reply.raise_for_status()
    return reply.json()["choices"][0]["message"]


async def summarise(text, reader):
    messages = [{"role": "user", "content": f"Summarise for the {reader}: {text}"}]
    schema = {"type": "json_schema", "json_schema": {"name": "summary", "schema": SUMMARY}}
    return (await ask(messages, response_format=schema))["content"]


async def work(text):
    prompt = f"You run a help desk. It is {datetime.now().isoformat()}. Be brief."
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": text}]
    tools = [{"type": "function", "function": tool} for tool in (OPEN_TICKET, CLOSE_TICKET)]
    for _ in range(5):
        message = await ask(messages, tools=tools)
        messages.append(message)
        if not message.get("tool_calls"):
            break
        for call in message["tool_calls"]:
            result = TOOLS[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
    readers = ("customer", "manager", "auditor")
    summaries = await asyncio.gather(*(summarise(message["content"], reader) for reader in readers))
    return " ".join([message["content"], *summaries])


async def answer(text):
    return await work(text)
