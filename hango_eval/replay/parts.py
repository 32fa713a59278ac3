"""An attempt as replay compares it: each request, and the attempt's ending, as a list of named texts."""

import functools
import json
import re
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from hango_eval._util.jsonio import map_leaves
from hango_eval._util.redaction import brief
from hango_eval._util.text import compile_pattern
from hango_eval.errors import UsageError
from hango_eval.gateway.exchange import Exchange
from hango_eval.records.replay import PartKind
from hango_eval.records.results import Attempt
from hango_eval.records.transcript import Transcript
from hango_eval.replay import credentials
from hango_eval.replay.clock import Clock
from hango_eval.replay.credentials import CREDENTIAL, Sources
from hango_eval.replay.replies import pattern_for

if TYPE_CHECKING:
    from hango_eval.llm import wire
    from hango_eval.targets import AttemptContext

CONVERSATION: frozenset[PartKind] = frozenset({"message", "tool_result"})
"""The other parts of a request are its set-up."""

# Any other header is taken to change behaviour: routers have many that do.
_INCIDENTAL_HEADER = re.compile(
    r"(request|correlation|invocation|client|device|installation|agent)[-_]id$|trace|baggage|session|cookie"
    r"|date$|referer$|^(host|connection|te|expect|priority|x-title|x-goog-api-client)$|user-agent$"
    r"|^(accept$|accept-encoding|content-(length|md5)|transfer-|keep-|proxy-|sec-|x-forwarded-|x-stainless-|x-b3-|x-datadog-|amz-sdk-|x-amz-content-)"
)
_LABELS = frozenset({"user", "metadata", "safety_identifier", "labels", "requestMetadata"})
"""Parameters that no model reads. They may name the machine, so they count only for a router."""
_CACHE_HINT = "prompt_cache_key"
"""It only chooses a server."""
_READ_IN_ORDER = re.compile(r"(?i)schema$|^(parameters|properties|input|args|response|json)$")
"""The keys under which the model is shown JSON as it was written, so that the order of its keys counts."""
_SMALL_NUMBERS = [*map(str, range(1000)), "0.5", "42.5", "19.99"]


class Part(NamedTuple):
    """A piece of a request, or of an attempt's ending, that a person would name when saying what changed."""

    kind: PartKind
    name: str
    text: str
    """Its JSON, which is what is compared. A wire format's `Part` has the value that this is written from."""
    prose: str = ""
    """What a prompt, message or tool result says, for a person to read."""

    @property
    def readable(self) -> str:
        if self.prose:
            return self.prose
        # Breaking a text at its own line ends too lets a diff show the line that changed.
        return json.dumps(json.loads(self.text), indent=1, ensure_ascii=False).replace("\\n", "\\n\n")


class SentRequest(NamedTuple):
    """A request that the agent has just sent, cut into the parts that are compared with a recording."""

    parts: list[Part]
    labels: list[Part]
    credentials: Sources
    clock: Clock

    def compared_parts(self, *, with_labels: bool) -> list[Part]:
        """The labels count only for a call that goes to a router."""
        return [*self.parts, *self.labels] if with_labels else self.parts


class Masks:
    """The patterns of `--replay-ignore`."""

    def __init__(self, patterns: Iterable[str]) -> None:
        """Raises UsageError for one that would hide a change to any price or count."""
        self.patterns = sorted(set(patterns))
        self._compiled = [compile_pattern(pattern) for pattern in self.patterns]
        for pattern, compiled in zip(self.patterns, self._compiled, strict=True):
            texts = (
                text for number in _SMALL_NUMBERS for text in (number, f'": {number}, ${number} "{number}"')
            )
            if any(re.search(r"\d", found[0]) for text in texts for found in compiled.finditer(text)):
                raise UsageError(
                    f"--replay-ignore: '{pattern}' matches plain numbers, so it would hide a change to any "
                    r"price or count. Include the words around the one that varies, as in 'in stock: \d+'. "
                    "Ids and times need no pattern."
                )

    def apply(self, text: str) -> str:
        for compiled in self._compiled:
            text = compiled.sub("[ignored]", text)
        return text


def _in_a_fixed_order(value: Any) -> Any:
    if isinstance(value, list):
        return [_in_a_fixed_order(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: value[key] if _READ_IN_ORDER.search(key) else _in_a_fixed_order(value[key])
        for key in sorted(value)
    }


def _is_malformed(name: str, value: str, exchange: Exchange) -> bool:
    """A replay answers before the client's own checks are made, so a header that fails them must show."""
    if name == "content-length":
        return value != str(len(exchange.body or b""))
    return value != value.strip() or not value.isprintable()


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=repr)


