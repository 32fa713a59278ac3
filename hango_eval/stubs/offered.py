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


def has_unnamed_tools(request: Json, named: Iterable[str]) -> bool:
    """Whether the model may have tools whose names the gateway cannot know."""
    return any(map(request.get, _STORED_DEFINITIONS)) or any(map(_VENDORS_SET.match, named))
