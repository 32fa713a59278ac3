"""How a failure of a task's own Python reaches the gate. Checks import this, so it loads nothing else."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hango_eval.worker.inside.failures import FailureKind


class UserCodeError(Exception):
    """A task's own code raised, or ended its process. The message says which."""

    def __init__(self, summary: str, kind: "FailureKind | None") -> None:
        """`kind` is None if the process ended."""
        super().__init__(summary)
        self.kind = kind
