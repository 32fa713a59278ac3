"""A hango stand-in that costs as little as Python allows, so that clients are what is measured.

An agent's definition may hold `seconds`, `events` (in its stream) and `padding` (bytes of tool output).
With `counts_calls`, its usage says how many model calls it covers.
"""

import asyncio
import itertools
import json
import sys

AGENTS = {}
SESSIONS = {}
RUNS = {}
NUMBERS = itertools.count()
STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
ENDED = b'id: end\nevent: run.state\ndata: {"state": "succeeded"}\n\n'


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def describe(run):
    state = "succeeded" if run["ended"] else "running"
    return {"id": run["id"], "session_id": run["session"], "state": state, "trace_id": run["id"].zfill(32)}


def messages(run):
    call = {"id": "c1", "name": "write_file", "arguments": {"file_path": "/a.txt", "content": "teal"}}
    output = "Updated /a.txt" + "x" * run["agent"].get("padding", 0)
    said = [
        {"role": "user", "content": run["input"]},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": output, "tool_call_id": "c1", "is_error": False},
        {"role": "assistant", "content": "The note is saved. Done."},
    ]
    return [{"id": str(index), "run_id": run["id"], **message} for index, message in enumerate(said)]


def usage(run):
    totals = {"input_tokens": 90, "output_tokens": 30, "cost_micro_cents": 5000}
    if not run:
        return dict.fromkeys(totals, 0)
    return totals | {"model_calls": 2} if run["agent"].get("counts_calls") else totals


def end(run):
    run["ended"] = True
    for transport in run.pop("listeners"):
        transport.write(chunk(ENDED) + b"0\r\n\r\n")


def start(session, text):
    agent = SESSIONS[session]["agent"]
    run = {"id": str(next(NUMBERS)), "session": session, "agent": agent, "input": text}
    RUNS[run["id"]] = SESSIONS[session]["run"] = run
    run.update(ended=not agent.get("seconds"), listeners=[])
    if not run["ended"]:
        asyncio.get_running_loop().call_later(agent["seconds"], end, run)
    return run


def answer(method, target, body):
    path, _, query = target.partition("?")
    match method, *path.split("/")[2:]:
        case ("POST", "agents") | ("PUT", "agents", _):
            if method == "POST" and body["slug"] in AGENTS:
                return 409, {"error": {"message": "the slug exists"}}
            AGENTS[body["slug"]] = body
            return 200, {"id": body["slug"], "slug": body["slug"]}
        case "POST", "sessions":
            SESSIONS[session := str(next(NUMBERS))] = {"agent": AGENTS[body["agent_id"]]}
            return 201, {"id": session}
        case "POST", "sessions", session, "runs":
            return 202, describe(start(session, body["input"]))
        case "GET", "runs", run_id:
            return 200, describe(RUNS[run_id])
        case "GET", "sessions", session, "messages":
            return 200, {"data": messages(SESSIONS[session]["run"]), "next_cursor": None}
        case "GET", "usage":
            return 200, usage(RUNS.get(query.removeprefix("run_id=")))
    return 404, {"error": {"message": "no such route"}}


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport
        self.buffer = b""

    def data_received(self, data):
        self.buffer += data
        head, whole, body = self.buffer.partition(b"\r\n\r\n")
        length = head.lower().partition(b"content-length:")[2].partition(b"\r")[0]
        if not whole or len(body) < int(length or 0):
            return
        self.buffer = b""
        method, target, _ = head.decode().split(" ", 2)
        if target.endswith("/events"):
            self.stream(RUNS[target.split("/")[3]])
            return
        status, document = answer(method, target, json.loads(body) if body else None)
        reply = json.dumps(document).encode()
        head = b"HTTP/1.1 %d OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
        self.transport.write(head % (status, len(reply)) + reply)

    def stream(self, run):
        token = b'id: %d\nevent: token\ndata: {"text": "word"}\n\n'
        opening = STREAM_HEAD + chunk(b"".join(token % n for n in range(run["agent"].get("events", 3))))
        self.transport.write(opening + (chunk(ENDED) + b"0\r\n\r\n" if run["ended"] else b""))
        if not run["ended"]:
            run["listeners"].append(self.transport)


async def main():
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0, backlog=1024)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await asyncio.to_thread(sys.stdin.read)  # Ends with the process that started it.


if __name__ == "__main__":
    asyncio.run(main())
