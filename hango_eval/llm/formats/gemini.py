"""Gemini's API, at Google and on Vertex AI, and the other vendors' models that Vertex serves.

Google reads each key in camelCase or in snake_case, and a lone object in place of a list.
Clients make use of both.
"""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar
from urllib.parse import unquote

from hango_eval._util import jsonio
from hango_eval._util.jsonio import Json
from hango_eval._util.text import json_text
from hango_eval.llm import wire
from hango_eval.llm.conversation import ChatMessage, ConversationFormat, role_of
from hango_eval.llm.formats.chat_completions import ChatCompletions
from hango_eval.llm.formats.messages import Messages
from hango_eval.llm.framing import Framing, JsonArray
from hango_eval.llm.stateless import StatelessFormat, TokenCount
from hango_eval.llm.wire import Completion, Part, Request, Stop, Tokens, ToolResult, ToolUse
from hango_eval.records.transcript import count

_COLON = "(?::|%3A)"
_MODEL = f"/(?:models|tunedModels|endpoints)/([^/]+){_COLON}"
_FILTERED = re.compile("SAFETY|RECITATION|BLOCKLIST|PROHIBITED_CONTENT|SPII|MODEL_ARMOR")
_STOPS: dict[Any, Stop] = {None: "end", "STOP": "end", "MAX_TOKENS": "length"}
_AGENTS_OWN_TOOLS = ("function_declarations", "computer_use")
# A result must be an object, so frameworks wrap a tool's text under one of these keys.
_WRAPPING_KEYS = ("output", "result", "return_value", "content", "error")


def _model_in(path: str) -> str | None:
    found = re.search(_MODEL, path, re.IGNORECASE)
    return unquote(found[1]) if found else None


