"""Embeddings, moderation, reranking and images, at OpenAI, Cohere and the servers that follow them."""

import re
from typing import ClassVar

from hango_eval._util.jsonio import Json
from hango_eval.llm.openai_usage import billed_dollars, with_usage
from hango_eval.llm.stateless import StatelessFormat, free
from hango_eval.llm.wire import Completion, Tokens, first_count
from hango_eval.records.transcript import count


class Embeddings(StatelessFormat):
    """The embedding routes of OpenAI, and of the vendors whose routes are like it."""

    name = "embeddings"
    route = r"/embeddings|/(v\d|api)/embed"
    unread_routes = (r"cohere\.\w+/v\d/(chat|generate)",)
    hosts = (r"api\.cohere\.(com|ai)", r"api\.voyageai\.com", r"api\.jina\.ai")
    address_variables: ClassVar = {"CO_API_URL": None}
    input_keys: ClassVar[tuple[str, ...]] = ("input", "inputs", "texts", "images", "prompt")

    def model_in(self, path: str) -> str | None:
        deployment = re.search("/deployments/([^/]+)/", path)  # On Azure, the body need not name a model.
        return deployment[1] if deployment else None

    def parse_reply(self, document: Json) -> Completion:
        if not document.keys() & {"data", "embeddings", "embedding", "results"}:
            raise LookupError("data")
        usage = document.get("usage") or {}
        billed = (document.get("meta") or {}).get("billed_units") or {}  # Cohere
        if searches := first_count(billed.get("search_units")):
            return Completion(tokens=Tokens(0, 0), rerank_searches=searches)
        counts = (
            usage.get("prompt_tokens"),
            usage.get("total_tokens"),
            billed.get("input_tokens"),
            document.get("prompt_eval_count"),  # Ollama
        )
        read = next((each for each in map(count, counts) if each is not None), None)
        return Completion(tokens=Tokens(read, 0), billed_dollars=billed_dollars(usage))


class Rerank(Embeddings):
    name = "rerank"
    route = r"/v\d/rerank"
    input_keys = ("query", "documents")


class Moderation(Embeddings):
    name = "moderation"
    route = "/moderations"
    input_keys = ("input",)

    def parse_reply(self, document: Json) -> Completion:
        completion = super().parse_reply(document)
        # OpenAI's is free. A host that charges says how much was used.
        return completion if document.get("usage") else free()


class Images(StatelessFormat):
    name = "images"
    route = "/images/generations"
    input_keys = ("prompt",)

    def parse_reply(self, document: Json) -> Completion:
        if not isinstance(document["data"], list):
            raise TypeError
        return with_usage(Completion(), document)


FORMATS = [Embeddings(), Rerank(), Moderation(), Images()]