class PartReader:
    """Reads one attempt's requests as parts. The recorder and the player each have one.

    Each request repeats most of the last, so a part is written out only the first time that it is met.
    """

    def __init__(self, attempt: "AttemptContext", masks: Masks, salt: str, run_started: float) -> None:
        self._attempt = attempt
        self._masks = masks
        self._salt = salt
        self._run_started = run_started
        self._attempt_started = time.time()
        self._directories = {"home": str(Path.home()), "directory": str(Path.cwd())}
        self._parts: dict[tuple[str, str, str], Part] = {}
        self._previous: list[tuple[Any, Part]] = []
        self._sources: dict[str, list[str]] = {}

    @functools.cached_property
    def own_values(self) -> dict[str, str]:
        """By name, the texts that are known to differ from run to run, because they are the gate's own.

        It is first read during the attempt, by when the attempt's folder has been made.
        """
        attempt = self._attempt
        nonce = attempt.nonce
        values = {"nonce": nonce, "NONCE": nonce.upper(), "Nonce": nonce.capitalize(), "attempt": attempt.id}
        values |= self._directories | {"folder": str(attempt.folder or "")}
        return {name: value for name, value in values.items() if len(value) > 1}

    def clock(self) -> Clock:
        return Clock(self._run_started, self._attempt_started, time.time())

    def request(self, exchange: Exchange) -> SentRequest:
        assert exchange.request
        sent = SentRequest([], [], self._credentials(exchange), self.clock())
        sent.parts.extend(self._envelope(exchange))
        previous = self._previous
        self._previous = []
        for part in exchange.request.parts:
            if part.kind in CONVERSATION:
                place = len(self._previous)
                is_repeated = place < len(previous) and previous[place][0] == part.value
                known = previous[place][1] if is_repeated else self._of_the_body(part)
                self._previous.append((part.value, known))
                sent.parts.append(known)
            elif part.kind == "parameter" and part.name in _LABELS:
                sent.labels.append(self._of_the_body(part))
            elif (part.kind, part.name) != ("parameter", _CACHE_HINT):
                sent.parts.append(self._of_the_body(part))
        return sent

    def ending(self, graded: Attempt, transcript: Transcript) -> list[Part]:
        """What the agent made of the replies, in the order in which a difference is best told."""
        crash = (transcript.failure or "").partition(":")[0]
        calls = transcript.tool_calls
        scores = sorted((check.name or "", repr(check.score)) for check in graded.checks)
        return [
            self._part("ending", "", [transcript.state, transcript.timed_out, crash]),
            self._part("answer", "", [step.answer for step in transcript.steps]),
            *(self._part("tool_calls", "", [c.name, c.arguments, c.outcome], masked=True) for c in calls),
            self._part("checks", "", [graded.status, scores]),
        ]

    def _credentials(self, exchange: Exchange) -> Sources:
        sent = credentials.sent_with(exchange.url, exchange.headers)
        for value in sent.values():
            if value not in self._sources:
                self._sources[value] = credentials.sources_of(value, self._salt)
        return {name: self._sources[value] for name, value in sent.items()}

    @property
    def secrets(self) -> Sequence[str]:
        """The credentials that the requests were sent with."""
        return [credentials.secret_in(value) for value in self._sources]

    def _envelope(self, exchange: Exchange) -> Iterable[Part]:
        url = urlsplit(exchange.url)
        query = sorted(pair for pair in parse_qsl(url.query) if not CREDENTIAL.search(pair[0]))
        address = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
        yield self._part("address", "", [address, *map("=".join, query)])
        for name, setting in exchange.connection_settings.items():
            yield self._part("connection", name, setting)
        for name, value in sorted(exchange.headers.items()):
            if _is_malformed(name, value, exchange):
                yield self._part("header", name, "a value that a client or a server would refuse")
            elif name == "content-type":
                yield self._part("header", name, value.partition(";")[0].lower())
            elif not CREDENTIAL.search(name) and not _INCIDENTAL_HEADER.search(name):
                yield self._part("header", name, value, masked="model" not in name)

    def _of_the_body(self, part: "wire.Part") -> Part:
        name = str(part.value) if part.kind == "model" else part.name
        return self._part(
            part.kind, name, part.value, part.text, masked=part.kind not in ("model", "parameter")
        )

    def _part(self, kind: PartKind, name: str, value: Any, prose: str = "", *, masked: bool = False) -> Part:
        key = (kind, name, _as_json(value))
        if key not in self._parts:
            text = self._with_lasting_names(_as_json(_in_a_fixed_order(value)))
            prose = self._with_lasting_names(prose)
            if masked and self._masks.patterns:
                # Keys stay as they are, or two of them could become one.
                text = _as_json(map_leaves(json.loads(text), self._masks.apply))
                prose = self._masks.apply(prose)
            self._parts[key] = Part(kind, brief(name, 80), text, prose)
        return self._parts[key]

    def _with_lasting_names(self, text: str) -> str:
        # The longest first, since one directory may lie in another.
        for name, value in sorted(self.own_values.items(), key=lambda item: -len(item[1])):
            if value not in text:
                continue
            lasting = f"{{{{hango-eval:{name}}}}}"
            is_random = name not in self._directories
            text = text.replace(value, lasting) if is_random else pattern_for([value]).sub(lasting, text)
        return text
