"""`compare` with three or more runs."""

import json
import random
import re
from fractions import Fraction
from pathlib import Path

import pytest

from hango_eval.records.results import Results
from hango_eval.report.variants import Variants
from tests.report.rendering import Comment
from tests.report.scenes import errored, failed, passed, results, task
from tests.support.builders import write_json


def variant(label, passes, cost, *more):
    """Ten tasks in two folders, each with four attempts. `passes` has each folder's passes."""
    tasks = [
        task(
            f"{folder}-{number}",
            *[passed(cost_micro_cents=cost)] * count,
            *[failed(cost_micro_cents=cost)] * (4 - count),
            folder=folder,
        )
        for folder, count in zip(("billing", "search"), passes, strict=True)
        for number in range(5)
    ]
    return results(*tasks, *more, label=label)


@pytest.fixture
def files(tmp_path):
    runs = [
        variant("tiny", (3, 0), 10_000, task("only-here", passed())),
        variant("large", (4, 3), 3_000_000),
        variant("a|b <i>", (3, 3), 500_000),
    ]
    return [write_json(tmp_path / f"{number}.json", run) for number, run in enumerate(runs)]


def test_the_table_names_the_best_and_the_cheapest_that_is_as_good(cli, files):
    done = cli("compare", *files)

    assert done.returncode == 0
    assert done.stdout.splitlines()[:3] == [
        "large has the highest pass rate, 87.5%.",
        "a|b <i> cannot be told from it, at 95% confidence.",
        "Of these, a|b <i> is the cheapest, at $0.0050 an attempt.",
    ]
    assert re.search(r"\ntiny +all +37.5% ± \d+ +\$0.00010 +4.2s +worse\n", done.stdout)
    assert re.search(r"\ntiny +search +0% ± \d+ ", done.stdout)
    assert "Left out, as not every run scored them: only-here." in done.stdout


def test_each_format_has_the_variants_in_the_order_given(cli, files):
    listed = json.loads(cli("compare", *files, "--format", "json").stdout)["variants"]
    assert [
        (each["label"], each["pass_rate"], each["close_to_best"], each["cheapest"]) for each in listed
    ] == [
        ("tiny", 0.375, False, False),
        ("large", 0.875, True, False),
        ("a|b <i>", 0.75, True, True),
    ]
    assert [(each["name"], each["pass_rate"]) for each in listed[1]["folders"]] == [
        ("billing", 1),
        ("search", 0.75),
    ]
    comment = Comment(cli("compare", *files, "--format", "markdown").stdout)
    assert [row[0] for row in comment.rows[:3]] == ["tiny", "large", "a|b <i>"]
    assert "<td>a|b &lt;i&gt;</td>" in cli("compare", *files, "--format", "html").stdout


def test_what_makes_no_table_is_refused(cli, files, tmp_path):
    assert cli("compare", *files, "--max-regression", "5").returncode == 2
    down = write_json(tmp_path / "down.json", results(task("billing-0", errored())))
    done = cli("compare", *files, down)
    assert done.returncode == 3
    assert "nothing was scored in" in done.stderr


def table(runs):
    pairs = [(Path(f"{number}.json"), Results.model_validate(run)) for number, run in enumerate(runs)]
    return Variants(pairs, Fraction("0.95"))


def test_an_unknown_cost_is_never_the_cheapest_and_equal_labels_are_told_apart():
    found = table([variant("local", (4, 4), cost) for cost in (900, None, 700)])
    assert found.cheapest.name == "2.json"


def test_equal_variants_are_seldom_told_apart():
    chance = random.Random(1)

    def noisy():
        attempts = ([passed() if chance.random() < 0.7 else failed() for _ in range(3)] for _ in range(12))
        return results(*(task(f"t{number}", *each) for number, each in enumerate(attempts)))

    assert sum(len(table([noisy() for _ in range(5)]).contenders) < 5 for _ in range(100)) <= 5