class Gemini(ConversationFormat):
    """Google's generateContent API, as served by the Gemini API and by Vertex AI."""

    name = "gemini"
    route = f"{_MODEL}(stream)?generateContent"
    unread_routes = (
        f"{_COLON}((stream|batch)?generateContent|(stream)?rawPredict|predictLongRunning)",
        r"/v1(alpha|beta)\w*/interactions",
        r"googleapis\.com(:443)?/.*/(interactions|batchPredictionJobs)",
        r"[./]BidiGenerate\w+",
        f"/reasoningEngines/[^/]+{_COLON}(stream)?query",
    )
    hosts = (
        r"generativelanguage\.googleapis\.com",
        r"([a-z0-9-]+-)?aiplatform\.googleapis\.com",
        r"aiplatform\.\w+\.rep\.googleapis\.com",
    )
    address_variables: ClassVar = {
        "GOOGLE_GEMINI_BASE_URL": "https://generativelanguage.googleapis.com",
        "GOOGLE_VERTEX_BASE_URL": None,
    }
    messages_key = "contents"
    tool_choice_path = ("toolConfig", "functionCallingConfig")

    def model_in(self, path: str) -> str | None:
        return _model_in(path)

    def framing(self, body: bytes) -> Framing:
        # Without `alt=sse`, a stream is one JSON array.
        return JsonArray() if re.match(rb"\s*\[", body) else super().framing(body)

    def parse_request(self, body: Json, path: str) -> Request:
        system_key = "system_instruction" if "system_instruction" in body else "systemInstruction"
        request = wire.begin_request(self.model_in(path), body, (system_key, "tools", "contents"))
        if system := body.get(system_key):
            text = system if isinstance(system, str) else _text(_listed(system.get("parts")))
            request.parts.append(Part("system", "system", system, text))
        _read_tools(_listed(body.get("tools")), request)
        hosted = set(request.hosted_tools)
        if _get(body, "cachedContent"):
            hosted.add("cached_content")
        ids = _CallIds()
        for content in _listed(body["contents"]):
            parts = _listed(content.get("parts"))
            if any(_get(part, "fileData") for part in parts):
                hosted.add("file")
            _read_content(content, parts, ids, request)
        request.hosted_state = sorted(hosted)
        return request

    def fold(self, events: Iterator[Json]) -> Json:
        document: Json = {}
        usage: Json = {}
        candidates: dict[Any, Json] = defaultdict(dict)
        parts: dict[Any, list[Json]] = defaultdict(list)
        for event in events:
            document |= event
            usage |= event.get("usageMetadata") or {}
            for candidate in event.get("candidates") or ():
                index = candidate.get("index") or 0
                candidates[index] |= {key: value for key, value in candidate.items() if value}
                parts[index] += (candidate.get("content") or {}).get("parts") or []
        is_finished = candidates and all("finishReason" in each for each in candidates.values())
        if not is_finished and not _is_blocked(document):
            raise wire.broke_off()
        for index, candidate in candidates.items():
            candidate["content"] = {"role": "model", "parts": _with_whole_calls(parts[index])}
        in_order = [candidates[index] for index in sorted(candidates)]
        return document | {"candidates": in_order, "usageMetadata": usage}

    def parse_reply(self, document: Json) -> Completion:
        usage = document.get("usageMetadata") or {}
        completion = Completion(
            id=wire.string(document.get("responseId")),
            model=wire.string(document.get("modelVersion")),
            tokens=_tokens(usage),
            service_tier=wire.string(usage.get("serviceTier")),
        )
        if _is_blocked(document):
            completion.stop = "content_filter"
            return completion
        candidate, *others = document["candidates"]
        finish = candidate.get("finishReason")
        completion.stop = "content_filter" if _FILTERED.search(finish or "") else _STOPS.get(finish, "other")
        completion.text = _text(_parts(candidate))
        completion.tool_calls = _CallIds().calls(_parts(candidate))
        # The agent may act on any candidate, so a tool that only another one calls has been called too.
        named = {call.name for call in completion.tool_calls}
        for other in others:
            completion.tool_calls += [
                call for call in _CallIds().calls(_parts(other)) if call.name not in named
            ]
        _add_hosted_calls(candidate, completion)
        return completion

    def is_own_message(self, message: Json) -> bool:
        return "parts" in message

    def read_messages(self, messages: Sequence[Json]) -> list[ChatMessage]:
        ids = _CallIds()
        read = []
        for content in messages:
            parts = _listed(content.get("parts"))
            role = role_of(content.get("role") or "user")
            calls = ids.calls_in_message(role, parts)
            results = [ids.result(_get(part, "functionResponse")) for part in parts if _is_result(part)]
            read.append(ChatMessage(role, _text(parts), calls, results))
        return read

    def reply_messages(self, reply: Json, request: Json) -> list[Json]:
        parts = _parts(reply["candidates"][0]) if reply.get("candidates") else []
        return [{"role": "model", "parts": [part for part in parts if part != {"text": ""}]}]

    def result_messages(
        self, reply: Sequence[Json], results: Mapping[str, ToolResult], given: Sequence[Json]
    ) -> list[Json]:
        # One message must answer all the calls, in their order.
        left = [part for content in given for part in _listed(content.get("parts"))]
        written = [part["functionCall"] for part in reply[0]["parts"] if "functionCall" in part]
        parts = []
        for call, use in zip(written, self.calls_in(reply), strict=True):
            response: Json | None
            if result := results.get(use.id):
                response = {"response": {"error" if result.failed else "output": result.output}}
            elif (response := _take_response(call, left)) is None:
                continue
            parts.append(
                {"functionResponse": response | {key: call[key] for key in ("name", "id") if key in call}}
            )
        return [{"role": "user", "parts": [*parts, *left]}]

    def without_calls(self, body: bytes, ids: Collection[str]) -> bytes:
        calls = [part for part in _parts(self.whole_reply(body)["candidates"][0]) if "functionCall" in part]
        kept = [part for part, use in zip(calls, _CallIds().calls(calls), strict=True) if use.id not in ids]

        def edit(documents: list[Json]) -> None:
            contents = {
                position: document["candidates"][0]["content"]
                for position, document in enumerate(documents)
                if document.get("candidates")
                and any("functionCall" in part for part in _parts(document["candidates"][0]))
            }
            for content in contents.values():
                content["parts"] = [part for part in content["parts"] if "functionCall" not in part]
            contents[max(contents)]["parts"] += kept
            # Google's SDK forgets a whole reply if one of its events has no parts.
            for position, content in reversed(contents.items()):
                if not content["parts"]:
                    del documents[position]

        return self.rewrite_reply(body, edit)

    def forced_tools(self, choice: Any) -> list[str] | None:
        if str(choice.get("mode")).upper() != "ANY":
            return None
        return list(_get(choice, "allowedFunctionNames") or ())


