"""What every stored record is built from."""

import functools
import operator
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

Amount = Annotated[int, Field(ge=0, lt=2**63)]

FINITE = ConfigDict(allow_inf_nan=False)


def optional(default: Any = None) -> Any:
    """A field that is left out of the file while it has its default."""
    return Field(default, exclude_if=functools.partial(operator.eq, default))


class Record(BaseModel):
    """The base of the pydantic models that are stored. Each builds its schema only when first used."""

    model_config = FINITE | ConfigDict(defer_build=True)
