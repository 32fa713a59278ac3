"""What both exporters do with HTTP: JSON calls, batches, and a count of what arrived."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from hango_eval._util import jsonio
from hango_eval._util.http import HttpError, Reply, Service
from hango_eval._util.jsonio import Json
from hango_eval._util.redaction import brief
from hango_eval._util.text import counted

Item = TypeVar("Item")

# The smallest body limit among the routes in use is 1 MB.
MAX_BATCH_BYTES = 900_000
REJECTED_STATUSES = frozenset({400, 404, 409, 413, 422})


@dataclass
class Receipt:
    """A count of what one service should have received and what it accepted.

    An exporter fills it in as it goes, so that `delivery` can say what is missing even if the export is cut
    short. The counts are by the noun that the message uses, such as "score".
    """

    due: Counter[str] = field(default_factory=Counter)
    arrived: Counter[str] = field(default_factory=Counter)
    rejection: str | None = None
    """The first reason that the service gave for turning something down."""
    trace_url: str | None = None
    link: tuple[str, str] | None = None

    def record(self, noun: str, sent: int, rejected: int = 0, reason: str = "") -> None:
        self.arrived[noun] += sent - rejected
        if rejected and not self.rejection:
            self.rejection = brief(reason, 300) or "no reason was given"

    def record_reply(self, noun: str, sent: int, route: str, reply: Reply) -> None:
        """Count a batch by its reply.

        A fault in one body loses only that body. Any other refusal raises, since every later request would
        meet it too.
        """
        if reply.status in REJECTED_STATUSES:
            self.record(noun, sent, sent, f"{route}: {reply.describe()}")
        else:
            _require_success(route, reply)
            self.record(noun, sent)

    def shortfall(self) -> str:
        """Describe what did not arrive, as in "3 of 40 scores". Empty if everything did."""
        missing = self.due - self.arrived
        return ", ".join(f"{count:,} of {counted(self.due[noun], noun)}" for noun, count in missing.items())


class ExportClient(Service):
    """The connection to Langfuse or Braintrust. `delivery` opens it for the exporter."""

    async def call(self, method: str, path: str, body: Any = None) -> Json:
        return parse_reply(f"{method} {path}", await self.request(method, path, body))

    async def find(self, path: str) -> Json:
        """Read something that may not exist; then the result is empty."""
        reply = await self.request("GET", path)
        return {} if reply.status == 404 else parse_reply(f"GET {path}", reply)

    async def submit(
        self, receipt: Receipt, noun: str, sent: int, path: str, body: Any, headers: Mapping[str, str] = {}
    ) -> None:
        """Post one batch of `sent` items, which the service accepts or rejects as a whole."""
        reply = await self.request("POST", path, body, headers)
        receipt.record_reply(noun, sent, f"POST {path}", reply)


def _require_success(route: str, reply: Reply) -> None:
    if not reply.ok:
        hint = "the key was refused: " if reply.status == 401 else ""
        raise HttpError(f"{hint}{route}: {reply.describe()}")


def parse_reply(route: str, reply: Reply) -> Json:
    _require_success(route, reply)
    try:
        return dict(jsonio.parse(reply.body))
    except (ValueError, TypeError):
        raise HttpError(f"{route}: the reply is not a JSON object; check the address") from None


def batches(items: Iterable[Json], most: int) -> Iterator[list[Json]]:
    """Group the items so that no batch has more than `most` items or MAX_BATCH_BYTES bytes."""
    batch: list[Json] = []
    size = 0
    for item in items:
        # ASCII escapes make this an upper bound on the bytes sent.
        item_size = len(json.dumps(item)) + len(", ")
        if batch and (len(batch) == most or size + item_size > MAX_BATCH_BYTES):
            yield batch
            batch = []
            size = 0
        batch.append(item)
        size += item_size
    if batch:
        yield batch
