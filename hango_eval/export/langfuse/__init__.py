"""Langfuse: a dataset with an item per task, a dataset run per repeat, and scores on the agent's traces."""

from urllib.parse import quote, urlencode

from hango_eval.export.accounts import LangfuseAccount, Version, parse_version
from hango_eval.export.api import Api, Receipt
from hango_eval.export.langfuse import run_items, scores, spans
from hango_eval.export.langfuse.dataset import PREFIX, Dataset
from hango_eval.export.run import Run
from hango_eval.http import HttpError

# The most runs that Langfuse shows side by side.
_MAX_LINKED_RUNS = 10


async def send(api: Api, account: LangfuseAccount, run: Run, receipt: Receipt) -> None:
    receipt.due["score"] = sum(score.value is not None for row in run.rows for score in row.scores())
    receipt.due["run item"] = len(run.rows)
    version = account.version or await _server_version(api)
    projects = (await api.find(f"{PREFIX}/projects")).get("data")
    project_url = projects and f"{account.url}/project/{quote(projects[0]['id'], safe='')}"
    if project_url:
        receipt.trace_url = project_url + "/traces/{trace_id}"
    dataset = await Dataset.open(api, account.dataset, run)

    # Batches go first: what takes a request each is what a rate limit may cut short.
    await scores.send(api, dataset, version, receipt)
    # Version 4 answers 200 on version 3's route and stores nothing.
    link = spans.link if version >= (4, 0) else run_items.link
    run_ids = (await link(api, dataset, receipt))[:_MAX_LINKED_RUNS]
    if project_url and run_ids:
        receipt.link = ("Langfuse dataset run", project_url + _page(version, dataset, run_ids))
    if version >= (4, 0):
        await dataset.add_items(api, receipt)


async def _server_version(api: Api) -> Version:
    health = await api.call("GET", f"{PREFIX}/health")
    try:
        return parse_version(str(health.get("version")))
    except ValueError:
        raise HttpError("the server names no version; set HANGO_EVAL_LANGFUSE_VERSION to 3 or 4") from None


def _page(version: Version, dataset: Dataset, run_ids: list[str]) -> str:
    if version >= (4, 0):
        return "/experiments/results?" + urlencode({"baseline": run_ids[0], "c": run_ids[1:]}, doseq=True)
    return f"/datasets/{quote(dataset.id, safe='')}/compare?" + urlencode({"runs": run_ids}, doseq=True)
