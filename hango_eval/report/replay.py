"""Words for replay: what the model saw differently and why a task went live."""

import difflib
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from hango_eval._util.text import counted
from hango_eval.gate.comparison import Comparison
from hango_eval.records.replay import MAX_AGE_DAYS, PartKind, Reason
from hango_eval.records.results import Difference, TaskReplay, TaskResult
from hango_eval.report.prose import Line, Span, Style, code, joined, listed, name

_Phrase = tuple[str | Span, ...]

_DIFF_STYLES: dict[str, Style] = {"-": "bad", "+": "good"}
_MOST_NAMED = 3
_MOST_GROUPS = 6
_MOST_NAMED_ON_THE_BASELINE = 100
"""Its report is where a team learns which tasks every pull request will pay for."""

_PARTS: dict[PartKind, str] = {
    "address": "the provider's address",
    "header": "the header {}",
    "credential": "the credential in {}",
    "connection": "the client's {}",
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
_VARYING_ENDINGS: dict[PartKind, str] = {
    "ending": "in how they end",
    "answer": "in the answer",
    "tool_calls": "in their tool calls",
    "checks": "in what the checks find",
}
_CALLERS = {"judge": "the judge", "user": "the simulated user", "setup": "setup", "check": "a Python check"}

_WATCH = "name the files that hold that state with --replay-watch"
_REASONS: dict[Reason, str] = {
    "slow": "the agent behaves differently when the model's replies take their real time",
    "varies": "two runs of the baseline's own code differed",
    "asked": "--live, or the schedule, asks for it",
    "stale": f"the recording is {MAX_AGE_DAYS} days old",
    "collapsed": "most of the baseline branch's attempts were failing when it was recorded",
    "no_recording": "the baseline has no recording",
    "damaged": "the recording is damaged, or is not the baseline's own",
    "other_release": "the recording is from another release of hango-eval",
    "new": "new since the baseline",
    "edited": "the inputs were edited, or this run records edited checks",
    "judge": "the judge has changed",
    "timeout": "--timeout has changed",
    "masks": "--replay-ignore has changed",
    "watched": "--replay-watch, or a file that it names, has changed",
    "critical": "critical, with a failure in the recording",
    "floor": "the recording holds only some of its passes and failures, and --fail-under needs the rate",
    "resumed": "it already has live attempts at this commit",
    "private": "a private task is never recorded",
    "unobserved": "no model call was observed (a server needs --gateway)",
    "untied": "a model call could not be attributed to its attempt",
    "other_route": "it reads or writes what the provider stores, such as files",
    "unreadable": "the view of the agent is incomplete, because a model call was not read",
    "hosted": f"a prompt, file, search or MCP server at the provider can change unseen; {_WATCH}",
    "alias": f"a router or an alias chooses the model; {_WATCH}",
    "secret": "the model's replies hold a secret, or text that a check forbids",
    "too_few": "fewer than two attempts could be recorded. Make more with --record or --repeat 2, "
    "unless the agent met an error or closed the connection before the model had finished",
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
    """One sentence, without its full stop, on how a replay first diverged."""
    first = differences[0]
    caller = _CALLERS.get(first.caller)
    if sentence := _AFTER_THE_SAME_REQUESTS.get(first.part):
        return [sentence.format((caller or "the agent").capitalize().replace("python", "Python"))]
    lead = f"The model's input from {caller}" if caller else "The model's input"
    return [f"{lead} first differs in ", *joined(map(_part, differences), "; and in ")]


def where_astray(task: TaskResult | None) -> Line:
    """For the explanation of a task that got worse. Empty unless its replay diverged."""
    return (
        [*describe(task.replay.differences), "."] if task and task.replay and task.replay.differences else []
    )


def _some(task_ids: Sequence[str], most: int = _MOST_NAMED) -> Line:
    if len(task_ids) > most:
        return [counted(len(task_ids), "task")]
    return listed(([name(task_id)] for task_id in task_ids), len(task_ids))


def _grouped(said: Iterable[tuple[_Phrase, str]], most: int) -> Iterator[Line]:
    """Each sentence once, with the tasks that it is true of. `most` bounds the names, and the sentences."""
    groups = defaultdict[_Phrase, list[str]](list)
    for words, task_id in said:
        groups[words].append(task_id)
    ordered = sorted(groups.items(), key=lambda group: -len(group[1]))
    shown = max(most, _MOST_GROUPS)
    for line, task_ids in ordered[:shown]:
        yield [*line, " (", *_some(task_ids, most), ")."]
    if rest := sum(len(task_ids) for _, task_ids in ordered[shown:]):
        yield [f"{counted(rest, 'more task')} went live for other reasons, which the results file gives."]


def _remedy(difference: Difference) -> _Phrase:
    """For what differed between a live attempt and its replay on the same code."""
    lead = "Cannot be replayed, since two runs of the same code differ"
    if difference.part not in _PARTS:
        what = _VARYING_ENDINGS.get(difference.part, "in their model calls")
        return (f"{lead} {what}. If the agent keeps state or draws at random, reset that in ", code("setup"))
    line = (f"{lead} in ", *_part(difference.model_copy(update={"before": None, "after": None})), ". ")
    if difference.part in ("address", "model", "parameter", "credential", "order"):
        return (*line, "Keep that fixed under test")
    stub = ("give the tool a stub, ") if difference.part == "tool_result" else ""
    return (
        *line,
        f"That is live data or lasting state, so {stub}reset it in ",
        code("setup"),
        ", or give ",
        code("--replay-ignore"),
        " a pattern that includes the words around it",
    )


def _why_live(replay: TaskReplay) -> Iterator[_Phrase]:
    if replay.live_because == "slow":
        yield (f"Not cleared: {_REASONS['slow']}",)
    elif replay.differences:
        yield tuple(describe(replay.differences))
    elif replay.live_because and not replay.unrepeatable:
        yield (f"Not replayed: {_REASONS[replay.live_because]}",)


def _what_to_do(replay: TaskReplay, is_baseline: bool) -> Iterator[_Phrase]:
    yield from map(_remedy, replay.unrepeatable)
    if is_baseline and replay.not_recorded not in (None, "varies", replay.live_because):
        assert replay.not_recorded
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
    yield from _grouped(
        ((words, row.id) for row, replay in untold for words in _why_live(replay)), _MOST_NAMED
    )
    remedies = (
        (words, row.id)
        for row, replay in rows
        for words in _what_to_do(replay, is_baseline and bool(row.after and row.after.scored))
    )
    yield from _grouped(remedies, _MOST_NAMED_ON_THE_BASELINE if is_baseline else _MOST_NAMED)
    if patterns := comparison.candidate.replay_ignore:
        yield ["Ignored when requests were compared: ", *joined(([code(p)] for p in patterns), ", "), "."]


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
