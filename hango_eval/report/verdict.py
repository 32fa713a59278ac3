"""A verdict together with its words, as the Python API returns it. The gate itself knows no wording."""

from typing import Self

from hango_eval.gate import verdict as gate
from hango_eval.report import wording
from hango_eval.report.headline import headline


class Verdict(gate.Verdict):
    """The gate's decision on a run.

    `outcome` and `exit_code` say what it was, `blamed` names the tasks that failed the gate, and `headline`
    and `notes` say why.
    """

    @classmethod
    def of(cls, verdict: gate.Verdict) -> Self:
        return cls(verdict.findings, verdict.comparison, verdict.rules, verdict.run)

    @property
    def headline(self) -> str:
        """The deciding fact as a lower-case clause, such as `pass rate fell from 100% to 90%`."""
        return headline(self)

    @property
    def notes(self) -> tuple[str, ...]:
        """A sentence for each of the other findings."""
        return tuple(map(wording.sentence, self.findings[1:]))
