"""Examples in the docs, for tests to execute."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
_BLOCK = re.compile(r"^```(\w+)(?: title=\"([^\"]+)\")?\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks_in(page):
    """Each fenced block of a page, such as `docs/tasks.md`, as language, title and text."""
    return _BLOCK.findall((ROOT / page).read_text(encoding="utf-8"))


def files_in(page):
    """The blocks that are titled with a path, by path."""
    return {title: text for _, title, text in blocks_in(page) if title}


def write_files(page, folder):
    for path, text in files_in(page).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text, encoding="utf-8")
