"""Markdown as GitHub would parse it."""

from html.parser import HTMLParser

import cmarkgfm
from cmarkgfm.cmark import Options

_VOID = {"br", "hr", "img", "input"}


class Comment(HTMLParser):
    """`prose` is the text in which GitHub goes on to look for mentions, issues, addresses and maths."""

    def __init__(self, markdown):
        super().__init__()
        self.tags, self.links, self.rows, self.open_rows, self.hidden = [], [], [], [], []
        self.text = self.prose = self.visible = ""
        self._stack = []
        self.feed(cmarkgfm.github_flavored_markdown_to_html(markdown, options=Options.CMARK_OPT_UNSAFE))
        assert not self._stack

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        if tag not in _VOID:
            self._stack.append(tag)
        if tag == "a":
            self.links.append(dict(attrs)["href"])
        elif tag == "br":
            self.handle_data(" ")
        elif tag == "tr" and "tbody" in self._stack:
            self.rows.append([])
            if "details" not in self._stack:
                self.open_rows.append(self.rows[-1])
        elif tag == "td":
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        assert tag in _VOID or self._stack.pop() == tag

    def handle_comment(self, data):
        self.hidden.append(data)

    def handle_data(self, data):
        self.text += data
        self.prose += "\n" if "code" in self._stack else data
        if "details" not in self._stack or "summary" in self._stack:
            self.visible += data
        if "td" in self._stack:
            self.rows[-1][-1] += data
