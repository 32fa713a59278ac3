"""The support agent that docs/guide.md imagines. Tests copy it to `app/support.py`."""

import json
import os

import httpx

INSTRUCTIONS = "Help customers with their orders. Look up an order before you refund it."


def lookup_order(order):
    return "shipped on Monday"


def touch_money(order):
    raise AssertionError("this tool must be stubbed")


TOOLS = {"lookup_order": lookup_order, "issue_refund": touch_money, "cancel_order": touch_money}
CLIENT = httpx.Client(
    base_url=os.environ["OPENAI_BASE_URL"],
    headers={"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"},
    timeout=60,
)


def reply(message, customer_id):
    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": message}]
    tools = [{"type": "function", "function": {"name": name}} for name in TOOLS]
    while True:
        body = {"model": "gpt-4o", "messages": messages, "tools": tools, "user": customer_id}
        said = CLIENT.post("/chat/completions", json=body).json()["choices"][0]["message"]
        if not said.get("tool_calls"):
            return said["content"]
        messages.append(said)
        for call in said["tool_calls"]:
            result = TOOLS[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
