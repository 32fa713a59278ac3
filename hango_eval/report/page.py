"""The report as one HTML file that needs no network."""

import base64
import hashlib
from importlib.resources import files

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup
from pydantic_core import to_json

from hango_eval.report.figures import COLUMNS
from hango_eval.report.page_data import PageData
from hango_eval.report.prose import inert
from hango_eval.report.view import TREND_WORDS, View


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _allowed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _shown(value: object) -> object:
    return value if isinstance(value, Markup) else inert(str(value))


def render_html(view: View) -> str:
    style, script = _asset("page.css"), _asset("plot.js") + _asset("table.js")
    policy = (
        f"default-src 'none'; style-src {_allowed(style)}; script-src {_allowed(script)}; "
        "base-uri 'none'; form-action 'none'"
    )
    # With no `<` in it, nothing in the data can end its element.
    data = to_json(PageData(view).build()).decode().replace("<", "\\u003c")
    templates = Environment(autoescape=True, finalize=_shown, trim_blocks=True, undefined=StrictUndefined)
    page = templates.from_string(_asset("page.html")).render(
        view=view,
        columns=COLUMNS,
        trend_words=TREND_WORDS,
        policy=Markup(policy),
        style=Markup(style),
        script=Markup(script),
        data=Markup(data),
    )
    return page.strip() + "\n"
