"""`{{nonce}}` and `{{seed.name}}` in inputs and check values."""

import json
import random
import re
from collections.abc import Callable, Mapping
from typing import Any

from hango_eval.errors import AttemptError
from hango_eval.text import composed, well_formed

PLACEHOLDER = re.compile(r"\{\{\s*(nonce|seed(?:\.[\w-]+)*)\s*\}\}")

# Not the shared generator, which a task's own code may seed.
_random = random.Random()
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]


def new_nonce() -> str:
    """A word that a model can repeat and cannot guess."""
    return "".join(_random.choices(_SYLLABLES, k=5))


def _look_up(name: str, value: Any) -> str:
    for key in name.split(".")[1:]:
        try:
            value = value[key] if isinstance(value, Mapping) else getattr(value, key)
        except (KeyError, AttributeError):
            raise AttemptError(f"{{{{{name}}}}}: what setup returned has no {key!r}") from None
    if value is None:
        raise AttemptError(f"{{{{{name}}}}}: setup returned None for it")
    return composed(well_formed(value if isinstance(value, str) else json.dumps(value, default=str)))


def fill(text: str, nonce: str, seed: Any, escape: Callable[[str], str] = str) -> str:
    if "{{" not in text:
        return text
    return PLACEHOLDER.sub(
        lambda found: escape(nonce if found[1] == "nonce" else _look_up(found[1], seed)), text
    )
