"""Words for replay: what the model saw differently, why a task went live, and what was saved."""

import difflib
import itertools
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from hango_eval._util.redaction import brief
from hango_eval._util.text import counted
from hango_eval._util.units import format_cost
from hango_eval.gate.comparison import Comparison
from hango_eval.records.replay import MAX_AGE_DAYS, PartKind, Reason
from hango_eval.records.results import Difference, Results, TaskReplay, TaskResult
from hango_eval.report.prose import Line, Span, Style, code, joined, listed, name

_Phrase = tuple[str | Span, ...]

_DIFF_STYLES: dict[str, Style] = {"-": "bad", "+": "good"}
_MOST_NAMED = 3
_MOST_GROUPS = 6

_PARTS: dict[PartKind, str] = {
    "address": "the provider's address",
    "header": "the header {}",
    "model": "the model, {}",
    "parameter": "the parameter {}",
    "system": "the system prompt",
    "tool": "the tool {}",
    "message": "a {} message",
    "tool_result": "the result of {}",
    "order": "the order of the tools or messages",
    "request": "the layout of a request",
}
_AFTER_THE_SAME_REQUESTS: dict[PartKind, str] = {
    "more_calls": "{} made a model call that the baseline did not",
    "fewer_calls": "{} made fewer model calls than on the baseline",
    "other_route": "{} made a call to the provider that cannot be replayed",
    "ending": "The model saw nothing new, but the run ended differently",
    "answer": "The model saw nothing new, but the agent made a different answer of its replies",
    "tool_calls": "The model saw nothing new, but the agent's tool calls or their outcomes differ",
    "checks": "The model saw nothing new, but the checks came out differently",
}
_CALLERS = {"judge": "the judge", "user": "the simulated user", "setup": "setup", "check": "a Python check"}

_WATCH = "name the files that hold that state with --replay-watch"
_REASONS: dict[Reason, str] = {
    "asked": "--live, or the schedule, asks for it",
    "stale": f"the recording is {MAX_AGE_DAYS} days old",
    "collapsed": "the baseline branch has collapsed, and its recording with it",
    "no_recording": "the baseline has no recording",
    "damaged": "the recording is damaged, or is not the baseline's own",
    "other_release": "the recording is from another release of hango-eval",
    "new": "new since the baseline",
    "edited": "the inputs or the checks were edited",
    "judge": "the judge has changed",
    "timeout": "--timeout has changed",
    "masks": "--replay-ignore has changed",
    "watched": "--replay-watch, or a file that it names, has changed",
    "critical": "critical, with a failure in the recording",
    "floor": "the recording leaves out a failure, which --fail-under has to count",
    "resumed": "live attempts were resumed",
    "private": "a private task is never recorded",
    "unobserved": "no model call was observed (a server needs --gateway)",
    "untied": "a model call could not be tied to its attempt",
    "other_route": "a call to the provider, such as for embeddings, is on a route that is not understood",
    "unreadable": "a model is called in a format, or through a client, that is not observed",
    "hosted": f"a prompt, file, search or MCP server at the provider can change unseen; {_WATCH}",
    "alias": f"the reply names another model than was asked for, as behind an alias; {_WATCH}",
    "secret": "the model's replies hold a secret, or text that a check forbids",
    "too_few": "fewer than two attempts read a whole reply to each model call, with no error or redirect; "
    "--record or --repeat 2 makes two or more attempts",
    "too_large": "past the recording's bound on size",
}


def _part(difference: Difference) -> Line:
    before, named, after = _PARTS[difference.part].partition("{}")
    line: list[str | Span] = [before, code(difference.name), after] if named else [before]
    if difference.before and not difference.after:
        return [*line, ", which is missing"]
    if difference.after and not difference.before:
        return [*line, ", which is new"]
    return ["the definition of ", *line] if difference.part == "tool" else line


def describe(differences: Sequence[Difference]) -> Line:
    """One sentence, without its full stop, on how a replay first went astray."""
    first = differences[0]
    caller = _CALLERS.get(first.caller)
    if sentence := _AFTER_THE_SAME_REQUESTS.get(first.part):
        return [sentence.format((caller or "the agent").capitalize().replace("python", "Python"))]
    lead = f"The model's input from {caller}" if caller else "The model's input"
    return [f"{lead} first differs in ", *joined(map(_part, differences), "; and in ")]


def where_astray(task: TaskResult | None) -> Line:
    """For the explanation of a task that got worse. Empty unless its replay went astray."""
    return (
        [*describe(task.replay.differences), "."] if task and task.replay and task.replay.differences else []
    )


def _some(task_ids: Sequence[str]) -> Line:
    if len(task_ids) > _MOST_NAMED:
        return [counted(len(task_ids), "task")]
    return listed(([name(task_id)] for task_id in task_ids), len(task_ids))


