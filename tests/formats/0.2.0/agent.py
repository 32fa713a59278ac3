import json
import os
import urllib.request

TOOLS = [{"type": "function", "function": {"name": "lookup_order", "description": "Finds an order."}}]


def ask(messages):
    body = json.dumps({"model": "gpt-4o", "messages": messages, "tools": TOOLS}).encode()
    headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
    with urllib.request.urlopen(request) as reply:
        return json.load(reply)["choices"][0]["message"]


def answer(text):
    messages = [{"role": "user", "content": text}]
    while calls := (message := ask(messages)).get("tool_calls"):
        messages += [message, {"role": "tool", "tool_call_id": calls[0]["id"], "content": "shipped"}]
    return message["content"]
