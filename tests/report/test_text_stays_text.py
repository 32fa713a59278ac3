"""Whatever a task, an agent, a server or a label says is shown, and does nothing."""

import json
import random
import re
from xml.etree import ElementTree

import pytest

from hango_eval import report
from hango_eval.report import gfm
from hango_eval.report.markdown import render_error
from hango_eval.report.prose import Context
from hango_eval.settings import REPORT_FORMATS
from tests.report import scenes
from tests.report.rendering import Comment
from tests.report.scenes import errored, failed, judged, passed, results, task

PIECES = [
    *"|`\\*_~[]<>&#@$!()-+=:.\"' \n\r\t\x00\x1b\x9b\x7f\u2028\u202e\uffff",
    *("``", "```", "\\|", "**", "1.", "---", "a", "word", "Việt", "語", "  ", "\n\n", "    "),
    *("</details>", "</script>", "<!-- hango-eval -->", "<img src=x>", "![x](https://x.example/p.png)"),
    *("@octocat", "#12", "GH-12", "a/b#1", "deadbeef1", "www.x.example", "https://x.example", "a@x.example"),
    *("$x^2$", "$$", "$5", ":tada:", "&commat;", "[^1]", "[!NOTE]", "\n::error::x", "::", "##", "##[error]x"),
    *("\x1b[2J", "\x1b]8;;https://x.example\x07"),
]
OUR_TAGS = {
    "h3",
    "p",
    "ul",
    "li",
    "code",
    "strong",
    "em",
    "a",
    "br",
    "sub",
    "details",
    "summary",
    "blockquote",
    "pre",
}
OUR_TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}
ACTIVE_ON_GITHUB = re.compile(r"@|#|://|www\.|GH-\d|deadbeef|:tada:|\$(?!\d)|(?<![\s(+−\"'“])\$")
ACTIVE_IN_A_LOG = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u202e]|^\s*::|##\[", re.MULTILINE)


def odd_texts(seed):
    chance = random.Random(seed)
    return lambda: "".join(chance.choices(PIECES, k=chance.randint(1, 6)))


def odd_scene(odd):
    ids = list({odd(): None for _ in range(5)})
    base = [task(task_id, passed(tools=[odd()]), model=odd()) for task_id in ids]
    after = [
        task(
            task_id, failed(odd(), odd(), tools=[odd(), odd()], final_text=odd(), trace_id=odd()), model=odd()
        )
        for task_id in ids
    ]
    after[0]["attempts"] += [errored(odd()), failed(reason=odd())]
    for entry in after[1:3]:
        entry["attempts"][0]["reason"] = "timeout"
    after[-1]["attempts"] = [passed(tools=[odd()])]
    candidate = results(*after, label=odd(), git_commit=odd(), complete=len(odd()) % 3 > 0, stop_reason=odd())
    links = ((odd(), f"https://traces.example.com/{odd()}"),)
    return judged(results(*base), candidate, notes=(odd(),), links=links, title=odd())


def assert_inert(markdown):
    comment = Comment(markdown)
    assert set(comment.tags) <= OUR_TAGS
    assert comment.tags.count("h3") == 1
    assert not ACTIVE_ON_GITHUB.search(comment.prose)
    assert not ACTIVE_IN_A_LOG.search(markdown)
    assert "<!--" not in markdown
    assert all(re.match(r"https://(traces\.)?example\.com/", link) for link in comment.links)
    return comment


@pytest.mark.parametrize("seed", range(10))
def test_the_comment_stays_inert(seed):
    odd = odd_texts(seed)
    for _ in range(15):
        verdict, context = odd_scene(odd)
        comment = assert_inert(report.render(verdict, context, "markdown"))
        rows = [row for row in comment.rows if len(row) == 7]
        assert len(rows) == len(verdict.comparison.rows) + 1
        assert all(row[1].startswith("100% → ") for row in rows)
        assert_inert(render_error(odd() + odd(), Context(notes=(odd(),))))


def test_escaping_loses_no_character():
    chance = random.Random(0)
    harmless = [piece for piece in PIECES if piece.isprintable() and not re.search("`|<!--|#|:", piece)]
    for _ in range(1000):
        text = "".join(chance.choices(harmless, k=5))
        assert Comment(gfm.inline([text])).text.split() == text.split()


def test_code_holds_any_run_of_backticks():
    text = "@a " + " ".join("`" * length for length in (1, 2, 3, 90, 1100))
    assert Comment(gfm.code(text)).text.strip() == text


@pytest.mark.parametrize("seed", range(4))
def test_the_other_formats_stay_inert_and_parse(seed):
    odd = odd_texts(seed)
    for _ in range(10):
        verdict, context = odd_scene(odd)
        outputs = {name: report.render(verdict, context, name) for name in ("text", "json", "junit", "html")}
        assert not any(ACTIVE_IN_A_LOG.search(output) for output in outputs.values())
        ids = {row.id for row in verdict.comparison.rows}
        assert {entry["id"] for entry in json.loads(outputs["json"])["tasks"]} == ids
        assert len(
            ElementTree.fromstring(outputs["junit"]).findall("*/testcase[@classname='hango-eval']")
        ) == len(ids)
        assert outputs["html"].count("</script>") == 2
        assert "<img" not in outputs["html"]


@pytest.mark.parametrize("format", REPORT_FORMATS)
def test_a_reply_with_everything_in_it_is_written(cli, tmp_path, format):
    reply = "a | `b` \n </details> \x00 \x1b[31m \ud83d end"
    candidate = results(task("t", failed(reply, final_text=reply)))
    done = cli(
        "compare", *scenes.write(tmp_path, results(task("t", passed())), candidate), "--format", format
    )
    assert (done.returncode, done.stderr) == (1, "")
    assert " end" in done.stdout
    assert not ACTIVE_IN_A_LOG.search(done.stdout)
    {"json": json.loads, "junit": ElementTree.fromstring, "markdown": assert_inert}.get(format, str)(
        done.stdout
    )


@pytest.mark.parametrize("format", REPORT_FORMATS)
def test_a_secret_appears_nowhere_not_even_cut_short(cli, tmp_path, format):
    secret = "sk-live_Zq9&<'x>Wv7Kp2Rt5Yu8"
    attempts = [
        failed(
            "x" * 385 + secret,
            secret,
            final_text="x" * 185 + secret,
            tools=["x" * 45 + secret],
            trace_id=secret,
        ),
        failed(final_text="x" * 1985 + secret, reason=secret),
        *[passed()] * 9,
        errored(secret),
    ]
    base = results(task(secret, passed()), label=secret)
    candidate = results(task(secret, *attempts, model=secret), label=secret, git_commit=secret)
    options = ["--format", format, "--trace-url", "https://t.example/{trace_id}"]
    done = cli("compare", *scenes.write(tmp_path, base, candidate), *options, env={"VENDOR_API_KEY": secret})
    assert done.returncode == 1
    assert "[redacted]" in done.stdout
    assert "sk-live" not in done.stdout
