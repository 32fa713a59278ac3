"""One score per check, and `task_score`, on each attempt's trace."""

from collections.abc import Iterator
from datetime import datetime

from hango_eval.export.accounts import Version
from hango_eval.export.api import Api, Json, Receipt, batches, for_each
from hango_eval.export.langfuse.dataset import PREFIX, Dataset, span_id, trace_id
from hango_eval.export.langfuse.ingestion import EVENTS_PER_BATCH, event, ingest, post_batch
from hango_eval.export.run import known
from hango_eval.text import digest

_TAKES_ARRAYS_SINCE = (4, 59)


async def send(api: Api, dataset: Dataset, version: Version, receipt: Receipt) -> None:
    scores = _scores(dataset, version)
    if version < _TAKES_ARRAYS_SINCE:
        await ingest(api, receipt, "score", (event("score-create", body, time) for body, time in scores))
        return
    await for_each(
        batches(({**body, "timestamp": time.isoformat()} for body, time in scores), EVENTS_PER_BATCH),
        lambda batch: post_batch(api, receipt, "score", len(batch), f"{PREFIX}/scores", batch),
    )


def _scores(dataset: Dataset, version: Version) -> Iterator[tuple[Json, datetime]]:
    for row in dataset.run.rows:
        for score in row.scores():
            if score.value is not None:  # Langfuse has no null score.
                body = known(
                    id=digest(f"{row.id} {score.name}", 32),
                    traceId=trace_id(row),
                    observationId=span_id(row) if version >= (4, 0) else None,
                    name=score.name,
                    value=score.value,
                    dataType="NUMERIC",
                    comment=score.reason,
                    metadata={"label": dataset.run.label, "task": row.task, "repeat": row.repeat},
                )
                yield body, row.started(dataset.run_started)
