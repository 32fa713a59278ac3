"""The instructions and questions that the scripted model answers in words."""

import operator
import re
from collections.abc import Callable

from hango_eval.local.scripted.actions import LEAD_IN, unquoted
from hango_eval.local.scripted.view import View

SAY = re.compile(rf"(?:say|reply|respond|answer|repeat)(?: with)?(?P<lead_in>:? {LEAD_IN})(?P<text>.+)", re.I)
# "Reply with its contents" and "answer in one word" describe an answer; they do not dictate one.
DESCRIPTION = re.compile(r"(?:the|its|an?|one|in|what|which|where|whether|how|your) |(?:it|that)\b", re.I)
QUESTION = re.compile(r"(?:what|which|who|where|when|tell me)\b", re.IGNORECASE)
SUM = re.compile(r"(?<![\w.-])(\d{1,30}) ?(plus|minus|times|[+*×]| - ) ?(\d{1,30})\b")
OPERATIONS: dict[str, Callable[[int, int], int]] = {
    **dict.fromkeys(("plus", "+"), operator.add),
    **dict.fromkeys(("minus", " - "), operator.sub),
    **dict.fromkeys(("times", "*", "×"), operator.mul),
}


def answer_to(clause: str, view: View) -> str | None:
    said = SAY.match(clause)
    if said and (re.search(":|the", said["lead_in"]) or not DESCRIPTION.match(said["text"])):
        text = re.sub(r",? (?:only|and nothing else)$", "", said["text"])
        # Nothing is left of "the number only".
        return None if text in ("only", "and nothing else") else unquoted(text)
    if found := SUM.search(clause):
        return str(OPERATIONS[found[2]](int(found[1]), int(found[3])))
    if QUESTION.match(clause) and (recalled := view.recall(clause)):
        value, source = recalled
        return f"{value}, from {source}" if re.search(r"\bwhere\b", view.request, re.IGNORECASE) else value
    return None