def _grouped(said: Iterable[tuple[_Phrase, str]]) -> Iterator[Line]:
    """Each sentence once, with the tasks that it is true of."""
    groups = defaultdict[_Phrase, list[str]](list)
    for words, task_id in said:
        groups[words].append(task_id)
    ordered = sorted(groups.items(), key=lambda group: -len(group[1]))
    for line, task_ids in ordered[:_MOST_GROUPS]:
        yield [*line, " (", *_some(task_ids), ")."]
    if rest := sum(len(task_ids) for _, task_ids in ordered[_MOST_GROUPS:]):
        yield [f"{counted(rest, 'more task')} went live for other reasons, which the results file gives."]


def _advice(difference: Difference) -> _Phrase:
    what = _part(difference.model_copy(update={"before": None, "after": None}))
    line = ("Replay cannot work while ", *what, " varies from run to run. ")
    if difference.part in ("address", "model", "parameter"):
        return (*line, "That cannot be masked, so keep it fixed under test")
    if not difference.mask:
        return (*line, "If that does not matter, mask it with ", code("--replay-ignore PATTERN"))
    flag = Span(brief(f"--replay-ignore {shlex.quote(difference.mask)}", 300), "code")
    return (*line, "If that does not matter, mask it with ", flag)


def _why_live(replay: TaskReplay) -> Iterator[_Phrase]:
    if replay.differences:
        yield tuple(describe(replay.differences))
    elif replay.live_because:
        yield (f"Not replayed: {_REASONS[replay.live_because]}",)


def _what_to_do(replay: TaskReplay, is_baseline: bool) -> Iterator[_Phrase]:
    yield from (_advice(difference) for difference in replay.differences if difference.varies)
    if is_baseline and replay.not_recorded and replay.not_recorded != replay.live_because:
        yield (f"Not recorded: {_REASONS[replay.not_recorded]}",)


def notes(comparison: Comparison) -> Iterator[Line]:
    """Why tasks went live and what to do about it, grouped over tasks. Nothing without `--replay`."""
    rows = [(row, row.candidate.replay) for row in comparison.rows if row.candidate and row.candidate.replay]
    if drifted := [
        row.id
        for row, replay in rows
        if replay.live_because in ("asked", "stale")
        and not replay.differences
        and "worse" in (row.trend, comparison.trend)
    ]:
        yield [
            "The model, its parameters, the system prompt and the tools are as they were recorded (",
            *_some(drifted),
            "), so the drop may be the provider's drift.",
        ]
    is_baseline = comparison.base is None or comparison.candidate.history is not None
    # When one task got worse, its explanation has its difference already.
    told = [row.id for row, replay in rows if row.trend == "worse" and replay.differences]
    untold = [(row, replay) for row, replay in rows if [row.id] != told]
    yield from _grouped((words, row.id) for row, replay in untold for words in _why_live(replay))
    yield from _grouped(
        (words, row.id)
        for row, replay in rows
        for words in _what_to_do(replay, is_baseline and bool(row.after and row.after.scored))
    )
    if patterns := comparison.candidate.replay_ignore:
        yield ["Ignored when requests were compared: ", *joined(([code(p)] for p in patterns), ", "), "."]


def saved(results: Results) -> str | None:
    """The report's last line. None if no replay was tried."""
    replayed = [attempt for attempt in results.attempts() if attempt.replayed]
    if not replayed and not any(task.replay and task.replay.live_because for task in results.tasks):
        return None
    live = sum(len(task.attempts) for task in results.tasks) - len(replayed)
    line = f"Replayed {counted(len(replayed), 'attempt')} and ran {live:,} live."
    if cost := sum(attempt.cost_micro_cents or 0 for attempt in replayed):
        return f"{line} That saved the {format_cost(cost)} that they cost when they were recorded."
    if tokens := sum(attempt.tokens or 0 for attempt in replayed):
        return f"{line} That saved the {tokens:,} tokens that they took when they were recorded."
    return line


def in_full(differences: Sequence[Difference], texts: Mapping[str, str]) -> Iterator[Line]:
    """For `show`: a unified diff of each part, where `texts`, from the local logs, has both sides."""
    yield [Span("The replay did not match. ", "strong"), *describe(differences), "."]
    for difference in differences:
        before, after = (texts.get(side) if side else "" for side in (difference.before, difference.after))
        if before is None or after is None:
            yield [Span("The logs here do not have both sides of ", "quiet"), *_part(difference), "."]
            continue
        lines = difflib.unified_diff(before.split("\n"), after.split("\n"), n=2, lineterm="")
        for line in itertools.islice(lines, 2, None):
            yield [Span(line, _DIFF_STYLES.get(line[0], "quiet"))]
    yield []
