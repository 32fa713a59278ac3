"""The report as JUnit XML: a test case per task."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from hango_eval._util.redaction import inert
from hango_eval.report import figures
from hango_eval.report.explanations import Explanation, explain, explain_errors
from hango_eval.report.prose import unstyled
from hango_eval.report.screen import as_text
from hango_eval.report.tasks import TaskView
from hango_eval.report.terminal import explanation_blocks
from hango_eval.report.view import View

_SUITE = "hango-eval"


def _add(parent: Element, tag: str, text: str = "", **attributes: str) -> Element:
    element = SubElement(parent, tag, {key: inert(value) for key, value in attributes.items()})
    element.text = inert(text) or None
    return element


def _add_explanation(case: Element, tag: str, explanation: Explanation) -> None:
    first = explanation.points[0]
    cause = " ".join(map(unstyled, [first.line, *first.under[:1]]))
    details = as_text(explanation_blocks(explanation)).rstrip()
    _add(
        case,
        tag,
        details,
        message=f"{unstyled(explanation.heading)}: {cause}",
        type=explanation.tasks[0].trend,
    )


def _add_task(suite: Element, task: TaskView, view: View, failures: set[str]) -> float:
    candidate = task.result
    seconds = sum(attempt.duration_ms or 0 for attempt in candidate.attempts) / 1000 if candidate else 0
    case = _add(suite, "testcase", name=task.id, classname=_SUITE, time=f"{seconds:.3f}")
    errors = explain_errors([task]) if task.errors else None
    if not task.row.gated or task.row.accepted:
        reason = f"Accepted: {task.row.accepted.reason}" if task.row.accepted else "It is not gated."
        _add(case, "skipped", message=reason)
    elif task.id in failures:
        _add_explanation(case, "failure", explain([task], view.commands.for_tasks([task])))
    elif errors and (task.trend == "unscored" or view.verdict.outcome == "inconclusive"):
        _add_explanation(case, "error", errors)
    elif task.never_ran:
        _add(case, "error", message="The task was not run.", type=task.trend)
    elif not candidate:
        _add(case, "skipped", message=task.row.presence)
    elif not candidate.passes:
        _add(case, "skipped", message="It failed every attempt, which by itself is no significant change.")
    facts = [
        f"{column.title}: {cell}" for column, cell in zip(figures.COLUMNS, view.cells(task), strict=True)
    ]
    _add(case, "system-out", "\n".join([*facts, *(mark.text for mark in task.marks)]))
    return seconds


def render_junit(view: View) -> str:
    root = Element("testsuites", name=_SUITE)
    suite = _add(root, "testsuite", name=view.title)
    properties = _add(suite, "properties")
    SubElement(properties, "property", name="verdict", value=view.verdict.outcome)
    _add(properties, "property", name="label", value=view.comparison.candidate.label)
    failures = {task.id for task in view.failures}
    seconds = sum(_add_task(suite, task, view, failures) for task in view.tasks)
    crashes = explanation_blocks(view.crashes) if view.crashes else []
    remarks = ([remark] for remark in view.remarks)
    told = [[f"{view.label}: {view.headline}"], *view.notes, *crashes, *view.highlights, *remarks]
    summary = as_text([*told, *view.next_steps, *view.last_lines]).rstrip()
    tag = {"fail": "failure", "inconclusive": "error"}.get(view.verdict.outcome)
    if tag and suite.find(f"testcase/{tag}") is None:
        # A dearer suite or a stopped run is no one task's fault, and must not look green.
        case = _add(suite, "testcase", name="verdict", classname=f"{_SUITE}.gate", time="0.000")
        _add(case, tag, summary, message=view.headline, type=view.verdict.outcome)
    _add(suite, "system-out", summary)
    paths = {"tests": "testcase", "failures": "testcase/failure", "errors": "testcase/error"}
    counts = {key: str(len(suite.findall(path))) for key, path in paths.items()} | {"time": f"{seconds:.3f}"}
    root.attrib |= counts
    suite.attrib |= counts | {"skipped": str(len(suite.findall("testcase/skipped")))}
    indent(root)
    # XML has no way to write these two characters.
    text = re.sub("[\ufffe\uffff]", "\ufffd", tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'
