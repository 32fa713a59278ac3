"""One line of what `doctor` finds."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Diagnosis:
    """How one step of the examination went."""

    step: str
    status: Literal["ok", "problem", "unsure", "skipped"]
    detail: str
