"""What it takes to record long conversations: `python -m benchmarks.long_recording`.

Each attempt makes many model calls, and each call repeats the whole conversation. The CPU time is that of the
gate and the agent together, and the memory is that of the larger of them. The model runs in this process.
"""

import resource
import tempfile
from pathlib import Path

import click

from tests.support.builders import write_json
from tests.support.model_replies import Say
from tests.support.process import Cli
from tests.support.scripted_model import ScriptedModel

ATTEMPTS = 6
AGENT = """
import json, os, urllib.request, uuid

TOOLS = [{"type": "function", "function": {"name": "look_up", "description": "Finds a case."}}]

def answer(text):
    messages = [{"role": "system", "content": "Work through the cases."}, {"role": "user", "content": text}]
    while True:
        body = json.dumps({"model": "gpt-4o", "messages": messages, "tools": TOOLS}).encode()
        headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
        with urllib.request.urlopen(request) as reply:
            message = json.load(reply)["choices"][0]["message"]
        if not message.get("tool_calls"):
            return message["content"]
        result = f"Case {len(messages)} is open." + (f" Receipt {uuid.uuid4()}." if os.environ["IDS"] else "")
        call_id = message["tool_calls"][0]["id"]
        messages += [message, {"role": "tool", "tool_call_id": call_id, "content": result}]
"""


@click.command()
@click.option("--calls", default=500, show_default=True, help="Model calls in each attempt.")
@click.option(
    "--ids", is_flag=True, help="Put a fresh id in each tool result, so that every attempt is checked."
)
def main(calls, ids):
    sent = 0

    def script(asked):
        nonlocal sent
        sent += len(asked.request.body)
        model.asked.clear()
        model.requests.clear()
        done = len(asked.results)
        return Say(calls=[("look_up", {"case": done})]) if done < calls - 1 else "Solved."

    with tempfile.TemporaryDirectory() as name, ScriptedModel(script) as model:
        folder = Path(name)
        (folder / "agent.py").write_text(AGENT)
        check = {"kind": "final_contains", "value": "Solved"}
        task = {"id": "long", "target": "agent.py:answer", "input": "Begin.", "checks": [check]}
        write_json(folder / "evals/tasks/long.json", task)
        options = ("--record", "--replay", "--max-attempts", ATTEMPTS, "--timeout", "1h")
        with Cli(folder).start("run", *options, env=model.env | {"IDS": "1" * ids}) as process:
            _, errors = process.communicate()
        assert process.returncode == 0, errors
        size = (folder / "evals/results/local.replay").stat().st_size
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{ATTEMPTS} attempts of {calls} calls sent {sent / 1e6:.0f} MB, recorded in {size / 1e3:.0f} kB.")
    print(f"That took {used.ru_utime + used.ru_stime:.1f} s of CPU and {used.ru_maxrss / 1024:.0f} MB.")


if __name__ == "__main__":
    main()