def _take_response(call: Json, parts: list[Json]) -> Json | None:
    """Remove from `parts` the agent's response to this call, and return it without its id."""
    responses = {at: _get(part, "functionResponse") for at, part in enumerate(parts) if _is_result(part)}
    named = [at for at, response in responses.items() if response["name"] == call["name"]]
    if not named:
        return None
    at = next((at for at in named if responses[at].get("id") == call.get("id")), named[0])
    del parts[at]
    return {key: value for key, value in responses[at].items() if key != "id"}


class _CallIds:
    """Gives each call of a conversation an id, and finds the call that a result answers.

    Gemini often gives a call no id, and frameworks then add their own, or drop the one that it gave. So the
    id is made from what every copy of the call has: its name, its arguments and its place among its like.
    """

    def __init__(self) -> None:
        self._seen = Counter[str]()
        self._waiting: dict[str, dict[Any, str]] = defaultdict(dict)
        """By tool, our ids for the calls that have no result yet, each under the call's own id or ours."""

    def calls(self, parts: list[Json]) -> list[ToolUse]:
        """The calls in one of the model's messages."""
        calls = []
        for part in parts:
            if call := _get(part, "functionCall"):
                name = str(call["name"])
                arguments = call.get("args") or {}
                # The order of keys, and whether 1 is written as 1.0, do not survive every framework.
                values = sorted(leaf.removesuffix(".0") for leaf in jsonio.leaves(arguments))
                stem = f"{name}-{zlib.crc32(ascii(values).encode()):08x}"
                self._seen[stem] += 1
                calls.append(ToolUse(f"{stem}-{self._seen[stem]}", name, arguments))
                waiting = self._waiting[name]
                own_id = call.get("id")
                waiting[own_id if own_id and own_id not in waiting else calls[-1].id] = calls[-1].id
        return calls

    def calls_in_message(self, role: str, parts: list[Json]) -> list[ToolUse]:
        """Read the calls in a conversation's next message. A streamed reply may fill several."""
        if role != "assistant":
            self._seen.clear()
            return []
        if not self._seen:
            self._waiting.clear()
        return self.calls(parts)

    def result(self, response: Json) -> ToolResult:
        name = str(response["name"])
        waiting = self._waiting[name]
        key = response.get("id") if response.get("id") in waiting else next(iter(waiting), None)
        given = response.get("response")
        failed = True if isinstance(given, dict) and given.get("error") else None
        if isinstance(given, dict) and len(given) == 1:
            given = next((given[key] for key in _WRAPPING_KEYS if key in given), given)
        return ToolResult(waiting.pop(key, name), "" if given is None else json_text(given), failed)


def _read_content(content: Json, parts: list[Json], ids: _CallIds, request: Request) -> None:
    role = "assistant" if content.get("role") in ("model", "assistant") else "user"
    ids.calls_in_message(role, parts)
    pieces = wire.split_at_results(content, "parts", _is_result) if len(parts) > 1 else [(content, parts)]
    for value, blocks in pieces:
        if blocks and (response := _get(blocks[0], "functionResponse")):
            request.add_result(ids.result(response), str(response["name"]), value)
        else:
            request.parts.append(Part("message", role, value, _text(blocks)))


