"""What one rule has to say."""

from dataclasses import dataclass

from hango_eval.gate.verdict import Outcome


@dataclass(frozen=True)
class Finding:
    outcome: Outcome
    clause: str
    """Lower case with no full stop, and never opening with a task id, so that it can start a sentence."""
    notes: tuple[str, ...] = ()
    blamed: tuple[str, ...] = ()

    @property
    def sentence(self) -> str:
        return f"{self.clause[0].upper()}{self.clause[1:]}."
