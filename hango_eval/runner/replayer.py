"""Making attempts whose model calls are answered from a recording, and learning whether they repeated it."""

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from hango_eval._util import children
from hango_eval.checks.base import GradingContext
from hango_eval.gateway.gateway import Gateway
from hango_eval.gateway.router import OpenAttempt
from hango_eval.records.logs import RequestLog
from hango_eval.records.replay import Difference
from hango_eval.records.results import Attempt
from hango_eval.replay.matching import Matcher
from hango_eval.replay.parts import Masks, PartReader
from hango_eval.replay.player import Player
from hango_eval.suite.task import Task
from hango_eval.targets import AttemptContext

Store = Callable[[Attempt, GradingContext], None]
"""What `run_attempt` gives the graded attempt to."""
RunRound = Callable[[list[Task]], Awaitable[None]]
"""Makes one attempt for each item. It raises if the run has been stopped."""

_SECONDS_AFTER_DIVERGING = 5
"""For an agent to give up by itself. One that retries every error would go on until the timeout."""


@dataclass(eq=False)
class PlannedReplay:
    """One recorded attempt to replay. `Replayer.play` fills in how that went."""

    task: Task
    new_matcher: Callable[[], Matcher]
    """Unpacks the recorded attempt, which is done only when its turn comes."""
    is_paced: bool = False
    """Whether each reply takes as long as it did live."""
    is_regraded: bool = False
    """Whether the task's checks have been edited since, so that only the status need be the same."""
    keeps_a_crash: bool = False
    """Whether a server's crash before its first model call counts as a live attempt."""
    on_repeat: Callable[[Matcher], object] = lambda matcher: None

    differences: list[Difference] = field(default_factory=list)
    graded: tuple[Attempt, GradingContext] | None = None
    """Set only if it repeated the recording. With no differences either, a call could not be attributed."""


def _crashed_cold(attempt: OpenAttempt, graded: Attempt, context: GradingContext) -> bool:
    """Such an attempt was given nothing from the recording, so it is as live as any other.

    A worker is restarted before the live attempts, which then meet a fault of its first request themselves.
    A server cannot be, so the replay would be the only attempt to meet it.
    """
    has_crashed = graded.status == "failed" and context.transcript.state == "failed"
    return has_crashed and attempt.mode == "server" and not attempt.observer.exchanges


class Replayer:
    """One for a run. The runner asks it about each attempt, which is live unless it is planned."""

    def __init__(
        self, gateway: Gateway, masks: Masks, requests: RequestLog, run_round: RunRound, run_started: float
    ) -> None:
        self._gateway = gateway
        self._masks = masks
        self._requests = requests
        self._run_round = run_round
        self._run_started = run_started
        self._waiting = defaultdict[str, deque[PlannedReplay]](deque)

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    def is_planned(self, task: Task) -> bool:
        return task.id in self._waiting

    def reader(self, attempt: AttemptContext, salt: str) -> PartReader:
        return PartReader(attempt, self._masks, salt, self._run_started)

    async def play(self, replays: Sequence[PlannedReplay]) -> None:
        """Make the replays side by side, starting them in their order."""
        children.muted.set()  # What an agent prints about a reply that we made up would mean nothing.
        try:
            await self._round(replays)
            for replay in replays:
                if not replay.graded and not replay.differences:
                    await self._round([replay])  # By itself, each of its calls can be attributed.
        finally:
            children.muted.clear()
            self._waiting.clear()

    async def _round(self, replays: Sequence[PlannedReplay]) -> None:
        for replay in replays:
            self._waiting[replay.task.id].append(replay)
        await self._run_round([replay.task for replay in replays])

    @asynccontextmanager
    async def around(self, attempt: AttemptContext, store: Store) -> AsyncIterator[Store]:
        """Around an attempt at a task that `is_planned`. It gives what to call with the outcome.

        `store` is where a live attempt would go.
        """
        waiting = self._waiting[attempt.task.id]
        replay = waiting.popleft()
        if not waiting:
            del self._waiting[attempt.task.id]
        matcher = replay.new_matcher()
        reader = self.reader(attempt, matcher.recorded.salt)
        player = Player(matcher, reader, is_paced=replay.is_paced, is_regraded=replay.is_regraded)
        attempt.handlers.append(player)
        attempt.is_replayed = True

        def finish(graded: Attempt, context: GradingContext) -> None:
            opened = self._gateway.router.attempts.get(attempt.id)
            if not opened:  # The target could not even be opened.
                replay.differences = [Difference(part="ending")]
            elif not opened.observer.has_unattributed_call:
                timeout = self._gateway.settings.timeout
                replay.differences = player.finish(opened.observer, graded, context.transcript, timeout)
                if not replay.differences:
                    replay.graded = (graded, context)
                    replay.on_repeat(matcher)
                elif replay.keeps_a_crash and _crashed_cold(opened, graded, context):
                    store(graded, context)

        try:
            async with asyncio.timeout(None) as limit:
                now = asyncio.get_running_loop().time
                player.on_divergence = lambda: limit.reschedule(now() + _SECONDS_AFTER_DIVERGING)
                yield finish
        except TimeoutError:
            replay.differences = player.differences
        except BaseException:
            self._waiting[attempt.task.id].appendleft(replay)  # The runner may make the attempt again.
            replay.differences = []
            replay.graded = None
            raise
        finally:
            player.on_divergence = lambda: None
            self._requests.record(matcher.texts)
