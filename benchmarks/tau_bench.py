"""Imports tau-bench's real conversations as tasks, and runs them with an agent whose tools all raise.

    python -m benchmarks.tau_bench path/to/tau-bench/historical_trajectories/gpt-4o-airline.json

The conversations are by Sierra Research (https://github.com/sierra-research/tau-bench, MIT licence).
The model is a stand-in that says what each one's model said, and only if it was given the same results.
"""

import json
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.support.builders import attempts_by_task
from tests.support.process import Cli
from tests.support.scripted_model import Say
from tests.support.strict_model import StrictModel

AGENT = """
import json, os, urllib.request

TOOLS = [{"type": "function", "function": {"name": name}} for name in json.load(open("tools.json"))]
HISTORIES = {}


def answer(text, case):
    messages = HISTORIES.setdefault(case.nonce, [])
    messages.append({"role": "user", "content": text})
    fields = {"model": "gpt-4o", "messages": messages, "tools": TOOLS, "user": case.task.id}
    body = json.dumps(fields).encode()
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
    with urllib.request.urlopen(request) as reply:
        message = json.load(reply)["choices"][0]["message"]
    if message.get("tool_calls"):
        raise RuntimeError("a real tool was called")
    messages.append(message)
    return message["content"]
"""


def following(conversations):
    """A script that gives each task's next reply. `conversations` is by task."""

    def script(asked):
        real = conversations[asked.body["user"]]
        sent = asked.body["messages"]
        if results_in(sent) != results_in(real[: len(sent)]):
            raise ValueError(f"{asked.body['user']}: the model was given other results")
        if len(sent) == len(real):
            return "Goodbye."
        reply = real[len(sent)]
        functions = [call["function"] for call in reply.get("tool_calls") or ()]
        return Say(reply["content"] or "", [(each["name"], each["arguments"]) for each in functions])

    return script


def results_in(messages):
    return [message["content"] for message in messages if message["role"] == "tool"]


def main(source):
    trajectories = [record["traj"][1:] for record in json.loads(source.read_bytes())]
    tools = {
        message["name"] for messages in trajectories for message in messages if message["role"] == "tool"
    }
    with tempfile.TemporaryDirectory() as name, StrictModel(key=None) as model:
        folder = Path(name)
        cli = Cli(folder)
        (folder / "agent.py").write_text(AGENT)
        (folder / "tools.json").write_text(json.dumps(sorted(tools)))

        started = time.monotonic()
        paths = cli("add", "--from", source, "--target", "agent.py:answer").stdout.split()
        print(
            f"{len(paths)} tasks from {len(trajectories)} conversations in {time.monotonic() - started:.1f}s"
        )

        model.script = following(dict(zip((Path(path).stem for path in paths), trajectories, strict=True)))
        cli("run", "--max-attempts", 1, env=model.env, timeout=900)
        attempts = [attempt for each in attempts_by_task(folder).values() for attempt in each]
        print(dict(Counter(attempt["status"] for attempt in attempts)))
        calls = sum(len(attempt["tools"] or ()) for attempt in attempts)
        print(f"{calls:,} stubbed calls, {len(model.asked):,} model calls, {len(model.refusals)} refused")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
