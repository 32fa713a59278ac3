"""YAML as JSON values, with nothing guessed.

An unquoted word comes back as `Unquoted` text, and the field that takes it decides what it is. So `no`,
`1.10` and `007` reach a check as they were typed. Values are built from the parser's events: no tag is
ever acted on, and aliases are weighed before anything expands them.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import yaml

from hango_eval._util.jsonio import MAX_NESTING, MEGABYTE
from hango_eval._util.validation import Unquoted

MAX_ALIAS_MEGABYTES = 64
_BYTES_PER_VALUE = 64
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_TEXT_TAG = "tag:yaml.org,2002:str"
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_PASTED_SPACE = re.compile(r"^[ -]*(\w+:)?\u00a0", re.MULTILINE)
_BRACES = "a value that starts with {{ needs quotes around it"
_QUOTE_IT = "put the text in quotes"


class _Node(NamedTuple):
    """A value, with the measures that the limits apply to."""

    value: Any
    size: int
    """About how many bytes it takes once its aliases are written out."""
    depth: int


def _refusal(event: Any, cause: str) -> ValueError:
    return ValueError(f"line {event.start_mark.line + 1}: {cause}")


class _Builder:
    """Turns the parser's events for one file into values, and keeps its anchors meanwhile."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._events = yaml.parse(text, _Loader)
        self._anchors: dict[str, _Node] = {}
        self._aliased = 0

    def documents(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                yield self._node(event, 0).value

    def _until_end(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _node(self, event: Any, level: int) -> _Node:
        if isinstance(event, yaml.AliasEvent):
            node = self._alias(event)
        elif event.tag not in (None, _TEXT_TAG):
            tag = event.tag.replace("tag:yaml.org,2002:", "!!")
            raise _refusal(event, f"tags such as {tag} are not read; if it is text, put it in quotes")
        elif isinstance(event, yaml.ScalarEvent):
            node = _Node(self._scalar(event), _BYTES_PER_VALUE + len(event.value), 0)
        elif level < MAX_NESTING:
            build = self._mapping if isinstance(event, yaml.MappingStartEvent) else self._list
            value, parts = build(event, level + 1)
            depth = 1 + max((part.depth for part in parts), default=0)
            node = _Node(value, _BYTES_PER_VALUE + sum(part.size for part in parts), depth)
        else:
            node = _Node(None, 0, 1)
        if level + node.depth > MAX_NESTING:
            raise _refusal(event, f"it is nested more than {MAX_NESTING} levels deep")
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _alias(self, event: Any) -> _Node:
        node = self._anchors.get(event.anchor)
        if not node:
            raise _refusal(
                event, f"no &{event.anchor} ends before this alias; if it is text, put it in quotes"
            )
        self._aliased += node.size
        if self._aliased > MAX_ALIAS_MEGABYTES * MEGABYTE:
            raise _refusal(event, f"its aliases expand to more than the limit of {MAX_ALIAS_MEGABYTES} MB")
        return node

    def _scalar(self, event: Any) -> str | None:
        if event.style or event.tag:
            return str(event.value)
        # `input: Where is order #12?` would lose its end without a word.
        after = self._text[event.end_mark.index : event.end_mark.index + 3]
        if after.startswith(" #") and (after[2:].isdigit() or (after[2:].isalpha() and " " in event.value)):
            raise _refusal(event, f"a # starts a comment here; {_QUOTE_IT}, or a space after the #")
        return None if event.value in _NULLS else Unquoted(event.value)

    def _list(self, start: Any, level: int) -> tuple[list[Any], list[_Node]]:
        items = [self._node(event, level) for event in self._until_end()]
        return [item.value for item in items], items

    def _mapping(self, start: Any, level: int) -> tuple[dict[str, Any], list[_Node]]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        parts = []
        for event in self._until_end():
            if isinstance(event, yaml.CollectionStartEvent):
                raise _refusal(event, _BRACES)
            key = self._node(event, level)
            if isinstance(key.value, dict | list):
                raise _refusal(event, "a key should be text")
            name = str(getattr(event, "value", key.value))
            following = next(self._events)
            parts += [key, node := self._node(following, level)]
            if start.flow_style and node.value is None and getattr(following, "value", None) == "":
                raise _refusal(
                    event, f"{name!r} has no value. Inside braces a comma ends a value; {_QUOTE_IT}"
                )
            if name == "<<" and isinstance(key.value, Unquoted):
                for other in node.value if isinstance(node.value, list) else [node.value]:
                    if not isinstance(other, dict):
                        raise _refusal(event, "<< takes a mapping, or a list of them")
                    merged = other | merged
            elif name in own:
                raise _refusal(event, f"the key {name!r} is repeated in one mapping")
            else:
                own[name] = node.value
        return merged | own if merged else own, parts


def _explain(error: yaml.MarkedYAMLError, text: str) -> str:
    mark = error.problem_mark
    problem = error.problem or ""
    if error.context_mark and re.search("end of stream|document indicator|expected ':'", problem):
        mark = error.context_mark  # Where the unfinished thing began.
    assert mark
    line = text[mark.index - mark.column :].partition("\n")[0]
    if pasted := _PASTED_SPACE.search(text):
        number = text.count("\n", 0, pasted.end()) + 1
        return f"line {number}: it has a no-break space where YAML needs a plain one"
    if "\t" in line[: len(line) - len(line.lstrip())]:
        cause = "YAML is indented with spaces, not tabs"
    elif line.startswith("```"):
        cause = "remove the ``` code fence"
    elif "escape" in problem or "hexdecimal" in problem:
        cause = "a backslash inside double quotes must be doubled; or use single quotes"
    elif "mapping values" in problem:
        cause = f"a colon and a space start a new key here; {_QUOTE_IT}, or fix the indentation"
    elif re.search(r"[:-] +\{\{", line):
        cause = _BRACES
    else:
        cause = f"not valid YAML: {' '.join(filter(None, [problem, error.context]))}"
    return f"line {mark.line + 1}, column {mark.column + 1}: {cause}"


def parse(text: str) -> Any:
    """The file's value. Several documents, parted by `---`, are a list. Raises ValueError."""
    try:
        documents = [document for document in _Builder(text).documents() if document is not None]
    except yaml.MarkedYAMLError as error:
        raise ValueError(_explain(error, text)) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, text.find(chr(error.character))) + 1
        raise ValueError(f"line {line}: YAML does not allow the character U+{error.character:04X}") from None
    if not documents:
        raise ValueError("the file is empty")
    return documents if len(documents) > 1 else documents[0]


class LineFinder:
    """Finds the line of a value in a file that `parse` accepts, or in JSON, which is YAML too."""

    def __init__(self, text: str) -> None:
        try:
            roots = [node for node in yaml.compose_all(text, _Loader) if node.value != ""]
        except yaml.YAMLError:
            roots = []
        self._root = yaml.SequenceNode("", roots) if len(roots) > 1 else next(iter(roots), None)

    def of(self, path: Sequence[str | int]) -> int | None:
        """Parts of `path` that the file lacks are passed over, so this is the nearest line that it has."""
        node = self._root
        mark = node and node.start_mark
        for part in path:
            if isinstance(node, yaml.SequenceNode) and isinstance(part, int) and part < len(node.value):
                node = node.value[part]
                mark = node.start_mark
            elif isinstance(node, yaml.MappingNode):
                for key, value in node.value:
                    if key.value == part:
                        node = value
                        mark = key.start_mark
                        break
        return mark.line + 1 if mark else None
