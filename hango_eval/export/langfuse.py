"""Langfuse: a dataset with an item per task, a dataset run per repeat, and scores on the agent's traces.

Versions differ in how a trace becomes an item of a dataset run. Version 3 takes a request for each attempt,
and stores it twice if it is sent twice. Version 4 takes a span with experiment attributes, in batches.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from typing import Self
from urllib.parse import quote, urlencode

from hango_eval._util import options
from hango_eval._util.coroutines import for_each
from hango_eval._util.http import HttpError, Reply
from hango_eval._util.jsonio import Json
from hango_eval._util.text import digest, safe_name
from hango_eval.export.client import ExportClient, Receipt, batches, parse_reply
from hango_eval.export.rows import ExportedRun, ExportRow, known, parse_time
from hango_eval.settings import LangfuseSettings

PREFIX = "/api/public"
_RUN_ITEMS_PATH = f"{PREFIX}/dataset-run-items"
_RUN_ITEMS_ROUTE = f"POST {_RUN_ITEMS_PATH}"
_SPANS_PATH = f"{PREFIX}/otel/v1/traces"
_SPANS_HEADERS = {"x-langfuse-ingestion-version": "4"}
_INTERNAL_SPAN = 1
EVENTS_PER_BATCH = 500
_SCORE_ARRAYS_SINCE = (4, 59)
# The most runs that Langfuse shows side by side.
_MAX_LINKED_RUNS = 10
Version = tuple[int, int]


async def send(client: ExportClient, account: LangfuseSettings, run: ExportedRun, receipt: Receipt) -> None:
    """Send the run's scores, and link each attempt's trace to its item in the dataset."""
    receipt.due["score"] = sum(score.value is not None for row in run.rows for score in row.scores())
    receipt.due["run item"] = len(run.rows)
    version = account.version or await _server_version(client)
    projects = (await client.find(f"{PREFIX}/projects")).get("data")
    project_url = projects and f"{account.url}/project/{quote(projects[0]['id'], safe='')}"
    if project_url:
        receipt.trace_url = project_url + "/traces/{trace_id}"
    dataset = await Dataset.open(client, account.dataset, run)

    # Scores go first because they travel in batches. The links may take a request each, so a rate limit
    # is more likely to cut them short.
    await _send_scores(client, dataset, version, receipt)
    # Version 4 answers 200 on version 3's route and stores nothing.
    if version >= (4, 0):
        run_ids = await _link_spans(client, dataset, receipt)
    else:
        run_ids = await _link_run_items(client, dataset, receipt)
    run_ids = run_ids[:_MAX_LINKED_RUNS]
    if project_url and run_ids:
        receipt.link = ("Langfuse dataset run", project_url + _page(version, dataset, run_ids))
    if version >= (4, 0):
        await dataset.add_items(client, receipt)


async def _server_version(client: ExportClient) -> Version:
    health = await client.call("GET", f"{PREFIX}/health")
    try:
        return options.version(str(health.get("version")))
    except ValueError:
        raise HttpError("the server names no version; set HANGO_EVAL_LANGFUSE_VERSION to 3 or 4") from None


def _page(version: Version, dataset: "Dataset", run_ids: list[str]) -> str:
    if version >= (4, 0):
        return "/experiments/results?" + urlencode({"baseline": run_ids[0], "c": run_ids[1:]}, doseq=True)
    return f"/datasets/{quote(dataset.id, safe='')}/compare?" + urlencode({"runs": run_ids}, doseq=True)


@dataclass(frozen=True)
class Dataset:
    """The Langfuse dataset that a run is sent to. `send` opens it once for each run."""

    id: str
    name: str
    run: ExportedRun
    run_started: datetime
    """The same on every push: a score or span sent under another time is added, not replaced."""

    @classmethod
    async def open(cls, client: ExportClient, name: str, run: ExportedRun) -> Self:
        path = f"{PREFIX}/v2/datasets"
        dataset = await client.call("POST", path, {"name": name})
        metadata = dataset.get("metadata") or {}
        key = f"first_push_{run.id}"
        started = run.started or parse_time(metadata.get(key))
        if not started:
            # The file has no date, and a fixed one would hide its scores from their traces. So the
            # dataset remembers the first push, by the hour, on which two simultaneous pushes agree.
            started = datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
            await client.call(
                "POST", path, {"name": name, "metadata": {**metadata, key: started.isoformat()}}
            )
        return cls(dataset["id"], name, run, started)

    def item_id(self, row: ExportRow) -> str:
        # Item ids are unique across the project's datasets, and at most 255 characters long.
        return f"{safe_name(self.name)}:{safe_name(row.task)}"

    def run_name(self, repeat: int) -> str:
        # Langfuse shows one trace per item of a run, so each repeat needs a run of its own.
        return self.run.label if repeat == 1 else f"{self.run.label} (repeat {repeat})"

    async def add_items(self, client: ExportClient, receipt: Receipt) -> None:
        """Items cannot be batched and the route is rate limited, so only new ones are sent."""
        items = {self.item_id(row): row.input for row in self.run.rows}
        for page in count(1):
            query = urlencode({"datasetName": self.name, "page": page, "limit": 100})
            listing = await client.find(f"{PREFIX}/dataset-items?{query}")
            for item in listing.get("data", ()):
                if item.get("status") != "ARCHIVED":
                    items.pop(item["id"], None)
            if not items or page >= listing.get("meta", {}).get("totalPages", 0):
                break
        receipt.due["dataset item"] = len(items)

        async def add(item_id: str) -> None:
            item = {"datasetName": self.name, "id": item_id, "input": items[item_id], "status": "ACTIVE"}
            await client.submit(receipt, "dataset item", 1, f"{PREFIX}/dataset-items", item)

        await for_each(items, add)


def _trace_id(row: ExportRow) -> str:
    """The agent's trace, or one that stands in for it when the target has none."""
    return row.agent_trace_id or row.id


