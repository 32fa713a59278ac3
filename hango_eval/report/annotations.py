"""Notes on the files of the tasks that got worse."""

from dataclasses import dataclass

from hango_eval.gate.verdict import Verdict
from hango_eval.redaction import redact
from hango_eval.report.context import Context
from hango_eval.report.findings import explain
from hango_eval.report.prose import plain
from hango_eval.report.screen import Screen
from hango_eval.report.terminal import finding_lines
from hango_eval.report.view import View

# GitHub shows no more than this of each type for a step.
MAX_ANNOTATIONS = 10


@dataclass(frozen=True)
class Annotation:
    """Plain text, for the caller to escape."""

    file: str
    title: str
    message: str


def annotations(verdict: Verdict, context: Context | None = None) -> list[Annotation]:
    """The worst tasks first. A results file that names no task files gives none."""
    found: list[Annotation] = []
    for task in View(verdict, context or Context()).failures:
        file = task.row.candidate.file if task.row.candidate else None
        if file and task.trend == "worse" and len(found) < MAX_ANNOTATIONS:
            finding = explain([task])
            _, *points = finding_lines(finding, Screen())
            message = "\n".join(point.removeprefix("  ") for point in points)
            found.append(Annotation(redact(file), plain(finding.heading), message))
    return found
