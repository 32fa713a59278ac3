"""`{{nonce}}` and `{{seed.name}}` in inputs and check values, which each attempt fills afresh."""

import random
import re
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any

from hango_eval._util.text import composed, json_text, well_formed
from hango_eval.errors import AttemptError

PLACEHOLDER = re.compile(r"\{\{\s*(nonce|seed(?:\.[\w-]+)*)\s*\}\}")
BRACED = re.compile(r"\{\{\s*([\w.-]{3,})\s*\}\}")
# Unicode sets this code point aside for a program's own use. Between two braces, it keeps them literal.
_INERT = "\ufdd0"
# These resemble a placeholder, but are likelier to be a variable of the user's own template.
_ORDINARY_WORDS = frozenset({"none", "seek", "seen", "send", "shed", "speed"})

# Not the shared generator, which a task's own code may seed.
_random = random.Random()
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]


def new_nonce() -> str:
    """A word that a model can repeat and cannot guess."""
    return "".join(_random.choices(_SYLLABLES, k=5))


def mistyped(text: str) -> list[str]:
    """A fault for each near miss of a placeholder. Any other `{{text}}` is literal."""
    faults = []
    for name in dict.fromkeys(BRACED.findall(text)):
        head, dot, keys = name.partition(".")
        word = head[:200].lower()
        if PLACEHOLDER.fullmatch(f"{{{{{name}}}}}") or word in _ORDINARY_WORDS:
            continue
        known = [each for each in ("nonce", "seed") if each[0] == word[:1]]
        for close in get_close_matches(word, known, cutoff=0.75):
            meant = close + (dot + keys if close == "seed" and keys else "")
            faults.append(f"unknown placeholder {{{{{name}}}}}. Did you mean {{{{{meant}}}}}?")
    return faults


def as_literal(text: str) -> str:
    """Text that `fill` gives back as it is now, whatever it holds."""
    return BRACED.sub(lambda found: "{" + _INERT + found[0][1:], text) if "{{" in text else text


def as_typed(text: str) -> str:
    """Undo `as_literal`."""
    return text.replace(_INERT, "")


def _look_up(name: str, value: Any) -> str:
    for key in name.split(".")[1:]:
        if not isinstance(value, Mapping) or key not in value:
            raise AttemptError(f"{{{{{name}}}}}: what setup returned has no {key!r}")
        value = value[key]
    if value is None:
        raise AttemptError(f"{{{{{name}}}}}: setup returned None for it")
    if isinstance(value, str) and not value.strip():
        # Every answer contains blank text, so a check on it could not fail.
        raise AttemptError(f"{{{{{name}}}}}: setup returned blank text for it")
    return composed(well_formed(json_text(value)))


def fill(text: str, nonce: str, seed: Any, escape: Callable[[str], str] = str) -> str:
    if "{{" not in text:
        return as_typed(text)
    return as_typed(
        PLACEHOLDER.sub(
            lambda found: escape(nonce if found[1] == "nonce" else _look_up(found[1], seed)), text
        )
    )
