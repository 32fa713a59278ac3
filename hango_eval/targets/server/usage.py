"""What a run used, from a route that may be late, may report in parts, or may not filter at all."""

import asyncio
import math
import re
import time
import uuid
from dataclasses import dataclass
from typing import Any

from hango_eval._util.http import Reply
from hango_eval.errors import AttemptError, NoVerdictError
from hango_eval.records.transcript import MAX_COUNT, Usage
from hango_eval.targets.server import Agent, ExpectedUsage, Run
from hango_eval.targets.server.endpoint import Endpoint
from hango_eval.targets.server.fields import NULL
from hango_eval.targets.server.pages import Pager

LATE_SECONDS = 5.0
"""How long usage that is known to be missing is waited for."""
SETTLING_SECONDS = 1.5
"""How long usage must stand still to count as whole, where nothing else shows that it is."""

_MOST_SECONDS = 20.0
_PROMPT_RUNS_TO_TRUST = 5
_MICRO_CENTS_PER_DOLLAR = 100_000_000
_AMOUNTS = ("input_tokens", "output_tokens", "cost_micro_cents")
_NOT_AN_AMOUNT = re.compile(r"limit|page|id$", re.IGNORECASE)


class FilterIgnoredError(NoVerdictError):
    """The server reports more than the one run's usage."""


@dataclass(frozen=True)
class Reading:
    """One look at a run's usage."""

    usage: Usage
    calls: int | None = None
    """How many model calls it covers, if the server shows that."""
    adds_up: bool = True
    """False if the server gives both rows and totals, and they differ."""
    is_pending: bool = False
    """Whether the server says that more is to come."""

    @property
    def is_plainly_unfinished(self) -> bool:
        return not self.has_arrived or not self.adds_up or self.is_pending

    @property
    def has_arrived(self) -> bool:
        usage = self.usage
        return bool(
            usage.input_tokens or usage.output_tokens or (usage.tokens is None and usage.cost_micro_cents)
        )


