"""Version 4: a span with experiment attributes makes its trace an item of a dataset run."""

import json

from hango_eval.export.api import Api, Json, Receipt, batches, for_each
from hango_eval.export.langfuse.dataset import PREFIX, Dataset, span_id, trace_id
from hango_eval.export.langfuse.ingestion import EVENTS_PER_BATCH
from hango_eval.export.run import Row, known
from hango_eval.text import digest

_PATH = f"{PREFIX}/otel/v1/traces"
_HEADERS = {"x-langfuse-ingestion-version": "4"}
_INTERNAL_SPAN = 1


async def link(api: Api, dataset: Dataset, receipt: Receipt) -> list[str]:
    """Returns the ids of the dataset runs, in order of repeat."""

    async def post(spans: list[Json]) -> None:
        scope = {"scope": {"name": "hango-eval"}, "spans": spans}
        body = {"resourceSpans": [{"resource": {"attributes": []}, "scopeSpans": [scope]}]}
        await api.submit(receipt, "run item", len(spans), _PATH, body, _HEADERS)

    rows = dataset.run.rows
    await for_each(batches((_span(dataset, row) for row in rows), EVENTS_PER_BATCH), post)
    repeats = sorted({row.repeat for row in rows}) if receipt.arrived["run item"] else []
    return [_run_id(dataset, repeat) for repeat in repeats]


def _run_id(dataset: Dataset, repeat: int) -> str:
    return digest(f"{dataset.id} {dataset.run.id} {repeat}")


def _span(dataset: Dataset, row: Row) -> Json:
    attributes = {
        "experiment.id": _run_id(dataset, row.repeat),
        "experiment.name": dataset.run_name(row.repeat),
        "experiment.metadata": json.dumps(known(git_commit=dataset.run.commit)),
        "experiment.dataset.id": dataset.id,
        "experiment.item.id": dataset.item_id(row),
        "experiment.item.root_observation_id": span_id(row),
        "observation.type": "span",
        "observation.input": json.dumps(row.input, ensure_ascii=False),
        "observation.output": row.answer,
        "observation.metadata": json.dumps(row.metadata, ensure_ascii=False),
        "observation.level": row.error and "ERROR",
        "observation.status_message": row.reason,
    }
    start = round(row.started(dataset.run_started).timestamp() * 1000)
    return known(
        traceId=trace_id(row),
        spanId=span_id(row),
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
