"""Text in a pipe and on a real terminal."""

import contextlib
import os
import pty
import re
import termios

import pytest
from rich.cells import cell_len

from tests.report import scenes
from tests.report.scenes import passed, rendered, results, task

COLOUR = re.compile(r"\x1b\[[0-9;]+m")


def on_terminal(cli, columns, **env):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (50, columns))
    files = scenes.write(cli.folder, *scenes.broad())
    output = b""
    with cli.start("compare", *files, stdout=theirs, env={"TERM": "xterm", "COLUMNS": "", **env}):
        os.close(theirs)
        # Linux ends a terminal's output with an error.
        with contextlib.suppress(OSError):
            while block := os.read(ours, 65536):
                output += block
    os.close(ours)
    return output.decode().replace("\r\n", "\n")


def table(text):
    return [line for line in text.splitlines() if re.match(r"[▼▽▲✗✓=!-]  |   T", line)]


def test_a_terminal_gets_colour_unless_told_not_to(cli):
    coloured = on_terminal(cli, 200)
    assert coloured.startswith("\x1b[1;31mFAIL")
    assert re.sub(" +\n", "\n", COLOUR.sub("", coloured)) == on_terminal(cli, 200, NO_COLOR="1")


@pytest.mark.parametrize("columns", [80, 100, 120])
def test_all_but_commands_fits_the_window(cli, columns):
    text = COLOUR.sub("", on_terminal(cli, columns))
    assert len(table(text)) == 13
    assert "100% → 0% (−100)" in table(text)[1]
    assert max(len(line) for line in text.splitlines() if "hango-eval" not in line) <= columns
    assert "hango-eval run --only read-and-summarise,tool-error-recovery,memory-second-session," in text


def test_a_pipe_gets_the_same_plain_text_at_any_width(cli, tmp_path):
    files = scenes.write(tmp_path, *scenes.broad())
    narrow, wide = (cli("compare", *files, env={"COLUMNS": columns}).stdout for columns in ("40", "300"))
    assert narrow == wide
    assert "\x1b" not in wide


@pytest.mark.parametrize("format", ["text", "markdown"])
@pytest.mark.parametrize(
    ("scene", "words"),
    [(scenes.clean, ["PASS"]), (scenes.broad, ["FAIL"]), (scenes.outage, []), (scenes.no_baseline, [])],
)
def test_only_the_verdict_is_in_capitals(format, scene, words):
    assert re.findall("PASS|FAIL", rendered(format, *scene())) == words


def test_a_long_report_repeats_its_verdict_before_the_next_step():
    *_, summary, _next_steps = rendered("text", *scenes.large(60)).split("\n\n")
    assert summary.splitlines()[-1].startswith("Verdict: fail, pass rate fell")


def test_columns_line_up_with_wide_and_accented_ids():
    lines = table(
        rendered("text", None, results(*(task(name, passed()) for name in ("日本語", "tiếng-việt", "a"))))
    )
    assert len({cell_len(line[: line.index("100%")]) for line in lines[1:]}) == 1
