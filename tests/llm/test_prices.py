import pytest

from hango_eval.llm.prices import cost_micro_cents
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