def _span_id(row: ExportRow) -> str:
    return row.id[:16]


# Scores, and the batch routes that carry them.


async def _send_scores(client: ExportClient, dataset: Dataset, version: Version, receipt: Receipt) -> None:
    scores = _scores(dataset, version)
    if version < _SCORE_ARRAYS_SINCE:
        await _ingest(client, receipt, "score", (_event("score-create", body, time) for body, time in scores))
        return
    await for_each(
        batches(({**body, "timestamp": time.isoformat()} for body, time in scores), EVENTS_PER_BATCH),
        lambda batch: _post_batch(client, receipt, "score", len(batch), f"{PREFIX}/scores", batch),
    )


def _scores(dataset: Dataset, version: Version) -> Iterator[tuple[Json, datetime]]:
    for row in dataset.run.rows:
        for score in row.scores():
            if score.value is not None:  # Langfuse has no null score.
                body = known(
                    id=digest(f"{row.id} {score.name}", 32),
                    traceId=_trace_id(row),
                    observationId=_span_id(row) if version >= (4, 0) else None,
                    name=score.name,
                    value=score.value,
                    dataType="NUMERIC",
                    comment=score.reason,
                    metadata={"label": dataset.run.label, "task": row.task, "repeat": row.repeat}
                    | ({} if score.gate else {"gate": False}),
                )
                yield body, row.started(dataset.run_started)


def _event(kind: str, body: Json, time: datetime) -> Json:
    # The server drops an event whose id it has just seen, so the id follows the content.
    return {"id": digest(json.dumps(body), 32), "type": kind, "timestamp": time.isoformat(), "body": body}


async def _ingest(client: ExportClient, receipt: Receipt, noun: str, events: Iterable[Json]) -> None:
    await for_each(
        batches(events, EVENTS_PER_BATCH),
        lambda batch: _post_batch(client, receipt, noun, len(batch), f"{PREFIX}/ingestion", {"batch": batch}),
    )


async def _post_batch(
    client: ExportClient, receipt: Receipt, noun: str, sent: int, path: str, body: object
) -> None:
    """Post to a route that answers 207 with a list of what it turned down."""
    route = f"POST {path}"
    reply = await client.request("POST", path, body)
    if reply.status != 207:
        receipt.record_reply(noun, sent, route, reply)
        return
    outcome = parse_reply(route, reply)
    errors = outcome.get("errors") or []
    reason = ": ".join(
        str(error[key]) for error in errors[:1] for key in ("message", "error") if error.get(key)
    )
    receipt.record(noun, sent, outcome.get("rejected", len(errors)), f"{route}: {reason}")


# Version 3's links.


async def _link_run_items(client: ExportClient, dataset: Dataset, receipt: Receipt) -> list[str]:
    """Returns the ids of the dataset runs, in order of repeat."""
    traces = list(_missing_traces(dataset))
    receipt.due["trace"] = len(traces)
    await _ingest(client, receipt, "trace", traces)
    await dataset.add_items(client, receipt)
    repeats: dict[int, list[ExportRow]] = {}
    for row in dataset.run.rows:
        repeats.setdefault(row.repeat, []).append(row)
    runs = [_DatasetRun(client, dataset, repeat, receipt) for repeat in repeats]
    await for_each(runs, _DatasetRun.read)
    await for_each(
        ((run, row) for run in runs for row in repeats[run.repeat]), lambda pair: pair[0].add(pair[1])
    )
    return [run.id for run in runs if run.id]


