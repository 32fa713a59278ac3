"""What real frameworks send is the same in a fresh process, so their recordings replay."""

import gzip
import itertools
import shutil
from pathlib import Path

import pytest

HERE = Path(__file__).parent
APIS = ("openai", "responses", "anthropic")
AGENTS = {
    f"{framework}_{api}{mode}": (api, bool(mode))
    for framework, api, mode in itertools.product(
        ("pydantic_ai", "agents_sdk", "langchain"), APIS, ("", "_streamed")
    )
    if (framework, api) != ("agents_sdk", "anthropic")
}
NO_KEYS = {"OPENAI_API_KEY": "", "ANTHROPIC_API_KEY": ""}
TWICE = ("--repeat", 2, "--max-attempts", 2)


def test_each_framework_replays_over_each_api_until_a_tool_changes(shop, model, frameworks_python):
    shutil.copy(HERE / "framework_agents.py", shop.root)
    for name in AGENTS:
        steps = [{"input": f"Find {name}"}, {"input": f"And again {name}"}]
        called = {"kind": "tool_called", "value": "lookup_order"}
        shop.task(name, called, target=f"framework_agents.py:{name}", input=None, steps=steps)
    options = ("--python", frameworks_python, *TWICE)

    shop.record(*options)
    assert {a.input.split()[-1]: (a.api, bool(a.body.get("stream"))) for a in model.asked} == AGENTS
    assert {attempt["status"] for task in shop.tasks.values() for attempt in task["attempts"]} == {"passed"}
    recording = gzip.decompress((shop.results / "main.replay").read_bytes()).decode()
    assert "It is shipped." in recording
    assert "Fjordpost" not in recording and "consignment" not in recording

    shop.gate(*options, env=NO_KEYS)
    assert (shop.cleared, model.asked) == (set(AGENTS), [])

    shop.gate(*options, env={"TOOL_DESCRIPTION": "Finds a parcel."})
    assert (shop.cleared, shop.paid) == (set(), set(AGENTS))
    assert [shop.differences(name) for name in AGENTS] == [[("tool", "lookup_order")]] * len(AGENTS)


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_a_node_command_replays_unless_a_secret_was_split_across_its_stream(shop, model):
    secret = "tok-4f9a1c77e2b04d5d9c31"
    for name in ("plain", "leaky"):
        shop.task(name, target={"command": ["node", str(HERE / "streaming_agent.mjs")]})
    model.script = lambda asked: f"shipped {secret}" if "leaky" in asked.input else "It has shipped."
    env = {"SHOP_API_TOKEN": secret}

    shop.record(*TWICE, env=env)
    assert shop.tasks["leaky"]["replay"]["not_recorded"] == "secret"
    assert secret[-8:] not in gzip.decompress((shop.results / "main.replay").read_bytes()).decode()

    shop.gate(*TWICE, env=env)
    assert (shop.cleared, shop.paid) == ({"plain"}, {"leaky"})
