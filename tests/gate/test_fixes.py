"""A likely fix gets a few more attempts, which name it and never change the verdict."""

import pytest

from tests.support.builders import attempts_by_task, write_results, write_task
from tests.support.fake_hango import Answer

POOR = [f"poor-{number}" for number in range(6)]


@pytest.fixture
def after_a_fix(run, hango, tmp_path):
    """Runs a suite in which `mended` passes once, and then does as `afterwards` says."""
    write_task(tmp_path, "mended", input="Mended, hello?")
    write_task(tmp_path, "steady")
    for name in POOR:
        write_task(tmp_path, name, input="No.")
    base = {"mended": "F" * 6, "steady": "P" * 20} | dict.fromkeys(POOR, "PPP" + "F" * 17)
    write_results(tmp_path / "base.json", base)

    def start(afterwards, *options):
        asked = []

        def agent(turn):
            if "Mended" not in turn.input:
                return Answer(turn.input)
            asked.append(turn)
            return afterwards if len(asked) > 1 else Answer("hello")

        hango.agent = agent
        done = run("--baseline", "base.json", "--concurrency", "1", *options)
        return done, {name: len(each) for name, each in attempts_by_task(tmp_path).items()}

    return start


def test_a_fix_is_confirmed_and_named_first(after_a_fix):
    done, counts = after_a_fix(Answer("hello"))
    total = counts["mended"]
    assert done.stdout.startswith(f"PASS: task mended is fixed, from 0/6 to {total}/{total}; ")
    assert 3 <= total <= 13
    assert {counts[name] for name in POOR} == {1}


def test_a_lucky_pass_costs_one_attempt_and_is_no_news(after_a_fix):
    done, counts = after_a_fix(Answer("no"))
    assert (done.returncode, counts["mended"]) == (0, 2)
    assert "fixed" not in done.stdout


def test_a_budget_that_runs_out_on_good_news_takes_nothing_from_the_verdict(after_a_fix):
    # The verdict needs 11 attempts, at $0.00005 each.
    done, counts = after_a_fix(Answer("hello"), "--budget", "0.00055")
    assert (done.returncode, counts["mended"]) == (0, 1)
