"""Reading a session's files, which a server may send as text in JSON, as base64 in JSON, or raw.

What the agent was seen to write tells these apart, and tells a missing file from a missing route.
"""

import base64
import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from hango_eval._util import jsonio
from hango_eval._util.http import Reply
from hango_eval.errors import AttemptError
from hango_eval.records.transcript import ToolCall
from hango_eval.targets.server import Run
from hango_eval.targets.server.endpoint import Endpoint, RefusedError
from hango_eval.targets.server.fields import NULL, Record, advice
from hango_eval.targets.server.pages import Pager, is_list

_WRITING_TOOL = re.compile(r"write|edit|create|append|save", re.IGNORECASE)
_REMOVING_TOOL = re.compile(r"delete|remove|move|rename|execute|bash|shell|^(rm|mv)$", re.IGNORECASE)
_PATH_ARGUMENTS = ("file_path", "path", "filename")
_TEXT_ARGUMENTS = ("content", "contents", "text", "new_string")


def absolute(path: str) -> str:
    return "/" + path.lstrip("/")


def _names(call: ToolCall, path: str) -> bool:
    given = map(call.arguments.get, _PATH_ARGUMENTS) if isinstance(call.arguments, dict) else ()
    return any(isinstance(named, str) and absolute(named) == absolute(path) for named in given)


@dataclass(frozen=True)
class Writes:
    """What a session's tool calls show of one file."""

    happened: bool
    """Whether the agent wrote it, and did nothing afterwards that may have removed it."""
    texts: list[str]
    """Pieces of text that it was given."""

    @classmethod
    def to(cls, path: str, calls: Iterable[ToolCall]) -> "Writes":
        happened = False
        texts = []
        for call in calls:
            if call.output is None or call.outcome == "error":
                continue
            if _REMOVING_TOOL.search(call.name):
                happened = False
            elif _WRITING_TOOL.search(call.name) and _names(call, path):
                happened = True
                given = (call.arguments.get(name) for name in _TEXT_ARGUMENTS)
                texts += [text for text in given if text and isinstance(text, str)]
        return cls(happened, texts)

    def explain(self, content: str) -> bool:
        return any(text in content for text in self.texts)


def _may_be(path: str, named: str) -> bool:
    """A server may name a file without its first folders, or with folders of its own in front."""
    return absolute(named).endswith(absolute(path)) or absolute(path).endswith(absolute(named))


def _from_base64(text: str) -> bytes | None:
    with suppress(ValueError):
        return base64.b64decode(text, validate=True)
    return None


async def entry_for(path: str, listing: Endpoint, run: Run) -> Record | None:
    """The file's entry in the list of the session's files, or None if it has none."""
    pager = Pager(listing)
    reply = await pager.first(**run.variables)
    # deepagents keeps files as a map from each path to its content, or to an object that has it.
    listed = listing.fields.of(listing.document(reply))
    if not is_list(listed) and listing.fields.is_usual("items") and (maps := listed.values("by_path", dict)):
        files = {
            name: each if isinstance(each, dict) else {"content": each} for name, each in maps[0].items()
        }
        entries = [file | {"path": name} for name, file in files.items()]
    else:
        entries = (await pager.read(reply, **run.variables)).items
    for entry in map(listing.fields.of, entries):
        # An entry may have a short name beside its path, so only the commonest spelling is compared.
        name = next(iter(entry.values("path", str)), None) or entry.read("path", str) or ""
        folders = [] if "/" in name else entry.values("folder", str)[:1]
        if absolute(posixpath.join(*folders, name)) == absolute(path):
            return entry
    return None


