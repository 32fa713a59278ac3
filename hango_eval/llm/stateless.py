"""Routes at which a model measures its input and writes no reply: embeddings, reranking, counting tokens.

They count in tokens and cost, and are recorded and replayed, but they are not turns of the agent's.
"""

from collections.abc import Iterator
from typing import Any, ClassVar

from hango_eval._util import jsonio
from hango_eval._util.jsonio import Json
from hango_eval.llm import wire
from hango_eval.llm.wire import Completion, Part, Request, Tokens, WireFormat


class StatelessFormat(WireFormat):
    """A format with no conversation, such as embeddings. Its calls count only in tokens and cost."""

    is_turn = False
    input_keys: ClassVar[tuple[str, ...]]
    """The keys that hold what the model is given. A body with none of them is not in this format."""

    def parse_request(self, body: Json, path: str) -> Request:
        if not body.keys() & set(self.input_keys):
            raise LookupError(self.input_keys)
        in_path = self.model_in(path)
        apart = self.input_keys if in_path else ("model", *self.input_keys)
        request = wire.begin_request(in_path or body.get("model"), body, apart)
        request.is_turn = False
        for key in self.input_keys:
            request.parts += [Part("message", key, piece, _text(piece)) for piece in _pieces(body.get(key))]
        return request

    def fold(self, events: Iterator[Json]) -> Json:
        if next(events, None) is None:
            raise wire.broke_off()
        raise TypeError("these routes do not stream")


class TokenCount(StatelessFormat):
    """Asks how long a request would be. No vendor charges for it."""

    input_keys: ClassVar[tuple[str, ...]] = ("system", "instructions", "tools", "messages", "input")

    def parse_reply(self, document: Json) -> Completion:
        if not document.keys() & {"input_tokens", "inputTokens", "totalTokens", "tokensInfo"}:
            raise LookupError("input_tokens")
        return free()


def free() -> Completion:
    return Completion(tokens=Tokens(0, 0), billed_dollars=0)


def _pieces(given: Any) -> list[Any]:
    """Each item of a list, still in a list so that it differs from the item given alone."""
    if isinstance(given, list) and given and not isinstance(given[0], int):  # Integers are one text's tokens.
        return [[item] for item in given]
    return [given] if given else []


def _text(piece: Any) -> str:
    # LangChain sends each text as thousands of token numbers, which nobody could read.
    if isinstance(piece, list) and isinstance(piece[0], int | list):
        return ""
    return "\n".join(jsonio.leaves(piece))
