"""Text as GitHub's Markdown, in which it stays text.

GitHub finds mentions, issue numbers, addresses and maths after parsing, so a backslash does not stop
them. It leaves code alone, so every word that is not plainly prose is set as code.
"""

import re

from hango_eval._util.redaction import inert
from hango_eval.report.prose import Line, Span

_MAX_CODE_LENGTH = 2000
_WORD = re.compile(r"(?<!\S)[(\"'“]*`[^`]+`[.,;:!?)\"'”]*(?!\S)|\S+")
_SYNTAX = re.compile(
    r"[\\`*_~\[\]<>|&#@$^{}]"
    r"|://|www\.|:[\w+-]+:"  # addresses and emoji
    r"|\bgh-\d|(?-i:[A-Z])-\d|[0-9a-f]{7}",  # issues, a tracker's keys and commits
    re.IGNORECASE,
)
_PRICE = re.compile(r"([+−]?)\$([0-9][0-9,.]*)")
_BLOCK_START = re.compile(r"^(\d*)((?<=\d)[.)](?= |$)|^[-+=:])")


def code(text: str) -> str:
    """Inline code, behind a run of backticks that the text does not have."""
    # A hidden marker is looked for in the comment's source, where code is no protection.
    text = inert(text)[:_MAX_CODE_LENGTH].replace("\n", " ").replace("<!--", "<! --")
    if not text.strip():
        return text
    runs = set(re.findall("`+", text))
    fence = "`"
    while fence in runs:
        fence += "`"
    padding = " " if runs or text != text.strip() else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def _word(match: re.Match[str]) -> str:
    """The word as it is, or as code if GitHub could read something into it. Punctuation stays outside."""
    word = match[0]
    if not _SYNTAX.search(word):
        return word
    core = word.lstrip("(\"'“")
    opening = word[: len(word) - len(core)]
    core = core.rstrip(".,;:!?)\"'”")
    closing = word[len(opening) + len(core) :]
    if price := _PRICE.fullmatch(core):
        # Followed by a digit, a dollar sign can never close a formula.
        return f"{opening}{price[1]}\\${price[2]}{closing}"
    if re.fullmatch("`[^`]+`", core):
        core = core[1:-1]
    return opening + code(core) + closing if core and not _SYNTAX.search(closing) else code(word)


def prose(text: str) -> str:
    return _WORD.sub(_word, re.sub(r"\s+", " ", inert(text)))


def _span(span: Span) -> str:
    match span.style:
        case "code" | "command":
            return code(span.text)
        case "name":
            return f"**{code(span.text)}**" if span.text.strip() else "(no name)"
        case "mark":
            return f"🔸 **{code(span.text)}**" if span.text.strip() else "(no name)"
        case "strong":
            return f"**{prose(span.text)}**"
        case "link":
            return f"[{prose(span.text)}]({span.url})"
        case _:
            return prose(span.text)


def inline(line: Line) -> str:
    """One line that opens no block of its own, wherever it is put."""
    pieces = []
    text = ""  # Plain parts are escaped together, since syntax could form where two of them meet.
    for part in line:
        if isinstance(part, str):
            text += part
        else:
            pieces += [prose(text), _span(part)]
            text = ""
    return _BLOCK_START.sub(r"\1\\\2", "".join([*pieces, prose(text)]).strip())


def cell(markdown: str) -> str:
    """A pipe ends a table's cell even inside code."""
    return markdown.replace("|", "\\|")


def fenced(text: str) -> str:
    """Lines for a code block, which none of them can close."""
    return re.sub("`(?=``)", "` ", inert(text)).replace("<!--", "<! --")