class Files:
    """Reads files through one route, and remembers what its replies have shown about the server."""

    def __init__(self, endpoint: Endpoint, encoding: str | None, listing: Endpoint | None) -> None:
        """`encoding` is the profile's `file_encoding`, and `listing` its `list_files` route."""
        self._listing = listing
        self._endpoint = endpoint
        self._fields = endpoint.fields
        self._stated = encoding
        self.encoding = encoding
        """As stated, or as a file has shown it to be."""
        self._has_read_one = False

    async def read(self, run: Run, path: str, writes: Writes) -> str | None:
        """The file's content, or None if there is no such file."""
        endpoint = self._endpoint
        file_id = None
        if self._listing:
            entry = await entry_for(path, self._listing, run)
            if entry is None and writes.happened and run.state == "succeeded":
                raise AttemptError(
                    f"the agent seems to have written {path}, but {self._listing.title} does not list it."
                    + advice(self._listing.setting)
                )
            if entry is None:
                return None
            if not endpoint.variables & {"file_id", "path"}:
                self._has_read_one = True
                return self._content(self._fields.of(entry.document), path, writes, must_have_content=True)
            if "file_id" in endpoint.variables:
                file_id = entry.read("id", str, int)
        reply = await endpoint.send(path=path, file_id=file_id, **run.variables)
        if reply.status == 404 and not self._listing:
            if writes.happened and not self._has_read_one and run.state == "succeeded":
                raise RefusedError(
                    f"the agent seems to have written {path}, but {endpoint.title} has found no file yet "
                    f"({reply.describe()}). `hango-eval doctor` looks for the route."
                    + advice(endpoint.setting),
                    reply,
                )
            return None
        endpoint.expect_success(reply)
        if self._is_raw(reply, path, writes):
            self.encoding = "raw"
            content = reply.body.decode(errors="replace")
        else:
            content = self._content(self._fields.of(endpoint.document(reply)), path, writes)
        self._has_read_one = True
        return content

    def _is_raw(self, reply: Reply, path: str, writes: Writes) -> bool:
        if self.encoding:
            return self.encoding == "raw"
        if not self._fields.is_usual("content"):
            return False
        body = reply.body.decode(errors="replace")
        if body in writes.texts:
            return True
        kind = reply.headers.get("content-type", "")
        # A proxy or a web app answers with a page at any path.
        if "json" in kind or ("html" in kind and not path.endswith((".html", ".htm"))):
            return False
        # Go labels JSON as plain text unless it is told otherwise.
        document = jsonio.parsed_if_json(body)
        return not isinstance(document, dict | list) or (
            path.endswith(".json") and not self._fields.of(document).readings("content")
        )

    def _content(self, file: Record, path: str, writes: Writes, *, must_have_content: bool = False) -> str:
        title = self._endpoint.title
        if not all(_may_be(path, named) for named in file.values("path", str) if named):
            raise AttemptError(
                f"{title} gave another file when asked for {path}.{advice(self._endpoint.setting)}"
            )
        file.refuse_if_partial()
        # Go leaves out an empty file's content, or writes it as null.
        is_empty = file.values("size", int) == [0] or (
            not must_have_content and bool(file.values("path", str)) and not file.unread()
        )
        content = file.read("content", str, list, NULL, may_be_absent=is_empty) or ""
        if isinstance(content, list):
            if not all(isinstance(line, str) for line in content):
                raise file.fault("content", "does not have text at")
            return "\n".join(content)
        if not content or self._encoding_of(file, content, path, writes) != "base64":
            return str(content)
        decoded = _from_base64("".join(content.splitlines()))
        if decoded is None:
            raise file.fault("content", "does not have base64 at")
        return decoded.decode(errors="replace")

    def _encoding_of(self, file: Record, content: str, path: str, writes: Writes) -> str:
        if self._fields.is_usual("content"):
            labels = [name for name, value in file.readings("content") if value == content]
            if labels[0].endswith("64"):
                return "base64"
        for label in filter(None, file.values("encoding", str)):
            return "base64" if "64" in label else "text"
        if self._stated:
            return self._stated
        decoded = _from_base64(content)
        as_text = decoded.decode(errors="replace") if decoded else ""
        if content in writes.texts or decoded is None:
            self.encoding = "text"
        elif writes.explain(as_text):
            self.encoding = "base64"
        elif not self.encoding and "".join(as_text.split()).isprintable() and "\ufffd" not in as_text:
            raise AttemptError(
                f"the content of {path} from {self._endpoint.title} may be text or base64."
                + advice('file_encoding to "text" or "base64"')
            )
        return self.encoding or "text"