class UsageMeter:
    """Reads each run's usage until it is whole, and learns how late this server is.

    Usage is whole when it covers each of the run's model calls, or else when it has stopped growing.
    Waiting for that takes time, so a server that has been prompt for its first runs is then believed.
    """

    def __init__(self, endpoint: Endpoint, delay: float | None) -> None:
        """`delay` is how long after a run's end its usage may keep growing, if the profile says."""
        self._endpoint = endpoint
        self._fields = endpoint.fields
        self._pager = Pager(endpoint, lists_amounts=True)
        self._delay = delay
        self._filter_proven = False
        self._proving = asyncio.Lock()
        self._prompt_runs = _PROMPT_RUNS_TO_TRUST if delay == 0 else 0
        self._runs_on_trial = 0
        """How many runs are being watched to learn whether the server is prompt."""
        self._trial_ended = asyncio.Event()
        self._longest_gap = 0.0
        """The longest that a run's usage has stood still and then grown."""
        self._counts_each_call: bool | None = None
        """Whether the server has a row, or a count, for each model call. It may have one for each model."""

    async def check_filter(self) -> None:
        """A server that ignores the filter gives the tenant's totals for a run that does not exist."""
        nobody = str(uuid.uuid4())
        run = Run(nobody, nobody, 0, agent=Agent(nobody, nobody))
        reply = await self._pager.first(**run.variables)
        if reply.status not in (400, 404, 422):
            reading = await self._reading(reply, run, may_be_absent=True)
            if reading.has_arrived or reading.usage.cost_micro_cents:
                raise FilterIgnoredError(
                    f"the server ignores the run_id filter of {self._endpoint.title}: it reported usage for "
                    "a run that does not exist, so every cost would be the tenant's. Upgrade the server."
                )

    async def look(self, run: Run) -> Reading:
        reply = await self._pager.first(**run.variables)
        if reply.status == 404:
            return Reading(Usage())
        reading = await self._reading(reply, run)
        if reading.has_arrived and not self._filter_proven:
            # On a tenant with no usage yet, the check before the first run could not fail.
            async with self._proving:
                if not self._filter_proven:
                    await self.check_filter()
                    self._filter_proven = True
        return reading

    async def read(self, run: Run, expected: ExpectedUsage) -> Usage:
        """The run's whole usage. It is unknown if some of it never comes."""
        reading = await self.look(run)
        if not reading.has_arrived and not expected.answered:
            # A run that ended without a word may have cost nothing. One that was cut off did not.
            return reading.usage if run.state else Usage()
        is_untried = self._delay is None and not self._longest_gap
        if is_untried and self._patience(reading, expected) == SETTLING_SECONDS:
            async with expected.step_aside():
                if self._runs_on_trial + self._prompt_runs < _PROMPT_RUNS_TO_TRUST:
                    return await self._watch_on_trial(run, reading, expected)
                await self._trial_ended.wait()
        return await self._watch(run, reading, expected)

    async def _watch_on_trial(self, run: Run, reading: Reading, expected: ExpectedUsage) -> Usage:
        """Only a few runs are watched. Others that end meanwhile wait to hear what those showed."""
        self._runs_on_trial += 1
        self._trial_ended.clear()
        try:
            return await self._watch(run, reading, expected)
        finally:
            self._runs_on_trial -= 1
            if not self._runs_on_trial:
                self._trial_ended.set()

    async def _watch(self, run: Run, reading: Reading, expected: ExpectedUsage) -> Usage:
        """Read the usage again until it has stood still for long enough, which may be no time at all."""
        began = time.monotonic()
        changed_at = began
        not_before = (run.ended_at or began) + (self._delay or 0)
        pause = 0.05
        patience = self._patience(reading, expected)
        waited = False
        while True:
            now = time.monotonic()
            left = max(changed_at + patience, not_before) - now
            if left <= 0:
                return self._settled(reading, expected, was_prompt=waited and changed_at == began)
            if now > max(began, not_before) + _MOST_SECONDS:
                return Usage()
            await asyncio.sleep(min(pause, left))
            pause = min(pause * 2, 0.4)
            waited = True
            latest = await self.look(run)
            if latest != reading:
                self._longest_gap = max(self._longest_gap, time.monotonic() - changed_at)
                changed_at = time.monotonic()
                reading = latest
                patience = self._patience(reading, expected)

    def _is_covered(self, reading: Reading, expected: ExpectedUsage) -> bool:
        if not expected.shows_every_call:
            return False
        if self._fields.has("cost_micro_cents") and not reading.usage.cost_micro_cents:
            return False  # The calls may be priced later.
        is_covered = reading.calls == expected.calls
        if is_covered and expected.calls > 1:
            self._counts_each_call = True
        return is_covered

    def _lacks_calls(self, reading: Reading, expected: ExpectedUsage) -> bool:
        is_counted = reading.calls is not None and self._counts_each_call is not False
        return is_counted and (reading.calls or 0) < expected.calls

    def _patience(self, reading: Reading, expected: ExpectedUsage) -> float:
        """For how many seconds this reading must stand still before it is taken as final."""
        if reading.is_plainly_unfinished or self._lacks_calls(reading, expected):
            return LATE_SECONDS
        usual_gap = min(LATE_SECONDS, 1.5 * self._longest_gap)
        if self._is_covered(reading, expected):
            # On a server that is ever late, a summary's call may be filling in for the last reply's.
            return usual_gap if expected.may_be_summarised else 0
        if usual_gap:
            return max(SETTLING_SECONDS, usual_gap)
        if expected.is_checked:
            return SETTLING_SECONDS if self._prompt_runs < _PROMPT_RUNS_TO_TRUST else 0
        is_one_call = expected.calls == 1 and expected.shows_every_call
        return 0 if is_one_call or self._prompt_runs else SETTLING_SECONDS

    def _settled(self, reading: Reading, expected: ExpectedUsage, *, was_prompt: bool) -> Usage:
        """What to make of a reading that has stopped changing."""
        if not reading.adds_up:
            raise AttemptError(f"the rows and the totals in the reply to {self._endpoint.title} disagree")
        if reading.is_plainly_unfinished:
            return Usage()
        if self._lacks_calls(reading, expected):
            if self._counts_each_call:
                return Usage()
            self._counts_each_call = False
        self._prompt_runs += was_prompt
        return reading.usage

    async def _reading(self, reply: Reply, run: Run, *, may_be_absent: bool = False) -> Reading:
        fields = self._fields
        document = self._endpoint.document(reply)
        has_totals = any(fields.readings(document, name) for name in (*_AMOUNTS, "cost_dollars"))
        counts = fields.values(document, "calls", int)
        is_pending = any(fields.values(document, "is_pending", bool, int))
        is_pending |= not all(fields.values(document, "is_final", bool))
        is_spelt_out = has_totals and not all(fields.is_usual(n) or not fields.has(n) for n in _AMOUNTS)
        if is_spelt_out or not self._pager.is_list(document):
            await self._refuse_a_sum_over_one_page(reply, document, run)
            # Go leaves out zeros, so until the usage is written there may be no number at all.
            is_blank = not has_totals and not _holds_a_number(document)
            usage = self._sum([document], may_be_absent=may_be_absent or is_blank)
            return Reading(usage, counts[0] if counts else None, is_pending=is_pending)

        listed = (await self._pager.read(reply, **run.variables)).items
        rows = [row for item in listed for row in self._rows_in(item)]
        row_counts = [fields.values(row, "calls", int) or [1] for row in rows]
        calls = counts[0] if counts else sum(found[0] for found in row_counts)
        if not has_totals:
            return Reading(
                self._sum(rows, may_be_absent=may_be_absent or not rows), calls, is_pending=is_pending
            )
        totals = self._sum([document], may_be_absent=may_be_absent or not rows)
        summed = self._sum(rows, may_be_absent=True)
        adds_up = summed.tokens in (None, totals.tokens)
        return Reading(totals, calls if rows or counts else None, adds_up, is_pending)

    def _rows_in(self, item: Any) -> list[Any]:
        """A report may group its rows, as into a bucket for each day."""
        if any(self._fields.readings(item, name) for name in _AMOUNTS):
            return [item]
        groups: list[list[Any]] = self._fields.values(item, "items", list)
        return groups[0] if groups else [item]

    async def _refuse_a_sum_over_one_page(self, reply: Reply, document: Any, run: Run) -> None:
        """A profile's own expression, such as `sum(data[].cost)`, would miss the rows of later pages."""
        for name in _AMOUNTS if self._pager.is_list(document) else ():
            if any("[" in expression for expression, _ in self._fields.readings(document, name)):
                if any((await self._pager.read(reply, **run.variables)).pages[1:]):
                    raise AttemptError(
                        f"the reply to {self._endpoint.title} has several pages, and the profile adds up "
                        f"only the first. Set {self._endpoint.setting}.fields.{name} to its key in one row."
                    )
                return

    def _sum(self, rows: list[Any], *, may_be_absent: bool) -> Usage:
        """A row may leave out a zero, but an amount that no row has is an error."""
        totals = []
        for name in _AMOUNTS:
            amounts = [self._amount(row, name) for row in rows]
            stated = [amount for amount in amounts if amount is not None]
            is_null = any(self._fields.values(row, name, NULL) for row in rows)
            if not stated and not is_null and self._fields.has(name) and not may_be_absent:
                raise self._fields.fault(rows[0], name, "has no")
            totals.append(round(sum(stated)) if stated and not (is_null and None in amounts) else None)
        return Usage(*totals)

    def _amount(self, row: Any, name: str) -> float | None:
        amount = self._number(row, name)
        if name == "cost_micro_cents" and amount is None and self._fields.is_usual(name):
            dollars = self._number(row, "cost_dollars")
            return None if dollars is None else dollars * _MICRO_CENTS_PER_DOLLAR
        if name == "input_tokens" and amount is not None:
            return amount + self._cached_apart(row, amount)
        return amount

    def _cached_apart(self, row: Any, stated: float) -> float:
        """Anthropic leaves cached tokens out of `input_tokens`, and so do servers that pass its counts on."""
        cached = sum(self._number(row, name) or 0 for name in ("cache_read_tokens", "cache_write_tokens"))
        if not cached:
            return 0
        if self._number(row, "total_tokens") == stated + cached + (self._number(row, "output_tokens") or 0):
            return cached
        # OpenAI's `prompt_tokens` has them already, and a profile's own sum is taken as it is.
        spelling = self._fields.readings(row, "input_tokens")[0][0]
        is_whole = "prompt" in spelling or "(" in spelling
        is_in_total = self._number(row, "total_tokens") == stated + (self._number(row, "output_tokens") or 0)
        return 0 if is_whole or (is_in_total and cached <= stated) else cached

    def _number(self, row: Any, name: str) -> float | None:
        value = self._fields.read(row, name, int, float, str, NULL, may_be_absent=True)
        if isinstance(value, str):  # Go servers often send 64-bit numbers and decimals as text.
            value = float(value) if value.replace(".", "", 1).isdecimal() else math.nan
        if value is not None and not 0 <= value < MAX_COUNT:
            raise self._fields.fault(row, name, "does not have a count at")
        return None if value is None else float(value)


def _holds_a_number(value: Any) -> bool:
    """Whether there is any number but a zero, an id or the size of a page. It may be written as text."""
    if isinstance(value, dict):
        return any(_holds_a_number(item) for key, item in value.items() if not _NOT_AN_AMOUNT.search(key))
    if isinstance(value, list):
        return any(map(_holds_a_number, value))
    if isinstance(value, str):
        return value.isdecimal() and bool(value.strip("0"))
    return type(value) in (int, float) and value != 0
