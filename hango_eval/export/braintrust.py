"""Braintrust: an experiment per run and a row per attempt."""

from collections.abc import Callable
from datetime import UTC, datetime
from urllib.parse import quote, urlencode

from hango_eval._util import options
from hango_eval._util.coroutines import for_each
from hango_eval._util.http import HttpError
from hango_eval._util.jsonio import Json
from hango_eval._util.units import MICRO_CENTS_PER_DOLLAR
from hango_eval.export.client import ExportClient, Receipt, batches
from hango_eval.export.rows import ExportedRun, ExportRow, known, outbound
from hango_eval.settings import BraintrustSettings

ROWS_PER_BATCH = 90


async def log_in(connect: Callable[[str], ExportClient], account: BraintrustSettings) -> str:
    """The address of the organisation's API. A team that hosts its own keeps its data off Braintrust's."""
    async with connect(account.app_url) as app:
        organizations = (await app.call("POST", "/api/apikey/login"))["org_info"]
    for organization in organizations:
        if account.organization in (None, organization["name"]):
            try:
                return options.url(organization.get("api_url") or "")
            except ValueError:
                raise HttpError("login gave no usable address; set BRAINTRUST_API_URL") from None
    names = ", ".join(outbound(organization["name"], 100) for organization in organizations) or "none"
    raise HttpError(f"BRAINTRUST_ORG_NAME should be one of the key's organisations: {names}")


async def send(
    client: ExportClient,
    account: BraintrustSettings,
    run: ExportedRun,
    base: ExportedRun | None,
    receipt: Receipt,
) -> None:
    """Store `run` as an experiment, and `base` as the experiment that Braintrust compares it with."""
    project = await client.call(
        "POST", "/v1/project", known(name=account.project, org_name=account.organization)
    )
    base_id = None
    new_base_id = None
    if base and base.rows and base.id != run.id:
        # An experiment that the baseline's own run made is left alone: `base` may pool several runs.
        query = urlencode({"project_id": project["id"], "experiment_name": _name(base)})
        listing = await client.find(f"/v1/experiment?{query}")
        if found := listing.get("objects"):
            base_id = found[0]["id"]
        else:
            receipt.due["baseline row"] = len(base.rows)
            new_base_id = await _create_experiment(client, project["id"], base)
            base_id = new_base_id
    experiment_id = await _create_experiment(client, project["id"], run, base_id)
    await _insert(client, experiment_id, run, receipt, "row")
    if base and new_base_id:
        await _insert(client, new_base_id, base, receipt, "baseline row")
    summary = await client.find(f"{_path(experiment_id)}/summarize")
    url = summary.get("experiment_url", "")
    if url.startswith(("https://", "http://")):
        receipt.link = ("Braintrust experiment", outbound(url))


def _name(run: ExportedRun) -> str:
    # Braintrust returns the old experiment if the name is taken, so the label alone would mix two runs.
    return f"{run.label}-{run.id[:8]}"


def _path(experiment_id: str) -> str:
    return f"/v1/experiment/{quote(experiment_id, safe='')}"


async def _create_experiment(
    client: ExportClient, project_id: str, run: ExportedRun, base_id: str | None = None
) -> str:
    body = known(
        project_id=project_id,
        name=_name(run),
        base_exp_id=base_id,
        repo_info={"commit": run.commit} if run.commit else None,
        metadata={"label": run.label},
        public=False,
    )
    experiment = await client.call("POST", "/v1/experiment", body)
    if base_id and experiment.get("base_exp_id", base_id) != base_id:
        await client.call("PATCH", _path(experiment["id"]), {"base_exp_id": base_id})
    return str(experiment["id"])


async def _insert(
    client: ExportClient, experiment_id: str, run: ExportedRun, receipt: Receipt, noun: str
) -> None:
    started = run.started or datetime.now(UTC)
    await for_each(
        batches((_event(row, started) for row in run.rows), ROWS_PER_BATCH),
        lambda batch: client.submit(
            receipt, noun, len(batch), f"{_path(experiment_id)}/insert", {"events": batch}
        ),
    )


def _event(row: ExportRow, run_started: datetime) -> Json:
    attempt = row.attempt
    scores = row.scores()
    start = row.started(run_started).timestamp()
    cost = attempt.cost_micro_cents
    duration = attempt.duration_ms
    return known(
        id=row.id,
        input=row.input,
        output=row.answer,
        error=row.error,
        scores={score.name: score.value for score in scores},
        metrics=known(
            start=start,
            end=None if duration is None else start + duration / 1000,
            tokens=attempt.tokens,
            turns=attempt.turns,
            judge_tokens=attempt.judge_tokens,
            estimated_cost=None if cost is None else cost / MICRO_CENTS_PER_DOLLAR,
        ),
        metadata=known(
            **row.metadata,
            trace_id=row.agent_trace_id,
            tools=attempt.tools and [outbound(tool) for tool in attempt.tools[:200]],
            ungated=[score.name for score in scores if not score.gate] or None,
            reasons={score.name: score.reason for score in scores if score.reason},
        ),
        span_attributes={"name": row.task, "type": "eval"},
    )
