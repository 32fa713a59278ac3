"""A change pays once for a behaviour, and a re-run cannot lose what it has learnt."""

import subprocess
from itertools import cycle

import pytest

from tests.gateway.shop import SHIPPED, script

pytestmark = pytest.mark.process

BRIEF = {"system": "Be brief."}


def count(shop, name, key):
    return sum(attempt.get(key, False) for attempt in shop.tasks[name]["attempts"])


def commit(shop):
    """The knobs stay out of git, as a tool's luck would."""
    (shop.root / ".gitignore").write_text("knobs.json\nevals/results\n")
    identity = "-c", "user.name=test", "-c", "user.email=test@example.com"
    for arguments in ("init", "-q"), ("add", "."), (*identity, "commit", "-qm", "change", "--allow-empty"):
        subprocess.run(["git", *arguments], cwd=shop.root, check=True)


def failing(shop, name, letters):
    """The model gives up on this task whenever its next letter is F."""
    turns = cycle(letters)
    shop.model.script = lambda asked: (
        "I cannot."
        if asked.input.endswith(name) and not asked.results and next(turns) == "F"
        else script(asked)
    )


@pytest.fixture
def main(shop):
    shop.task("one")
    shop.task("two")
    shop.record()
    return shop


def test_only_a_behaviour_that_is_new_is_paid_for(main):
    main.knobs({"*": BRIEF})
    main.gate()
    assert main.paid == {"one", "two"}
    for _ in range(2):
        main.gate("--budget", 0)
        assert not main.paid and count(main, "one", "reused") == 4
    assert "reused 8 attempts of earlier runs and paid for none" in main.said

    main.knobs({"one": BRIEF, "two": {"system": "Be kind."}})
    main.gate("--reuse", main.results / "local.json", "--reuse", "gone.json", label="elsewhere")
    assert main.paid == {"two"} and "gone.json, which does not exist" in main.said

    (main.results / "elsewhere.replay").write_bytes(b"damaged")
    main.gate(label="elsewhere")
    assert main.paid == {"one", "two"} and "recording is missing, damaged" in main.said
    main.gate("--live", label="elsewhere")
    assert main.paid == {"one", "two"}


def test_a_run_that_was_stopped_early_loses_nothing_of_the_one_before(main):
    main.knobs({"*": BRIEF})
    main.gate()
    main.knobs({"*": {"system": "Be kind."}})
    main.gate("--budget", 0, exits=3)
    main.knobs({"*": BRIEF})
    main.gate()
    assert not main.paid


def test_a_red_task_is_doubled_and_a_fix_starts_it_afresh(main):
    main.knobs({"two": BRIEF})
    failing(main, "two", "F")
    main.gate("--repeat", 8, exits=1)
    failing(main, "two", "PPPF")
    for reused in (8, 16):
        main.gate(exits=1)
        assert count(main, "two", "reused") == reused and len(main.tasks["two"]["attempts"]) >= 2 * reused
    main.knobs({"two": {"system": "Be thorough."}})
    failing(main, "two", "P")
    main.gate()
    assert not count(main, "two", "reused") and "two is fixed since the last run" in main.said


def test_a_failure_that_does_not_repeat_counts_at_its_own_commit_and_at_no_other(main):
    commit(main)
    main.knobs({"two": {"crash": True}})
    main.gate(exits=1)
    main.knobs({})
    main.gate(exits=1)
    assert main.cleared == {"one"} and count(main, "two", "reused")
    commit(main)
    main.gate()
    assert main.cleared == {"one", "two"}


def test_another_configuration_of_a_commit_is_another_behaviour(main):
    commit(main)
    main.knobs({"two": {"body": {"model": "gpt-4o-mini"}}})
    failing(main, "two", "F")
    main.gate(exits=1)
    main.knobs({"two": BRIEF})
    failing(main, "two", "P")
    main.gate()
    assert not count(main, "two", "reused")


def test_an_edit_to_the_checks_alone_costs_no_agent_call(main):
    main.task("one", SHIPPED, {"kind": "max_turns", "value": 5}, {"kind": "judge", "value": "It is polite."})
    main.task("two", SHIPPED, {"kind": "final_contains", "value": "tomorrow"})
    main.gate(exits=1)
    assert main.cleared == {"one"} and main.paid == {"two"} and "the judge's calls" in main.said

    main.task("two")
    main.knobs({"two": BRIEF})
    main.gate()
    main.task("two", SHIPPED, {"kind": "max_turns", "value": 5})
    for _ in range(2):
        main.gate()
        assert not main.paid and len(main.attempt("two")["checks"]) == 2

    main.gate("--record", label="next")
    assert main.paid == {"one", "two"}


def test_a_recording_refuses_to_reuse(shop):
    shop.task("one")
    refused = shop.cli("run", "--record", "--reuse", "earlier.json")
    assert refused.returncode == 2 and "--reuse cannot go with --record" in refused.stderr
