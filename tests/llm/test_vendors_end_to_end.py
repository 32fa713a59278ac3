"""Agents on Gemini, Vertex and Bedrock, with embeddings, are observed and replayed."""

import gzip
import shutil
from pathlib import Path

import pytest

from tests.gateway.shop import SHIPPED, Shop
from tests.support.scripted_model import OVERLOADED_IN_A_200, RATE_LIMITED

GEMINI = 2 * (30 * 30 + 7 * 250) + 5 * 15
HAIKU = 2 * (30 * 100 + 7 * 500) + 5 * 2
# Micro-cents for two replies and one embedding.
SDKS = {"gemini": GEMINI, "vertex": GEMINI, "async_gemini": GEMINI}
SDKS |= {"converse": HAIKU, "invoke": HAIKU, "claude_on_vertex": HAIKU}
COSTS = {sdk + mode: cost for sdk, cost in SDKS.items() for mode in ("", "-streamed")}
TWICE = ("--repeat", 2, "--max-attempts", 2)


@pytest.fixture
def shop(cli, model):
    shop = Shop(cli, model)
    shutil.copy(Path(__file__).with_name("vendor_agents.py"), shop.root)
    for name in COSTS:
        called = {"kind": "tool_called", "value": "lookup_order", "arguments": {"order": name}}
        shop.task(name, called, SHIPPED, target="vendor_agents.py:answer")
    return shop


@pytest.fixture
def env(model):
    vertex = dict.fromkeys(("GOOGLE_VERTEX_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL"), model.url)
    return model.gemini_env | model.bedrock_env | vertex


def test_they_are_observed_and_replay_until_their_input_differs(shop, env, frameworks_python):
    options = ("--python", frameworks_python, *TWICE)

    shop.record(*options, env=env)
    keys = ("status", "tools", "turns", "tokens", "cost_micro_cents")
    seen = {name: [shop.attempt(name)[key] for key in keys] for name in COSTS}
    assert seen == {name: ["passed", ["lookup_order"], 2, 79, cost] for name, cost in COSTS.items()}
    assert b"Fjordpost" not in gzip.decompress((shop.results / "main.replay").read_bytes())

    shop.model.requests.clear()
    shop.gate(*options, env=env)
    assert (shop.cleared, shop.model.requests) == (set(COSTS), [])

    shop.gate(*options, env=env | {"STATUS": "shipped late"})
    assert {name: shop.differences(name) for name in COSTS} == {
        name: [("tool_result", "lookup_order")] for name in COSTS
    }


def test_a_providers_error_is_not_the_agents(shop, env, frameworks_python):
    shop.model.script = lambda asked: OVERLOADED_IN_A_200 if asked.streamed else RATE_LIMITED

    shop.run("--python", frameworks_python, "--max-attempts", 1, "--concurrency", 16, env=env, exits=3)

    assert {name: shop.attempt(name).get("owner") for name in COSTS} == dict.fromkeys(COSTS, "provider")
    assert shop.paid == set(COSTS)