def _read_tools(tools: list[Json], request: Request) -> None:
    for position, tool in enumerate(tools):
        pieces: list[tuple[str, Any]] = []
        for key, value in tool.items():
            kind = _snake_case(key)
            if kind == "function_declarations" and value:
                pieces += [(str(function["name"]), {key: function}) for function in _listed(value)]
                continue
            pieces.append((kind, {key: value}))
            if kind not in _AGENTS_OWN_TOOLS and value is not None:
                request.hosted_tools.append(kind)
        for number, (name, value) in enumerate(pieces or [("tools", tool)]):
            # Being in a list marks the piece with which a further entry of `tools` begins.
            request.parts.append(Part("tool", name, [value] if position and not number else value))


def _snake_case(key: str) -> str:
    return re.sub("[A-Z]", r"_\g<0>", key).lower()


def _get(mapping: Json, key: str) -> Any:
    return mapping.get(key) or mapping.get(_snake_case(key))


def _listed(value: Any) -> list[Json]:
    if isinstance(value, list):
        return value
    return [value] if value else []


def _parts(candidate: Json) -> list[Json]:
    return _listed((candidate.get("content") or {}).get("parts"))


def _text(parts: list[Json]) -> str:
    return "".join(part.get("text") or "" for part in parts if not part.get("thought"))


def _is_result(part: Json) -> bool:
    return bool(_get(part, "functionResponse"))


def _is_blocked(document: Json) -> bool:
    return bool((document.get("promptFeedback") or {}).get("blockReason"))


def _with_whole_calls(parts: list[Json]) -> list[Json]:
    """Vertex can stream a call's arguments, each piece with its path. Only the first part has a name."""
    whole: list[Json] = []
    streamed: list[tuple[Json, list[Json]]] = []
    continues = False
    for part in parts:
        call = part.get("functionCall")
        if call is None:
            whole.append(part)
            continue
        if call.get("name") and not (continues and call["name"] == streamed[-1][0]["name"]):
            kept = {key: value for key, value in call.items() if key not in ("partialArgs", "willContinue")}
            whole.append(part | {"functionCall": kept})
            streamed.append((kept, []))
        streamed[-1][1].extend(call.get("partialArgs") or ())
        continues = bool(call.get("willContinue"))
    for call, pieces in streamed:
        if pieces:
            call["args"] = _assembled(pieces)
    return whole


def _assembled(pieces: list[Json]) -> Json:
    by_path: dict[str, list[Json]] = defaultdict(list)
    for piece in pieces:
        by_path[piece["jsonPath"]].append(piece)
    arguments: Json = {}
    for path, same in by_path.items():
        value = same[-1].get("numberValue", same[-1].get("boolValue"))
        if any("stringValue" in piece for piece in same):
            value = "".join(piece.get("stringValue") or "" for piece in same)
        steps = re.findall(r"""\[(\d+)\]|\[['"]([^'"]*)['"]\]|\.([^.\[]+)""", path)
        if len(steps) > jsonio.MAX_NESTING:
            raise ValueError(path)
        _put(arguments, [int(index) if index else quoted or key for index, quoted, key in steps], value)
    return arguments


def _put(container: Any, steps: list[Any], value: Any) -> None:
    step, *rest = steps
    if isinstance(container, list) and step == len(container):
        container.append(None)
    if not rest:
        container[step] = value
        return
    if (container.get(step) if isinstance(container, dict) else container[step]) is None:
        container[step] = [] if isinstance(rest[0], int) else {}
    _put(container[step], rest, value)