def _missing_traces(dataset: Dataset) -> Iterator[Json]:
    for row in dataset.run.rows:
        if not row.agent_trace_id:
            body = known(
                id=_trace_id(row),
                name=f"hango-eval {row.task}",
                timestamp=row.started(dataset.run_started).isoformat(),
                input=row.input,
                output=row.answer,
                metadata=known(**row.metadata, reason=row.reason),
            )
            yield _event("trace-create", body, dataset.run_started)


class _DatasetRun:
    """One repeat's dataset run on a version 3 server, which `_link_run_items` fills.

    It remembers which traces are linked already, since the server stores a link twice if it is sent twice.
    """

    def __init__(self, client: ExportClient, dataset: Dataset, repeat: int, receipt: Receipt) -> None:
        self.id: str | None = None
        self.repeat = repeat
        self._client = client
        self._dataset = dataset
        self._receipt = receipt
        self._name = dataset.run_name(repeat)
        self._linked: set[tuple[str, str]] = set()

    async def read(self) -> None:
        dataset_name = quote(self._dataset.name, safe="")
        run_name = quote(self._name, safe="")
        run = await self._client.find(f"{PREFIX}/datasets/{dataset_name}/runs/{run_name}")
        self.id = run.get("id", self.id)
        self._linked |= {(item["datasetItemId"], item["traceId"]) for item in run.get("datasetRunItems", ())}

    async def add(self, row: ExportRow) -> None:
        """Link one attempt's trace. Before a retry, ask whether the last request was stored after all."""
        item_id = self._dataset.item_id(row)
        commit = self._dataset.run.commit
        body = {"runName": self._name, "datasetItemId": item_id, "traceId": _trace_id(row)}
        metadata = {"metadata": {"git_commit": commit}} if commit else {}
        may_have_landed = False

        async def one_try() -> Reply | None:
            nonlocal may_have_landed
            if may_have_landed:
                await self.read()
            if (item_id, _trace_id(row)) in self._linked:
                return None
            try:
                return await self._client.send("POST", _RUN_ITEMS_PATH, body | metadata)
            except Exception as fault:
                may_have_landed |= not getattr(fault, "throttled", False)
                raise

        reply = await self._client.retrying(_RUN_ITEMS_ROUTE, one_try)
        if not reply:
            self._receipt.record("run item", 1)
            return
        self._receipt.record_reply("run item", 1, _RUN_ITEMS_ROUTE, reply)
        if reply.ok:
            self.id = parse_reply(_RUN_ITEMS_ROUTE, reply).get("datasetRunId", self.id)


# Version 4's links.


async def _link_spans(client: ExportClient, dataset: Dataset, receipt: Receipt) -> list[str]:
    """Returns the ids of the dataset runs, in order of repeat."""

    async def post(spans: list[Json]) -> None:
        scope = {"scope": {"name": "hango-eval"}, "spans": spans}
        body = {"resourceSpans": [{"resource": {"attributes": []}, "scopeSpans": [scope]}]}
        await client.submit(receipt, "run item", len(spans), _SPANS_PATH, body, _SPANS_HEADERS)

    rows = dataset.run.rows
    await for_each(batches((_span(dataset, row) for row in rows), EVENTS_PER_BATCH), post)
    repeats = sorted({row.repeat for row in rows}) if receipt.arrived["run item"] else []
    return [_run_id(dataset, repeat) for repeat in repeats]


def _run_id(dataset: Dataset, repeat: int) -> str:
    return digest(f"{dataset.id} {dataset.run.id} {repeat}")


def _span(dataset: Dataset, row: ExportRow) -> Json:
    attributes = {
        "experiment.id": _run_id(dataset, row.repeat),
        "experiment.name": dataset.run_name(row.repeat),
        "experiment.metadata": json.dumps(known(git_commit=dataset.run.commit)),
        "experiment.dataset.id": dataset.id,
        "experiment.item.id": dataset.item_id(row),
        "experiment.item.root_observation_id": _span_id(row),
        "observation.type": "span",
        "observation.input": json.dumps(row.input, ensure_ascii=False),
        "observation.output": row.answer,
        "observation.metadata": json.dumps(row.metadata, ensure_ascii=False),
        "observation.level": row.error and "ERROR",
        "observation.status_message": row.reason,
    }
    start = round(row.started(dataset.run_started).timestamp() * 1000)
    return known(
        traceId=_trace_id(row),
        spanId=_span_id(row),
        # A second root would replace the name, input and output of the agent's trace. The real root's
        # id is not known, and any parent will do.
        parentSpanId=row.id[16:] if row.agent_trace_id else None,
        name=f"hango-eval {row.task}",
        kind=_INTERNAL_SPAN,
        startTimeUnixNano=str(start * 10**6),
        endTimeUnixNano=str((start + (row.attempt.duration_ms or 0)) * 10**6),
        attributes=[
            {"key": f"langfuse.{key}", "value": {"stringValue": text}}
            for key, text in attributes.items()
            if text
        ],
    )
