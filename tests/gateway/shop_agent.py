"""An agent for the tests to copy and run, as a Python target or a command. It needs only the stdlib.

The last word of its input names the task. `knobs.json` says, by that name or `*`, how it is to differ.
"""

import datetime
import json
import os
import sys
import threading
import urllib.error
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

KEY = os.environ["OPENAI_API_KEY"]
KNOBS = json.loads(Path("knobs.json").read_text()) if Path("knobs.json").exists() else {}
TOOLS = {"lookup_order": "Finds an order.", "issue_refund": "Refunds an order.", "delegate": "Asks a clerk."}


def post(path, body, knobs):
    url = knobs.get("url", os.environ["OPENAI_BASE_URL"]) + path
    headers = {"Authorization": f"Bearer {KEY}", "X-Request-Id": uuid.uuid4().hex} | knobs.get("headers", {})
    for tries_left in reversed(range(knobs.get("tries", 1))):
        try:
            with urllib.request.urlopen(
                urllib.request.Request(url, json.dumps(body).encode(), headers)
            ) as reply:
                return json.load(reply)
        except urllib.error.HTTPError:
            if not tries_left:
                raise
    return None


def fill(text, folder):
    now = datetime.datetime.now()
    rows = 0
    if "{rows}" in text:
        with Path("rows.txt").open("a") as table:
            table.write("a row\n")
            rows = table.tell()
    values = {"now": now.isoformat(), "today": now.date(), "uuid": uuid.uuid4(), "home": Path.home()}
    return text.format(folder=folder, rows=rows, **values)


def converse(text, knobs, folder):
    described = {name: about for name, about in (TOOLS | knobs.get("tools", {})).items() if about}
    tools = [{"type": "function", "function": {"name": n, "description": d}} for n, d in described.items()]
    system = fill(knobs.get("system", "You help shoppers."), folder)
    messages = [{"role": "system", "content": system}, {"role": "user", "content": text}]
    while True:
        body = {"model": "gpt-4o", "messages": messages, "tools": tools} | knobs.get("body", {})
        messages.append(message := post("/chat/completions", body, knobs)["choices"][0]["message"])
        if not message.get("tool_calls"):
            return message["content"]
        for call in message["tool_calls"]:
            result = fill(knobs.get("result", "shipped"), folder)
            if call["function"]["name"] == "delegate":
                with ThreadPoolExecutor() as pool:
                    request = json.loads(call["function"]["arguments"])["request"]
                    result = pool.submit(converse, request, knobs, folder).result()
            if knobs.get("hasty"):
                return f"It is {result}."
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


def answer(text, folder):
    knobs = KNOBS.get("*", {}) | KNOBS.get(text.split()[-1], {})
    if knobs.get("silent"):
        return "It is shipped."
    if route := knobs.get("also"):
        try:
            post(route, {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi."}]}, knobs)
        except urllib.error.HTTPError as error:
            assert error.code in (400, 401, 404)
    said = []
    try:
        if knobs.get("thread"):
            (thread := threading.Thread(target=lambda: said.append(converse(text, knobs, folder)))).start()
            thread.join()
        else:
            said.append(converse(text, knobs, folder))
    except OSError:
        if not knobs.get("swallow"):
            raise RuntimeError("something went wrong") from None
        return "Sorry."
    for _ in range(knobs.get("again", 0)):
        converse(text, knobs, folder)
    if knobs.get("crash"):
        raise ValueError("after the last reply")
    return said[0] + knobs.get("suffix", "")


if __name__ == "__main__":
    sys.tracebacklimit = 0
    print(answer(sys.stdin.read(), os.environ["HANGO_EVAL_FOLDER"]))
