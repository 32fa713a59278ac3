"""The CI gate for AI agents. `docs/python.md` describes the names here."""

from typing import TYPE_CHECKING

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
