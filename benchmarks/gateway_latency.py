"""What watching adds to one model call: `python -m benchmarks.gateway_latency`.

An agent under the real command line calls a local endpoint that answers at once, by turns where the gateway
sees it and where it does not. The figure is the difference of the two medians.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

import click

from tests.support.builders import attempts_by_task, write_json
from tests.support.http_server import StandIn
from tests.support.model_replies import Say, render
from tests.support.process import Cli

AGENT = """
import json, os, statistics, sys, time
import httpx

def answer(text):
    calls, kilobytes, stream = json.loads(text)
    messages = [{"role": "user", "content": "word " * 200} for _ in range(kilobytes)]
    body = json.dumps({"model": "gpt-4o", "messages": messages, "stream": stream}).encode()
    headers = {"x-stream": str(stream)}
    base = os.environ["OWN_URL" if "in-code" in sys.argv else "OPENAI_BASE_URL"]
    # Unwatched calls must not go through the gate's proxy either.
    ways = {
        f"{base}/chat/completions": httpx.Client(headers=headers),
        os.environ["UNWATCHED_URL"]: httpx.Client(headers=headers, trust_env=False),
    }
    seconds = {url: [] for url in ways}
    for url in [*ways] * calls:
        time.sleep(0.002 + kilobytes / 20_000)  # For a tool to run.
        began = time.perf_counter()
        ways[url].post(url, content=body).raise_for_status()
        seconds[url].append(time.perf_counter() - began)
    return json.dumps([1000 * statistics.median(seconds[url]) for url in ways])

if __name__ == "__main__":
    print(answer(sys.stdin.read()))
"""
TARGETS = {
    "python": "agent.py:answer",
    "command": {"command": [sys.executable, "agent.py"]},
    "command, address in code": {"command": [sys.executable, "agent.py", "in-code"]},
}
LOADS = {"10 kB": (10, False), "10 kB, streamed": (10, True), "100 kB": (100, False), "1 MB": (1000, False)}


class Endpoint(StandIn):
    def handle(self, request):
        self.requests.clear()
        body = {"model": "gpt-4o", "stream": request.headers["x-stream"] == "True"}
        return render("openai", body, Say("word " * 100))


@click.command()
@click.option("--calls", default=200, show_default=True, help="Of each kind, for each figure.")
@click.option("--replay", is_flag=True, help="Record the calls too.")
def main(calls, replay):
    with tempfile.TemporaryDirectory() as name, Endpoint() as endpoint:
        folder = Path(name)
        (folder / "agent.py").write_text(AGENT)
        cases = [(kind, load) for kind in TARGETS for load in LOADS]
        for number, (kind, load) in enumerate(cases):
            task = {"id": f"t{number}", "target": TARGETS[kind], "input": json.dumps([calls, *LOADS[load]])}
            checks = [{"kind": "max_turns", "value": calls}]
            write_json(folder / f"evals/tasks/t{number}.json", task | {"checks": checks})
        env = {"OPENAI_BASE_URL": f"{endpoint.url}/v1", "UNWATCHED_URL": f"{endpoint.url}/unwatched"}
        env["OWN_URL"] = env["OPENAI_BASE_URL"]
        done = Cli(folder)("run", "--concurrency", 1, *["--replay"] * replay, env=env, timeout=3600)
        assert done.returncode == 0, done.stderr
        attempts = attempts_by_task(folder)
    print("| Target | Request | Unwatched | Added |\n|---|---|--:|--:|")
    added = []
    for number, (kind, load) in enumerate(cases):
        [attempt] = attempts[f"t{number}"]
        assert attempt["turns"] == calls, attempt
        watched, unwatched = json.loads(attempt["final_text"])
        added.append(watched - unwatched)
        print(f"| {kind} | {load} | {unwatched:.2f} ms | {added[-1]:.2f} ms |")
    print(f"\nMedian added: {statistics.median(added):.2f} ms")


if __name__ == "__main__":
    main()
