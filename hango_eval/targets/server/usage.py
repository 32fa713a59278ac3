"""What a run used, from a route that may be late, may report in parts, or may not filter at all."""

import asyncio
import re
import time
import uuid
from dataclasses import dataclass
from typing import Any

from hango_eval._util.http import Reply
from hango_eval.errors import AttemptError, NoVerdictError
from hango_eval.records.transcript import Usage
from hango_eval.targets.server import Agent, ExpectedUsage, Run
from hango_eval.targets.server.amounts import AMOUNTS, NoCostError, added_up, has_amounts
from hango_eval.targets.server.endpoint import Endpoint
from hango_eval.targets.server.fields import Record
from hango_eval.targets.server.pages import Pager, is_list

LATE_SECONDS = 5.0
"""How long usage that is known to be missing is waited for."""
SETTLING_SECONDS = 1.5
"""How long usage must stand still to count as whole, where nothing else shows that it is."""

_MOST_SECONDS = 20.0
_LONGEST_PAUSE = 0.4
_PROMPT_RUNS_TO_TRUST = 5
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
        self._is_spelt_out = any(name in self._fields.expressions for name in AMOUNTS)
        self._pager = Pager(endpoint, lists_amounts=True)
        self._delay = delay
        self._has_no_cost = False
        """Whether a cost was waited for in vain. Later runs then do not wait for theirs."""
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
        while True:
            try:
                return await self._look_once(run)
            except NoCostError:
                self._has_no_cost |= time.monotonic() > (run.ended_at or 0) + LATE_SECONDS
                if self._has_no_cost:
                    raise
                await asyncio.sleep(_LONGEST_PAUSE)

    async def _look_once(self, run: Run) -> Reading:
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
            pause = min(pause * 2, _LONGEST_PAUSE)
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
        report = fields.of(self._endpoint.document(reply))
        report.refuse_if_partial()
        has_totals = has_amounts(report)
        counts = _counts(report)
        is_pending = any(report.values("is_pending", bool, int)) or not all(report.values("is_final", bool))
        may_be_absent |= is_pending
        if not is_list(report) or (has_totals and self._is_spelt_out):
            await self._refuse_a_sum_over_one_page(reply, report, run)
            # Go leaves out zeros, so until the usage is written there may be no number at all.
            is_blank = not has_totals and not _holds_a_number(report.document)
            usage = added_up([report], may_be_absent=may_be_absent or is_blank)
            return Reading(usage, counts[0] if counts else None, is_pending=is_pending)

        listed = (await self._pager.read(reply, **run.variables)).items
        rows = [row for item in listed for row in self._rows_in(fields.of(item))]
        calls = counts[0] if counts else sum(next(iter(_counts(row)), 1) for row in rows)
        may_be_absent |= not rows
        # A report may total its cost alone, and leave the tokens to its rows.
        if not has_totals or (fields.has("input_tokens") and not report.readings("input_tokens")):
            return Reading(added_up(rows, may_be_absent=may_be_absent), calls, is_pending=is_pending)
        totals = added_up([report], may_be_absent=may_be_absent)
        adds_up = added_up(rows, may_be_absent=True).tokens in (None, totals.tokens)
        return Reading(totals, calls if rows or counts else None, adds_up, is_pending)

    def _rows_in(self, item: Record) -> list[Record]:
        """A report may group its rows, as into a bucket for each day."""
        groups = () if has_amounts(item) else item.values("items", list)
        return list(map(self._fields.of, groups[0])) if groups else [item]

    async def _refuse_a_sum_over_one_page(self, reply: Reply, report: Record, run: Run) -> None:
        """A profile's own expression, such as `sum(data[].cost)`, would miss the rows of later pages."""
        for name in AMOUNTS if is_list(report) else ():
            if any("[" in expression for expression, _ in report.readings(name)):
                if any((await self._pager.read(reply, **run.variables)).pages[1:]):
                    raise AttemptError(
                        f"the reply to {self._endpoint.title} has several pages, and the profile adds up "
                        f"only the first. Set {self._endpoint.setting}.fields.{name} to its key in one row."
                    )
                return


def _counts(row: Record) -> list[int]:
    """How many model calls it covers. Protocol buffers write a 64-bit number as text."""
    written = row.values("calls", int, str)
    return [
        int(count) for count in written if isinstance(count, int) or (count.isdecimal() and len(count) < 18)
    ]


def _holds_a_number(value: Any) -> bool:
    """Whether there is any number but a zero, an id or the size of a page. It may be written as text."""
    if isinstance(value, dict):
        return any(_holds_a_number(item) for key, item in value.items() if not _NOT_AN_AMOUNT.search(key))
    if isinstance(value, list):
        return any(map(_holds_a_number, value))
    if isinstance(value, str):
        return value.isdecimal() and bool(value.strip("0"))
    return type(value) in (int, float) and value != 0
