"""Trying a target once, to say what works and what can be observed of it.

An agent server gets a walk over every route, with one tiny run. Any other target gets one real attempt.
"""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, suppress

from hango_eval._util.redaction import brief
from hango_eval._util.text import counted, shorten
from hango_eval._util.units import format_cost, format_duration
from hango_eval.errors import NoVerdictError, RepeatAttemptError
from hango_eval.gateway.gateway import HOW_TO_HAVE_IT_READ, Gateway
from hango_eval.records.transcript import Transcript
from hango_eval.runner.attempt import run_attempt
from hango_eval.runner.diagnosis import Diagnosis
from hango_eval.runner.doctor_server import examine_server
from hango_eval.settings import Settings
from hango_eval.suite.task import Task
from hango_eval.targets import AttemptContext
from hango_eval.targets.opening import open_targets
from hango_eval.worker.pool import Workers

_HOW_TO_OBSERVE = {
    "python": "docs/gateway.md lists the clients that are watched. A function may report calls and tokens.",
    "command": "Calls are seen if the program follows HTTPS_PROXY, or a variable such as OPENAI_BASE_URL.",
    "http": "Start the server behind --gateway, or say in the target where its reply has them.",
}


def _ungraded(task: Task) -> Task:
    """Copy the task without its checks and its user, so that no judge or simulated user is paid."""
    bare = task.model_copy(update={"checks": [], "user": None})
    for cached in vars(bare).keys() - Task.model_fields.keys():
        del vars(bare)[cached]
    return bare


async def _try_once(tasks: Sequence[Task], settings: Settings) -> AsyncIterator[Diagnosis]:
    """Try the first of `tasks`, which share a target. Raises UsageError for what `run` would refuse."""
    task = _ungraded(tasks[0])
    gateway = Gateway(settings)
    transcripts: list[Transcript] = []
    [target] = open_targets([task], settings, lambda: None, gateway.around, is_a_sample=True).values()
    workers = Workers(tasks, settings.python, settings.timeout)
    workers.handlers |= gateway.worker_entrance.topics

    async def make(attempt: AttemptContext) -> None:
        await run_attempt(
            attempt, target, None, None, settings.timeout, lambda _, seen: transcripts.append(seen.transcript)
        )

    async with AsyncExitStack() as stack:
        stack.push_async_callback(target.close)
        stack.push_async_callback(gateway.close)
        await gateway.start()
        await stack.enter_async_context(workers)
        await workers.ready()
        if any(each.functions for each in tasks):
            yield Diagnosis("import the code", "ok", f"under {workers.python}")
        try:
            while not transcripts:
                with suppress(RepeatAttemptError):
                    await workers.undisturbed(lambda: AttemptContext(task), make)
        except NoVerdictError as error:
            yield Diagnosis("get an answer", "problem", str(error))
            return
    answer = _answer(transcripts[0], task)
    yield answer
    if answer.status != "problem":
        for diagnosis in _observed(transcripts[0], tasks, gateway.models_of(task.id)):
            yield diagnosis
    for diagnosis in _other_traffic(gateway):
        yield diagnosis


def _answer(transcript: Transcript, task: Task) -> Diagnosis:
    step = "get an answer"
    if transcript.error:
        return Diagnosis(step, "problem", transcript.error[0])
    if transcript.timed_out:
        return Diagnosis(step, "problem", "there was none within --timeout")
    if transcript.state in ("failed", "cancelled"):
        failure = "" if task.private else brief(transcript.failure or "", 400)
        return Diagnosis(step, "problem", f"the run {transcript.state}: {failure}".removesuffix(": "))
    if not transcript.final_text:
        return Diagnosis(step, "unsure", f"the run ended in {transcript.state} with no text")
    said = "" if task.private else f": {brief(transcript.final_text, 80)}"
    return Diagnosis(step, "ok", f"in {format_duration(transcript.duration_ms or 0)}{said}")


def _watching(transcript: Transcript, kind: str, model: str | None) -> Iterator[Diagnosis]:
    step = "watch the model"
    gaps = [step.incomplete_view for step in transcript.steps if step.incomplete_view]
    if gaps:
        yield Diagnosis(step, "unsure", f"the view is incomplete: {gaps[0]}")
    elif model:
        yield Diagnosis(step, "ok", f"{model} answered")
    elif kind in _HOW_TO_OBSERVE:
        yield Diagnosis(step, "unsure", f"no call was seen while the agent ran. {_HOW_TO_OBSERVE[kind]}")


def _other_traffic(gateway: Gateway) -> Iterator[Diagnosis]:
    """What the agent's code sent that is in no attempt's figures."""
    if other := gateway.router.other_calls:
        detail = f"{counted(other.count, 'model call')} on import or in setup, counted apart from attempts"
        yield Diagnosis("count other calls", "ok", detail)
    if gateway.tool_hosts:
        hosts = brief(", ".join(sorted(gateway.tool_hosts)), 400)
        warning = "Every attempt and every replay will contact them again, unless their tools are stubbed."
        assumption = "the gate assumes that these hosts serve tools, and does not read their traffic"
        detail = f"{assumption}: {hosts}. {warning} {HOW_TO_HAVE_IT_READ}"
        yield Diagnosis("list other hosts", "unsure", detail)


def _observed(transcript: Transcript, tasks: Sequence[Task], model: str | None) -> Iterator[Diagnosis]:
    """What is unknown is a problem only if some check needs it."""
    usage = transcript.usage
    yield from _watching(transcript, tasks[0].target.kind, model)
    calls = [f"{call.name} (stubbed)" if call.stubbed else call.name for call in transcript.tool_calls]
    names = shorten(", ".join(calls) or "none was made", 80)
    in_text = any(step.calls_tools_in_text for step in transcript.steps)
    if in_text:
        detail = "the model calls tools in its text, which is not read. A function may report its calls."
        yield Diagnosis("read the replies", "unsure", detail)
    facts = {
        "tools": ("see tool calls", transcript.saw_tools and (calls or not in_text) and names),
        "turns": ("count turns", transcript.turns is not None and counted(transcript.turns, "turn")),
        "tokens": ("count tokens", usage.tokens is not None and counted(usage.tokens, "token")),
        "cost": ("know the cost", usage.cost_micro_cents is not None and format_cost(usage.cost_micro_cents)),
    }
    for fact, (step, seen) in facts.items():
        hint = ". --price gives a model's own price" * (fact == "cost" and bool(model) and bool(usage.tokens))
        needing = (
            f"{check.kind} in {task.source}"
            for task in tasks
            for check in task.checks
            if fact == ("turns" if check.kind == "max_turns" else check.needs)
        )
        if seen:
            yield Diagnosis(step, "ok", seen)
        elif needed := next(needing, None):
            yield Diagnosis(step, "problem", f"unknown, so {needed} cannot be judged{hint}")
        else:
            yield Diagnosis(step, "unsure", f"unknown; no check needs it{hint}")


async def examine(tasks: Sequence[Task], settings: Settings) -> AsyncIterator[Diagnosis]:
    """The target that `tasks` share. With none, the agent server."""
    is_server = not tasks or tasks[0].target.kind == "hango"
    steps = examine_server(tasks, settings) if is_server else _try_once(tasks, settings)
    async for diagnosis in steps:
        yield diagnosis
