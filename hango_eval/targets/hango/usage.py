"""What a run used, from a route that may be late or may not filter at all."""

import asyncio
import math
import uuid
from typing import Any

from hango_eval.errors import NoVerdictError
from hango_eval.targets.server.api import Run
from hango_eval.targets.server.endpoint import Endpoint
from hango_eval.transcript import Usage

_PAUSES_FOR_LATE_USAGE = (0.05, 0.1, 0.2, 0.4, 0.75, 1.5, 2)


class UsageMeter:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._filter_proven = False
        self._proving = asyncio.Lock()

    async def check_filter(self) -> None:
        """A server that ignores the filter gives the tenant's totals for a run that does not exist."""
        nobody = str(uuid.uuid4())
        reply = await self._endpoint.send(run_id=nobody, session_id=nobody)
        if reply.status in (400, 404, 422):
            return
        usage = self._usage(self._endpoint.document(reply), may_be_absent=True)
        if usage.input_tokens or usage.output_tokens or usage.cost_micro_cents:
            raise NoVerdictError(
                f"the server ignores the run_id filter of {self._endpoint.title}: it reported usage for "
                "a run that does not exist, so every cost would be the whole tenant's. Upgrade the server."
            )

    async def read(self, run: Run, *, answered: bool) -> Usage:
        for pause in (*_PAUSES_FOR_LATE_USAGE, None):
            reply = await self._endpoint.send(run_id=run.id, session_id=run.session_id)
            usage = Usage() if reply.status == 404 else self._usage(self._endpoint.document(reply))
            if usage.input_tokens or usage.output_tokens or (usage.cost_micro_cents and usage.tokens is None):
                await self._prove_filter()
                return usage
            if not answered:
                # A run that ended without a word may have cost nothing; one that was cut off did not.
                return usage if run.state else Usage()
            if pause:
                await asyncio.sleep(pause)
        return Usage()

    async def _prove_filter(self) -> None:
        # On a tenant with no usage yet, the check before the first run could not fail.
        async with self._proving:
            if not self._filter_proven:
                await self.check_filter()
                self._filter_proven = True

    def _usage(self, document: Any, *, may_be_absent: bool = False) -> Usage:
        fields, amounts = self._endpoint.fields, []
        for name in ("input_tokens", "output_tokens", "cost_micro_cents"):
            value = fields.read(document, name, int, float, str, type(None), may_be_absent=may_be_absent)
            if isinstance(value, str):  # Go servers often send 64-bit numbers as text.
                value = int(value) if value.isdecimal() and len(value) < 19 else math.nan
            if value is not None and not 0 <= value < 1e15:
                raise fields.fault(document, name, "does not have a count at")
            amounts.append(None if value is None else round(value))
        return Usage(*amounts)
