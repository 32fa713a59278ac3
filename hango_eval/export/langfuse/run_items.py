"""Version 3: one request per attempt links its trace to a dataset run. Sent twice, it is stored twice."""

from collections.abc import Iterator
from urllib.parse import quote

from hango_eval.export.api import Api, Json, Receipt, for_each, parse_reply
from hango_eval.export.langfuse.dataset import PREFIX, Dataset, trace_id
from hango_eval.export.langfuse.ingestion import event, ingest
from hango_eval.export.run import Row, known
from hango_eval.http import Reply

_PATH = f"{PREFIX}/dataset-run-items"
_ROUTE = f"POST {_PATH}"


async def link(api: Api, dataset: Dataset, receipt: Receipt) -> list[str]:
    """Returns the ids of the dataset runs, in order of repeat."""
    traces = list(_missing_traces(dataset))
    receipt.due["trace"] = len(traces)
    await ingest(api, receipt, "trace", traces)
    await dataset.add_items(api, receipt)
    repeats: dict[int, list[Row]] = {}
    for row in dataset.run.rows:
        repeats.setdefault(row.repeat, []).append(row)
    runs = [_DatasetRun(api, dataset, repeat, receipt) for repeat in repeats]
    await for_each(runs, _DatasetRun.read)
    await for_each(
        ((run, row) for run in runs for row in repeats[run.repeat]), lambda pair: pair[0].add(pair[1])
    )
    return [run.id for run in runs if run.id]


def _missing_traces(dataset: Dataset) -> Iterator[Json]:
    for row in dataset.run.rows:
        if not row.agent_trace_id:
            body = known(
                id=trace_id(row),
                name=f"hango-eval {row.task}",
                timestamp=row.started(dataset.run_started).isoformat(),
                input=row.input,
                output=row.answer,
                metadata=known(**row.metadata, reason=row.reason),
            )
            yield event("trace-create", body, dataset.run_started)


class _DatasetRun:
    def __init__(self, api: Api, dataset: Dataset, repeat: int, receipt: Receipt) -> None:
        self.id: str | None = None
        self.repeat = repeat
        self._api, self._dataset, self._receipt = api, dataset, receipt
        self._name = dataset.run_name(repeat)
        self._linked: set[tuple[str, str]] = set()

    async def read(self) -> None:
        names = quote(self._dataset.name, safe=""), quote(self._name, safe="")
        run = await self._api.find("{}/datasets/{}/runs/{}".format(PREFIX, *names))
        self.id = run.get("id", self.id)
        self._linked |= {(item["datasetItemId"], item["traceId"]) for item in run.get("datasetRunItems", ())}

    async def add(self, row: Row) -> None:
        item_id, commit = self._dataset.item_id(row), self._dataset.run.commit
        body = {"runName": self._name, "datasetItemId": item_id, "traceId": trace_id(row)}
        metadata = {"metadata": {"git_commit": commit}} if commit else {}
        may_have_landed = False

        async def one_try() -> Reply | None:
            nonlocal may_have_landed
            if may_have_landed:
                await self.read()
            if (item_id, trace_id(row)) in self._linked:
                return None
            try:
                return await self._api.send("POST", _PATH, body | metadata)
            except Exception as fault:
                may_have_landed |= not getattr(fault, "throttled", False)
                raise

        if not (reply := await self._api.retrying(_ROUTE, one_try)):
            self._receipt.record("run item", 1)
            return
        self._receipt.record_reply("run item", 1, _ROUTE, reply)
        if reply.ok:
            self.id = parse_reply(_ROUTE, reply).get("datasetRunId", self.id)
