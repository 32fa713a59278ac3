"""The scripted model's embeddings and token counts. Every text is `TOKENS_A_TEXT` long."""

import re

from tests.support.http_server import Response

TOKENS_A_TEXT = 5
VECTOR = [0.5, 0.25, 0.125]


def answer(request):
    """None for any other route."""
    for route, write in _WRITERS.items():
        if request.method == "POST" and re.search(route, request.path):
            return write(request.json)
    return None


def _openai(body):
    texts = body["input"] if isinstance(body["input"], list) else [body["input"]]
    data = [{"object": "embedding", "index": index, "embedding": VECTOR} for index in range(len(texts))]
    usage = dict.fromkeys(("prompt_tokens", "total_tokens"), TOKENS_A_TEXT * len(texts))
    return Response(200, {"object": "list", "data": data, "model": body.get("model"), "usage": usage})


def _gemini(body):
    usage = {"promptTokenCount": TOKENS_A_TEXT * len(body["requests"])}
    return Response(
        200, {"embeddings": [{"values": VECTOR} for _ in body["requests"]], "usageMetadata": usage}
    )


def _one_for_gemini(body):
    return Response(
        200, {"embedding": {"values": VECTOR}, "usageMetadata": {"promptTokenCount": TOKENS_A_TEXT}}
    )


def _vertex(body):
    embeddings = {"values": VECTOR, "statistics": {"token_count": TOKENS_A_TEXT, "truncated": False}}
    return Response(200, {"predictions": [{"embeddings": embeddings} for _ in body["instances"]]})


def _bedrock(body):
    if "inputText" in body:
        return Response(200, {"embedding": VECTOR, "inputTextTokenCount": TOKENS_A_TEXT})
    headers = {"X-Amzn-Bedrock-Input-Token-Count": TOKENS_A_TEXT * len(body["texts"])}
    return Response(200, {"embeddings": [VECTOR for _ in body["texts"]]}, headers)


_WRITERS = {
    "/embeddings$": _openai,
    ":batchEmbedContents$": _gemini,
    ":embedContent$": _one_for_gemini,
    ":predict$": _vertex,
    "/model/.*embed.*/invoke$": _bedrock,
    "/count_tokens$": lambda body: Response(200, {"input_tokens": TOKENS_A_TEXT}),
    ":countTokens$": lambda body: Response(200, {"totalTokens": TOKENS_A_TEXT}),
    "/count-tokens$": lambda body: Response(200, {"inputTokens": TOKENS_A_TEXT}),
}
