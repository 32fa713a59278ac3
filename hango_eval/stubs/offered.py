"""Which tools a model may call. Not all of them are named in its request's list of tools."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from hango_eval._util.jsonio import Json

# A stored prompt or a cache may hold definitions that no request repeats.
_STORED_DEFINITIONS = ("prompt", "cachedContent", "cached_content")
# The vendor defines the functions of these, and the request names only the set.
_VENDORS_SET = re.compile(r"computer_use$|(computer|browser)_toolset")


def defined_in(holders: Iterable[Any]) -> Iterator[str]:
    """The tools that are defined inside these tools or messages, as in a namespace or a search's result."""
    for holder in holders:
        tools = holder.get("tools") if isinstance(holder, dict) else None
        if not isinstance(tools, list):
            continue
        for tool in tools:
            if isinstance(tool, dict) and (name := (tool.get("function") or tool).get("name")):
                yield str(name)
        yield from defined_in(tools)


def stored_tools(request: Json, reply: Json) -> list[str]:
    """The tools of a stored prompt. A reply of the Responses API lists all that its model had."""
    return list(defined_in([reply])) if request.get("prompt") else []


def has_unnamed_tools(request: Json, reply: Json, named: Iterable[str]) -> bool:
    """Whether the model may have tools whose names the gateway cannot know."""
    has_unlisted = any(map(request.get, _STORED_DEFINITIONS)) and not stored_tools(request, reply)
    return has_unlisted or any(map(_VENDORS_SET.match, named))
