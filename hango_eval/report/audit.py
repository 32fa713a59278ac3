"""An audit as text, Markdown or JSON: each gap, with what to do about it."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from hango_eval._util.jsonio import map_strings
from hango_eval._util.redaction import redact
from hango_eval._util.text import counted
from hango_eval._util.units import format_cost
from hango_eval.errors import did_you_mean
from hango_eval.report import gfm
from hango_eval.report.prose import Line, Span, code
from hango_eval.report.screen import Block, Item
from hango_eval.runner.audit import REFUSAL, Audit, TaskAudit, ToolAudit

_MOST_LISTED = 20
_LEAST_ATTEMPTS_TO_BE_FLAKY = 3
_HIGHEST_FLAKY_RATE = 0.6
"""A task that passes no more often than this fails so much by chance that a real fall hides in it."""
_ANSWER_CHECK = '{kind: final_contains, value: "words that only a right answer has"}'


class Section(NamedTuple):
    """One kind of gap."""

    title: str
    advice: str
    items: list[Line]


def _to_paste(text: str) -> Span:
    return Span(text, "command")


def _call_check(tool: str) -> Span:
    return _to_paste(f"{{kind: tool_called, value: {json.dumps(tool, ensure_ascii=False)}}}")


def _uncalled(tool: ToolAudit) -> Line:
    command = _to_paste(f"hango-eval add {shlex.quote(f'A request that needs {tool.name}')}")
    is_only_forbidden = tool.checkers and all(each.statuses["passed"] for each in tool.checkers)
    return [code(tool.name), " (checks only forbid it): " if is_only_forbidden else ": ", command]


def _unchecked(tool: ToolAudit) -> Line:
    is_read = any(each.task.has_python_check for each in tool.callers)
    note = " (unless a Python check reads it)" if is_read else ""
    return [code(tool.name), f"{note}: in ", code(tool.callers[0].task.id), ", add ", _call_check(tool.name)]


def _suggested_check(audited: TaskAudit) -> Span:
    sample = audited.passing_sample
    calls = sample.transcript.tool_calls if sample else []
    return _call_check(calls[-1].name) if calls else _to_paste(_ANSWER_CHECK)


def _misspelt(audited: TaskAudit, name: str) -> Line:
    hint = did_you_mean(name, sorted(audited.tools_of_target))
    return [code(audited.task.id), " forbids ", code(name), f".{hint}"]


def _never_passes(audited: TaskAudit) -> bool:
    return audited.scored > 0 and not audited.statuses["passed"]


def _is_too_flaky(audited: TaskAudit) -> bool:
    has_enough = audited.scored >= _LEAST_ATTEMPTS_TO_BE_FLAKY
    return has_enough and 0 < audited.statuses["passed"] <= _HIGHEST_FLAKY_RATE * audited.scored


def _record(audited: TaskAudit) -> Line:
    cost = audited.cost_micro_cents
    spent = "at an unknown cost" if cost is None else f"for {format_cost(cost)}"
    return [code(audited.task.id), f" passed {audited.statuses['passed']} of {audited.scored}, {spent}"]


def _dearest_first(tasks: list[TaskAudit]) -> list[TaskAudit]:
    return sorted(tasks, key=lambda each: -(each.cost_micro_cents or 0))


def _gaps(audit: Audit) -> Iterator[Section]:
    """What matters most comes first."""
    tasks = audit.tasks
    yield Section(
        "Tools that no task calls",
        "A change could break one of these, and the gate would stay green. Add a task for each.",
        [_uncalled(tool) for tool in audit.tools if not tool.callers],
    )
    yield Section(
        "Tools that are called, but that no check looks at",
        "The agent could stop calling one of these unnoticed.",
        [_unchecked(tool) for tool in audit.tools if tool.callers and not tool.checkers],
    )
    yield Section(
        "Tools that are only ever stubbed",
        "Their own code never runs. Test it elsewhere, or give one task a stub with `real: true`.",
        [[code(tool.name)] for tool in audit.tools if tool.is_only_stubbed],
    )
    yield Section(
        "Tasks that pass when the agent does nothing",
        f'Each passes if the agent calls no tool and answers "{REFUSAL}" '
        "Is a refusal all that the task asks for? If not, add a check.",
        [[code(t.task.id), ": add ", _suggested_check(t)] for t in tasks if t.passes_by_doing_nothing],
    )
    yield Section(
        "Tasks that pass with another task's answer",
        f"If the answer matters, add a check such as `{_ANSWER_CHECK}`.",
        [
            [code(each.task.id), " passes with the answer of ", code(each.passes_with_answer_of)]
            for each in tasks
            if each.passes_with_answer_of
        ],
    )
    yield Section(
        "Rules against a tool that the agent does not have",
        "No task was offered such a tool. Is the name spelt as the agent has it?",
        [_misspelt(each, name) for each in tasks for name in each.unknown_forbidden_names],
    )
    show = f"hango-eval show {shlex.quote(audit.label)} TASK"
    yield Section(
        "Tasks that never pass",
        f"These cannot get worse, so they catch nothing. See why with `{show}`, then mend or remove them.",
        [_record(each) for each in _dearest_first(tasks) if _never_passes(each)],
    )
    yield Section(
        "Tasks that are too flaky to catch a change",
        f"Compare their attempts with `{show}`. Then make the input clearer, or the check fairer.",
        [_record(each) for each in _dearest_first(tasks) if _is_too_flaky(each)],
    )


def _not_audited(audit: Audit) -> dict[str, list[str]]:
    """The ids of tasks, by the reason."""
    by_reason = defaultdict(list)
    for each in audit.tasks:
        if each.not_audited:
            by_reason[each.not_audited].append(each.task.id)
        if each.scored and not each.saw_calls:
            by_reason["its tool calls were not observed"].append(each.task.id)
        elif each.scored and each.offered is None:
            by_reason["the tools that its model was offered were not observed"].append(each.task.id)
    return by_reason


def _with_reason(task_ids: list[str], reason: str) -> Line:
    named = [part for task_id in task_ids[:_MOST_LISTED] for part in (", ", code(task_id))][1:]
    more = f" and {len(task_ids) - _MOST_LISTED:,} more" if len(task_ids) > _MOST_LISTED else ""
    return [*named, f"{more}: {reason}"]


def _sections(audit: Audit) -> tuple[str, list[Section]]:
    """The headline, and each section that has something in it."""
    gaps = [section for section in _gaps(audit) if section.items]
    count = sum(len(section.items) for section in gaps)
    scope = f"{counted(len(audit.tasks), 'task')} and {counted(len(audit.tools), 'tool')}"
    headline = (
        f"The audit of the run {audit.label} found {counted(count, 'gap') if count else 'no gap'} in {scope}."
    )
    if audit.tools:
        headline += " It cannot see the tools of an agent that no task reached."
    unknown = [_with_reason(ids, reason) for reason, ids in _not_audited(audit).items()]
    if unknown:
        advice = "These may have gaps too."
        if any(
            each.scored and each.offered is None and not each.task.target.functions for each in audit.tasks
        ):
            advice += " To observe a server's model calls, run it with --gateway."
        gaps.append(Section("Not audited", advice, unknown))
    return headline, gaps


def _listed(section: Section) -> list[Line]:
    left_out = len(section.items) - _MOST_LISTED
    more = [[f"and {left_out:,} more, which --format json lists"]] if left_out > 0 else []
    return [*section.items[:_MOST_LISTED], *more]


def as_blocks(audit: Audit) -> Iterator[Block]:
    headline, sections = _sections(audit)
    yield [Span(headline, "strong")]
    for section in sections:
        yield []
        yield [Span(section.title, "strong")]
        yield [section.advice]
        yield from (Item("- ", line) for line in _listed(section))


def as_markdown(audit: Audit) -> str:
    headline, sections = _sections(audit)
    parts = [gfm.prose(headline)]
    for section in sections:
        items = "\n".join(f"- {gfm.inline(line)}" for line in _listed(section))
        parts += [f"### {section.title}", gfm.prose(section.advice), items]
    return "\n\n".join(parts) + "\n"


def as_json(audit: Audit) -> str:
    def record(each: TaskAudit) -> dict[str, Any]:
        counts = {"passed": each.statuses["passed"], "attempts": each.scored}
        return {"id": each.task.id, **counts, "cost_micro_cents": each.cost_micro_cents}

    tasks = audit.tasks
    document = {
        "label": audit.label,
        "tools": [
            {
                "name": tool.name,
                "called": len(tool.callers),
                "checked": len(tool.checkers),
                "only_stubbed": tool.is_only_stubbed,
            }
            for tool in audit.tools
        ],
        "passed_by_doing_nothing": [each.task.id for each in tasks if each.passes_by_doing_nothing],
        "passed_with_another_answer": [each.task.id for each in tasks if each.passes_with_answer_of],
        "rules_against_unknown_tools": [
            {"id": each.task.id, "tool": name} for each in tasks for name in each.unknown_forbidden_names
        ],
        "never_passed": [record(each) for each in tasks if _never_passes(each)],
        "too_flaky": [record(each) for each in tasks if _is_too_flaky(each)],
        "not_audited": [
            {"id": task_id, "reason": reason}
            for reason, ids in _not_audited(audit).items()
            for task_id in ids
        ],
    }
    return json.dumps(map_strings(document, redact), indent=2) + "\n"
