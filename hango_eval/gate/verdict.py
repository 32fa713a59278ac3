"""The verdict on a comparison."""

from dataclasses import dataclass

from hango_eval.gate.comparison import Comparison
from hango_eval.gate.findings import Collapsed, Drifted, Finding, Outcome
from hango_eval.records.results import Drift
from hango_eval.settings import Rules

EXIT_CODES: dict[Outcome, int] = {"pass": 0, "no-baseline": 0, "fail": 1, "inconclusive": 3}


@dataclass(frozen=True)
class Verdict:
    findings: tuple[Finding, ...]
    """The one that decides comes first, and the rest follow in order of importance."""
    comparison: Comparison
    rules: Rules

    @property
    def outcome(self) -> Outcome:
        assert self.findings[0].outcome
        return self.findings[0].outcome

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.outcome]

    @property
    def blamed(self) -> tuple[str, ...]:
        """Ids of the tasks that the gate failed on. Empty for a broad decline."""
        return tuple(dict.fromkeys(task_id for finding in self.findings for task_id in finding.blamed))

    @property
    def drift(self) -> Drift | None:
        """How far the baseline branch is below its own earlier level, if it is."""
        return next((each.drift for each in self.findings if isinstance(each, Drifted | Collapsed)), None)

    # The Python API offers the report's words as attributes. The gate itself never reads them.

    @property
    def headline(self) -> str:
        """The deciding fact as a lower-case clause, such as `pass rate fell from 100% to 90%`."""
        from hango_eval.report import wording

        return wording.headline(self)

    @property
    def notes(self) -> tuple[str, ...]:
        """A sentence for each of the other findings."""
        from hango_eval.report import wording

        return tuple(map(wording.sentence, self.findings[1:]))
