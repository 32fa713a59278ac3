"""The batch route, which takes scores on every version and traces on version 3."""

import json
from collections.abc import Iterable
from datetime import datetime

from hango_eval.export.api import Api, Json, Receipt, batches, for_each, parse_reply
from hango_eval.export.langfuse.dataset import PREFIX
from hango_eval.text import digest

EVENTS_PER_BATCH = 500


def event(kind: str, body: Json, time: datetime) -> Json:
    # The server drops an event whose id it has just seen, so the id follows the content.
    return {"id": digest(json.dumps(body), 32), "type": kind, "timestamp": time.isoformat(), "body": body}


async def post_batch(api: Api, receipt: Receipt, noun: str, sent: int, path: str, body: object) -> None:
    """Post to a route that answers 207 with a list of what it turned down."""
    route, reply = f"POST {path}", await api.request("POST", path, body)
    if reply.status != 207:
        receipt.record_reply(noun, sent, route, reply)
        return
    outcome = parse_reply(route, reply)
    errors = outcome.get("errors") or []
    reason = ": ".join(
        str(error[key]) for error in errors[:1] for key in ("message", "error") if error.get(key)
    )
    receipt.record(noun, sent, outcome.get("rejected", len(errors)), f"{route}: {reason}")


async def ingest(api: Api, receipt: Receipt, noun: str, events: Iterable[Json]) -> None:
    await for_each(
        batches(events, EVENTS_PER_BATCH),
        lambda batch: post_batch(api, receipt, noun, len(batch), f"{PREFIX}/ingestion", {"batch": batch}),
    )