def _add_hosted_calls(candidate: Json, completion: Completion) -> None:
    def add(name: str, arguments: Any) -> None:
        call = ToolUse(f"{name}-{len(completion.tool_calls)}", name, arguments)
        completion.tool_calls.append(call)
        completion.tool_results.append(ToolResult(call.id, ""))

    for part in _parts(candidate):
        if code := part.get("executableCode"):
            add("code_execution", {"code": code.get("code")})
        elif (result := part.get("codeExecutionResult")) and completion.tool_results:
            call_id = completion.tool_results[-1].call_id
            failed = result.get("outcome") != "OUTCOME_OK"
            completion.tool_results[-1] = ToolResult(call_id, json_text(result.get("output") or ""), failed)
    grounding = candidate.get("groundingMetadata") or {}
    if queries := grounding.get("webSearchQueries"):
        add("google_search", {"queries": queries})
        # Until Gemini 3, a prompt was billed as one search however many it made.
        completion.web_searches = 1 if (completion.model or "").startswith("gemini-2") else len(queries)
    if queries := grounding.get("retrievalQueries"):
        add("retrieval", {"queries": queries})
    fetched = (candidate.get("urlContextMetadata") or {}).get("urlMetadata")
    if fetched:
        add("url_context", {"urls": [each.get("retrievedUrl") for each in fetched]})


def _tokens(usage: Json) -> Tokens:
    if count(usage.get("promptTokenCount")) is None:
        return Tokens()

    def total(*keys: str) -> int:
        return sum(wire.first_count(usage.get(key)) for key in keys)  # A count of zero is left out.

    def share(key: str, modality: str) -> int:
        shares = (each for each in usage.get(key) or () if each.get("modality") == modality)
        return wire.first_count(*(each.get("tokenCount") for each in shares))

    return Tokens(
        total("promptTokenCount", "toolUsePromptTokenCount"),
        total("candidatesTokenCount", "thoughtsTokenCount"),
        cache_read=total("cachedContentTokenCount"),
        input_audio=share("promptTokensDetails", "AUDIO"),
        output_audio=share("candidatesTokensDetails", "AUDIO"),
        output_image=share("candidatesTokensDetails", "IMAGE"),
    )


class GeminiEmbeddings(StatelessFormat):
    name = "gemini-embeddings"
    route = f"{_MODEL}(embedContent|batchEmbedContents)|/publishers/google/models/[^/]+{_COLON}predict"
    input_keys = ("content", "requests", "instances")

    def model_in(self, path: str) -> str | None:
        return _model_in(path)

    def parse_reply(self, document: Json) -> Completion:
        if not document.keys() & {"embedding", "embeddings", "predictions"}:
            raise LookupError("embeddings")
        read = count((document.get("usageMetadata") or {}).get("promptTokenCount"))
        # Vertex counts each text by itself. Its image models share the route, and count nothing.
        statistics = [
            each.get("embeddings", {}).get("statistics") for each in document.get("predictions", ())
        ]
        if statistics and all(statistics):
            read = count(sum(int(each["token_count"]) for each in statistics))
        return Completion(tokens=Tokens(read, 0))


class GeminiTokenCount(TokenCount):
    name = "gemini-count-tokens"
    route = f"{_MODEL}(count|compute)Tokens|/models/count-tokens{_COLON}rawPredict"
    input_keys = (*TokenCount.input_keys, "systemInstruction", "contents", "generateContentRequest")

    def model_in(self, path: str) -> str | None:
        return _model_in(path)


class ClaudeOnVertex(Messages):
    """Anthropic's Messages API as Vertex AI serves it, with the model's name in the path."""

    name = "vertex-anthropic"
    route = f"/publishers/anthropic/models/(?!count-tokens)[^/]+{_COLON}(stream)?rawPredict"
    address_variables: ClassVar = {"ANTHROPIC_VERTEX_BASE_URL": None}

    def model_in(self, path: str) -> str | None:
        return _model_in(path)


class MistralOnVertex(ChatCompletions):
    name = "vertex-mistral"
    route = f"/publishers/mistralai/models/[^/]+{_COLON}(stream)?rawPredict"


FORMATS = [Gemini(), GeminiEmbeddings(), GeminiTokenCount(), ClaudeOnVertex(), MistralOnVertex()]
