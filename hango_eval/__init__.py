"""The CI gate for AI agents. `docs/python-api.md` describes the names here."""

import sys
from typing import TYPE_CHECKING

# httpx imports its own command line when rich and click are installed, which costs 40 ms a start.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]

if TYPE_CHECKING:
    from hango_eval.api import (
        AttemptError,
        Case,
        CheckContext,
        EvalError,
        Evaluation,
        Results,
        Task,
        Verdict,
        compare,
        load,
        render,
        run,
    )

__all__ = [
    "AttemptError",
    "Case",
    "CheckContext",
    "EvalError",
    "Evaluation",
    "Results",
    "Task",
    "Verdict",
    "compare",
    "load",
    "render",
    "run",
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from hango_eval import api

    return getattr(api, name)
