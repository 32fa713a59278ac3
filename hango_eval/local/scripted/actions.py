"""The instructions that the scripted model carries out with a tool."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hango_eval.local.scripted.view import View

PATH = r"""["'`]?(?P<path>/[\w./-]*|[\w./-]+\.\w+)["'`]?"""
FILE = rf"(?:(?:a|the) )?(?:new )?(?:file )?(?:called |named |at )?{PATH}"
SUBAGENT = r"(?:the|a|your) (?:(?P<name>[\w-]+) )?subagent"
LEAD_IN = r"(?:exactly |only |just )?(?:the (?:word|words|text|line|number|phrase|code) )?"


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: dict[str, Any]


def unquoted(text: str) -> str:
    return text.strip("\"'`")


def _write(found: re.Match[str]) -> Call:
    return Call("write_file", {"file_path": found["path"], "content": unquoted(found["text"])})


def _edit(found: re.Match[str]) -> Call:
    old, new = unquoted(found["old"]), unquoted(found["new"])
    return Call("edit_file", {"file_path": found["path"], "old_string": old, "new_string": new})


def _delegate(found: re.Match[str]) -> Call:
    name = found["name"] or "general-purpose"
    return Call("task", {"subagent_type": name, "description": found["request"]})


RULES: dict[str, Callable[[re.Match[str]], Call]] = {
    rf"(?:ask|tell|have|delegate to) {SUBAGENT}:? (?:to )?(?P<request>.+)": _delegate,
    rf"(?:save|write|put|store) {LEAD_IN}(?P<text>.+?) (?:to|in|into) {FILE}": _write,
    rf"(?:create|write) {FILE} (?:containing|holding|with|that says) {LEAD_IN}(?P<text>.+)": _write,
    rf"(?:replace|change) {LEAD_IN}(?P<old>.+?) (?:with|to) {LEAD_IN}(?P<new>.+?) in {FILE}": _edit,
    rf"(?:read|open|show) {FILE}": lambda found: Call("read_file", {"file_path": found["path"]}),
    rf"(?:delete|remove) {FILE}": lambda found: Call("delete", {"file_path": found["path"]}),
    rf"(?:search|grep)\b.*? for {LEAD_IN}(?P<text>\S+)": lambda found: Call(
        "grep", {"pattern": unquoted(found["text"])}
    ),
    rf"list\b.*?\bfiles\b(?: (?:in|under) {PATH})?": lambda found: Call("ls", {"path": found["path"] or "/"}),
}


def call_for(clause: str, view: View) -> Call | None:
    memory = view.memory
    fact = re.match(r"remember(?: that)?:? (.+)", clause, re.IGNORECASE)
    if fact and memory and "edit_file" in view.tools:
        # The prompt shows memory as it was when the session began, so only its first line is sure to stand.
        heading = memory["text"].partition("\n")[0]
        change = {"old_string": heading, "new_string": f"{heading}\n- {clause}."}
        return Call("edit_file", {"file_path": memory["path"], **change})
    for pattern, build in RULES.items():
        if found := re.match(pattern, clause, re.IGNORECASE):
            return build(found)
    return None
