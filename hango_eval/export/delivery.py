"""Runs the exporters side by side under one time limit, and turns their troubles into sentences."""

import asyncio
from collections.abc import Sequence

from hango_eval._util.coroutines import run_blocking
from hango_eval._util.http import HttpError
from hango_eval._util.log import log
from hango_eval._util.redaction import redact
from hango_eval._util.text import counted
from hango_eval.export import Account, Published, braintrust, langfuse
from hango_eval.export.client import ExportClient, Receipt
from hango_eval.export.rows import ExportedRun
from hango_eval.records.results import Results
from hango_eval.settings import LangfuseSettings

RETRY_SECONDS = 5
REPLY_SECONDS = 15


def deliver(results: Results, baseline: Results | None, accounts: Sequence[Account]) -> Published:
    """Send the run to every account at once, and report the links and the faults."""
    receipts = {account: Receipt() for account in accounts}
    run = ExportedRun.of(results)
    # A task that has just become private is still in the clear in the baseline.
    private = {task.id for task in results.tasks if task.private}
    base = ExportedRun.of(baseline, withheld=private) if baseline else None
    if not run.rows:
        log.info("Nothing is exported: the run has no live attempts outside private tasks.")
        return Published()

    async def send_all() -> list[str | None]:
        exports = [_send(account, receipt, run, base) for account, receipt in receipts.items()]
        return await asyncio.gather(*exports)

    faults = run_blocking(send_all())
    return Published(
        trace_url=next((receipt.trace_url for receipt in receipts.values() if receipt.trace_url), None),
        links=tuple(receipt.link for receipt in receipts.values() if receipt.link),
        faults=tuple(redact(fault) for fault in faults if fault),
    )


async def _send(account: Account, receipt: Receipt, run: ExportedRun, base: ExportedRun | None) -> str | None:
    """Export to one service, and return a sentence on what went wrong, if anything did."""
    limit = account.time_limit
    address = account.url

    def connect(url: str) -> ExportClient:
        nonlocal address
        address = url
        headers = {"Authorization": account.authorization}
        return ExportClient(
            url, headers, retry_for=RETRY_SECONDS, reply_timeout=REPLY_SECONDS, max_wait=limit
        )

    try:
        async with asyncio.timeout(limit):
            if isinstance(account, LangfuseSettings):
                async with connect(account.url) as client:
                    await langfuse.send(client, account, run, receipt)
            else:
                receipt.due["row"] = len(run.rows)
                api_url = account.api_url or await braintrust.log_in(connect, account)
                async with connect(api_url) as client:
                    await braintrust.send(client, account, run, base, receipt)
        cause = receipt.rejection
    except HttpError as error:
        cause = str(error)
    except TimeoutError:
        cause = f"the limit of {limit:g}s passed (HANGO_EVAL_PUSH_TIMEOUT)"
    except Exception as error:  # Nothing that a service answers may cost the run its verdict.
        log.debug("%s", account.title, exc_info=True)
        cause = f"an unexpected reply ({error!r})"
    if not cause:
        log.info("Sent %s to %s.", counted(len(run.rows), "attempt"), account.title)
        return None
    message = f"{account.title} at {address}: {cause.rstrip('.')}."
    if shortfall := receipt.shortfall():
        message += f" Not delivered: {shortfall}."
    return message
