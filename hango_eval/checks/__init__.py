"""Every kind of check: one small class each, which is also its schema."""

from typing import Annotated

from pydantic import Field

from hango_eval.checks.answer import (
    FileContains,
    FileExists,
    FinalContains,
    FinalEquals,
    FinalJson,
    FinalMatches,
    FinalNotContains,
    FinalNumber,
    MeetsRubric,
)
from hango_eval.checks.limits import MaxCost, MaxCostMicroCents, MaxDuration, MaxTokens, MaxTurns, RunState
from hango_eval.checks.python import Python
from hango_eval.checks.tools import LastToolNot, ToolCalled, ToolNotCalled, ToolOrder

AnyCheck = Annotated[
    FinalContains
    | FinalNotContains
    | FinalMatches
    | FinalEquals
    | FinalNumber
    | FinalJson
    | ToolCalled
    | ToolNotCalled
    | ToolOrder
    | LastToolNot
    | FileExists
    | FileContains
    | MaxTurns
    | MaxTokens
    | MaxCost
    | MaxCostMicroCents
    | MaxDuration
    | RunState
    | MeetsRubric
    | Python,
    Field(discriminator="kind"),
]
