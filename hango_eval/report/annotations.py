"""Notes on the files of the tasks that got worse."""

from dataclasses import dataclass

from hango_eval.gate.verdict import Verdict


@dataclass(frozen=True)
class Annotation:
    file: str
    title: str
    message: str


def annotations(verdict: Verdict) -> list[Annotation]:
    return [
        Annotation(row.candidate.file, f"{row.id} got worse", "Its pass rate fell.")
        for row in verdict.comparison.compared
        if row.change and row.change < 0 and row.candidate and row.candidate.file
    ]
