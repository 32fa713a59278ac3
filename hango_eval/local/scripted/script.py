"""Works through a request, clause by clause."""

import re
from collections.abc import Generator

from langchain_core.messages import ToolMessage

from hango_eval.local.scripted.actions import Call, call_for
from hango_eval.local.scripted.answers import answer_to
from hango_eval.local.scripted.view import View, facts, summary_of

NO_RULE = "I am a scripted model: nothing that I was shown answers this, and I have no rule for it."
VERBS = "say|reply|respond|answer|save|write|create|read|list|replace|search|delete|tell|ask"
CLAUSE_END = re.compile(rf"[.?!;](?:\s+|$)|\n|,? (?:and )?then |(?:,| and|, and) (?=(?:{VERBS})\b)", re.I)
FILLER = re.compile(r"^(?:(?:please|first|then|next|now|finally|just|[-*]|\d+\))[,:]? )+", re.IGNORECASE)
PLAN = re.compile(r"\b(?:plan|to-?do|to-?dos|write_todos)\b(?![./]\w)", re.IGNORECASE)
ON_FAILURE = re.compile(r"if .*\b(?:fails|missing|not exist|not there|not found)$", re.IGNORECASE)
READ_FILE_HEADER = re.compile(r"\A@@ .* @@\n")


def next_move(view: View) -> Call | str:
    """Replays the script over the results so far; the first call without a result is the next one."""
    script = _script(view)
    try:
        move = next(script)
        for result in view.results:
            move = script.send(result)
    except StopIteration as end:
        return str(end.value)
    return move


def _script(view: View) -> Generator[Call, ToolMessage, str]:
    if summary := summary_of(view.request):
        return summary
    clauses = [FILLER.sub("", clause.strip()) for clause in CLAUSE_END.split(view.request)]
    steps = [clause for clause in clauses if call_for(clause, view)] or [view.request]
    planning = "write_todos" in view.tools and PLAN.search(view.request)
    if planning:
        yield _todos(steps, "pending")
    answer = yield from _carry_out(clauses, view)
    if planning:
        yield _todos(steps, "completed")
    return answer or ("Noted." if facts(view.request) and "?" not in view.request else NO_RULE)


def _carry_out(clauses: list[str], view: View) -> Generator[Call, ToolMessage, str]:
    answers: list[str] = []
    result: ToolMessage | None = None
    remaining = iter(clauses)
    for clause in remaining:
        if ON_FAILURE.match(clause):
            if not _failed(result):
                next(remaining, None)
        elif call := call_for(clause, view):
            if call.tool not in view.tools:
                return f"I cannot do that without the {call.tool} tool."
            result = yield call
        elif answer := answer_to(clause, view):
            answers.append(answer)
    if result is not None and (_failed(result) or not answers):
        return READ_FILE_HEADER.sub("", result.text)
    return "\n".join(answers)


def _failed(result: ToolMessage | None) -> bool:
    # The text is all that a model behind a chat API gets to see.
    return result is not None and result.text.startswith("Error")


def _todos(steps: list[str], status: str) -> Call:
    return Call("write_todos", {"todos": [{"content": step, "status": status} for step in steps]})
