import json

import pytest

from hango_eval.llm.formats import FORMATS
from hango_eval.llm.prices import base_name, cost_micro_cents
from hango_eval.llm.wire import Completion, Tokens

TOKENS = Tokens(1000, 100, cache_read=400)
# Haiku 4.5 lists at $1, $5 and $0.10 a million, and one dollar a million is 100 micro-cents a token.
HAIKU = 600 * 100 + 100 * 500 + 400 * 10


def cost(model, tokens=TOKENS, billed=None, **options):
    return cost_micro_cents(Completion(model=model, tokens=tokens, billed_dollars=billed), **options)


@pytest.mark.parametrize("name", ["{}", "{}-20251001", "anthropic/{}", "anthropic:{}"])
@pytest.mark.parametrize("url", [None, "http://127.0.0.1:1/v1", "https://api.anthropic.com"])
def test_the_list_price_however_the_model_is_spelt(name, url):
    assert cost(name.format("claude-haiku-4-5"), url=url) == HAIKU


def test_writing_to_the_cache_costs_more_the_longer_it_is_kept():
    assert cost("claude-haiku-4-5", Tokens(100, 0, cache_write=100, cache_write_1h=40)) == 60 * 125 + 40 * 200


def test_the_model_that_answered_is_priced():
    assert cost("claude-haiku-4-5", asked_model="my-alias") == HAIKU
    assert cost(None, asked_model="claude-haiku-4-5") == HAIKU
    assert cost("in-house", asked_model="claude-haiku-4-5") is None


def test_what_is_unknown_is_not_zero():
    assert cost("in-house") is cost(None) is cost("claude-haiku-4-5", Tokens()) is None
    assert cost("claude-haiku-4-5", Tokens(10, 1, cache_read=20)) is None


def test_ones_own_price_comes_first_and_then_what_a_router_billed():
    assert cost("claude-haiku-4-5", billed=0.5) == 50_000_000
    assert cost("Lab/In-House-2026-01-31", billed=0.5, own={"in-house": (2, 10)}) == 1000 * 200 + 100 * 1000
    assert cost("other", asked_model="alias", own={"alias": (1, 5, 0.1)}) == HAIKU
    assert cost("claude-haiku-4-5", own={"claude-haiku-4-5": (0, 0)}) == 0


def chat_cost(model, url="http://localhost:4000/v1", **usage):
    usage = {"prompt_tokens": 100_000, "completion_tokens": 0} | usage
    reply = {"model": model, "choices": [{"message": {}}], "usage": usage}
    return cost_micro_cents(FORMATS["openai"].read_reply(200, json.dumps(reply).encode()), url=url)


def test_each_hosts_names_for_the_cache():
    for_an_hour = {
        "cache_creation_tokens": 100_000,
        "cache_creation_token_details": {"ephemeral_1h_input_tokens": 100_000},
    }
    assert chat_cost("claude-haiku-4-5", prompt_tokens_details=for_an_hour) == 20_000_000
    assert chat_cost("claude-haiku-4-5", prompt_tokens_details={"cache_write_tokens": 100_000}) == 12_500_000
    for key in ("prompt_cache_hit_tokens", "cached_tokens", "cache_read_input_tokens"):
        assert chat_cost("claude-haiku-4-5", **{key: 100_000}) == 1_000_000


def test_groq_streams_its_usage_apart():
    chunk = {
        "choices": [{"finish_reason": "stop"}],
        "x_groq": {"usage": {"prompt_tokens": 3, "completion_tokens": 4}},
    }
    assert FORMATS["openai"].read_reply(200, f"data: {json.dumps(chunk)}\n\n".encode()).tokens == Tokens(3, 4)


@pytest.mark.parametrize(
    "usage",
    [
        {"cost": 0.5},
        {"estimated_cost": 0.5},
        {"cost": {"total_cost": 0.5}},
        {"cost_in_usd_ticks": 5 * 10**9},
        {"cost": 0.125, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.375}},
    ],
)
def test_what_a_host_says_that_it_billed(usage):
    assert chat_cost("claude-haiku-4-5", **usage) == 50_000_000


def test_fast_mode_is_never_priced_as_standard():
    def priced(model, speed):
        reply = {
            "model": model,
            "content": [],
            "usage": {"input_tokens": 1000, "output_tokens": 0, "speed": speed},
        }
        return cost_micro_cents(FORMATS["anthropic"].read_reply(200, json.dumps(reply).encode()))

    assert priced("claude-opus-4-8", "fast") == 2 * priced("claude-opus-4-8", "standard")
    assert priced("claude-haiku-4-5", "fast") is None


def test_audio_has_its_own_price():
    assert chat_cost("gpt-audio", prompt_tokens_details={"audio_tokens": 100_000}) > 2 * chat_cost(
        "gpt-audio"
    )


@pytest.mark.parametrize(
    "model", ["deepseek-r1:7b", "deepseek-ai/DeepSeek-R1", "gpt-oss-20b", "mistral:latest"]
)
def test_a_model_that_anyone_can_serve_has_a_price_only_at_a_known_host(model):
    assert chat_cost(model) is chat_cost(model, "https://gpu.internal/v1") is None
    assert chat_cost("gpt-4o", "http://localhost:11434/v1") is None
    assert chat_cost("openai/gpt-oss-20b", "https://api.groq.com/openai/v1") > 0
    assert chat_cost("deepseek-chat") > 0


def test_a_bedrock_id_decides_the_price():
    def at(name):
        return cost("claude-haiku-4-5-20251001", asked_model=name)

    assert at("global.anthropic.claude-haiku-4-5-20251001-v1:0") == HAIKU
    assert at("bedrock/eu.anthropic.claude-haiku-4-5-20251001-v1:0") == round(HAIKU * 1.1)
    assert at("us.anthropic.claude-not-listed-v1:0") is None
    assert cost(None, asked_model="arn:aws:bedrock:us-east-1:1:application-inference-profile/a1") is None


@pytest.mark.parametrize(
    "names",
    [
        ["claude-sonnet-4-0", "claude-sonnet-4-20250514", "claude-sonnet-4@20250514"],
        ["claude-sonnet-4-5", "anthropic/claude-sonnet-4.5", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"],
        ["gemini-2.0-flash", "models/gemini-2.0-flash-001", "publishers/google/models/gemini-2.0-flash"],
    ],
)
def test_one_model_has_one_base_name(names):
    assert len(set(map(base_name, names))) == 1


def test_other_models_keep_their_own_names():
    names = [
        "claude-sonnet-4",
        "claude-sonnet-4-5",
        "amazon.titan-embed-text-v1",
        "amazon.titan-embed-text-v2:0",
    ]
    names += ["llama3:8b", "llama3:70b", "text-embedding-004", "text-embedding-005"]
    assert len(set(map(base_name, names))) == len(names)
