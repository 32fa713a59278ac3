"""`run --report`, and what its page may and may not hold."""

import json
from xml.etree import ElementTree

import pytest

from tests.support.builders import write_results, write_task
from tests.support.fake_hango import Answer

LOOKUP = [{"name": "lookup", "arguments": {"order": "A-17"}, "output": "card 4111, key sk-live-0123456789"}]


def test_each_format_is_written_and_agrees_with_compare(run, cli, tmp_path):
    write_task(tmp_path, script={"text": "no"}, folder="billing/eu", tags=["smoke"])
    base = write_results(tmp_path / "base.json", {"greet": "P" * 20})

    done = run("--baseline", base, *(f"--report=out/r.{suffix}" for suffix in ("md", "HTML", "xml", "json")))

    assert done.returncode == 1
    written = {path.suffix: path.read_text(encoding="utf-8") for path in (tmp_path / "out").iterdir()}
    assert written[".md"].startswith("### ❌ Agent evals: **`greet`** regressed")
    assert written[".HTML"].startswith("<!doctype html>")
    assert ElementTree.fromstring(written[".xml"]).get("failures") == "1"
    own = json.loads(written[".json"])
    again = json.loads(cli("compare", base, "evals/results/local.json", "--format", "json").stdout)
    assert all(own[key] == again[key] for key in ("headline", "tasks", "groups"))
    assert [(g["name"], g["baseline_pass_rate"], g["pass_rate"]) for g in own["groups"]] == [
        ("billing", 1, 0),
        ("billing/eu", 1, 0),
        ("smoke", 1, 0),
    ]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("report.pdf", "does not end in one of .md"),
        ("evals/results/local.json", "would overwrite a results file"),
        ("paid.json", "would overwrite a results file"),
        ("evals/tasks/greet.json", "would be read as a task"),
        ("paid.json/report.md", "cannot be written"),
    ],
)
def test_a_bad_name_is_refused_before_any_attempt(run, hango, tmp_path, name, cause):
    files = [write_task(tmp_path), write_results(tmp_path / "paid.json", {"greet": "P"})]
    before = [file.read_bytes() for file in files]
    hango.agent = lambda turn: pytest.fail("an attempt was made")

    done = run("--report", name)

    assert done.returncode == 2
    assert name in done.stderr
    assert cause in done.stderr
    assert [file.read_bytes() for file in files] == before


@pytest.mark.parametrize("share", [False, True])
def test_the_page_has_inputs_as_written_and_conversations_only_on_request(run, hango, tmp_path, share):
    forbids = [{"kind": "final_contains", "value": "hello"}, {"kind": "final_not_contains", "value": "4111"}]
    write_task(tmp_path, "open", *forbids, input="Ask about {{nonce}}.", description="Greets by name.")
    write_task(tmp_path, "hidden", input="The patient is Ada.", description="About Ada.", private=True)
    write_task(tmp_path, "local", input="The customer is Grace.", folder="unshared")
    write_task(tmp_path, "fine", {"kind": "final_contains", "value": "no"})
    write_task(tmp_path, "letter", input="file://letter.md")
    (tmp_path / "evals/tasks/letter.md").write_text("Dear Grace")
    (tmp_path / ".gitignore").write_text("unshared/\nletter.md\n")
    task_ids = ["open", "hidden", "local", "fine", "letter"]
    base = write_results(tmp_path / "base.json", dict.fromkeys(task_ids, "P" * 20))
    hango.agent = lambda turn: Answer("no", calls=LOOKUP)
    options = ["--baseline", base, "--report", "r.html", *["--share-conversations"] * share]

    assert run(*options, env={"SHOP_API_KEY": "sk-live-0123456789"}).returncode == 1

    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "Ask about {{nonce}}." in page
    assert "Greets by name." in page
    assert page.count("A-17") == share
    assert not any(text in page for text in ("Ada", "Grace", "sk-live", "card 4111"))
    assert not any(text in (tmp_path / "evals/results/local.json").read_text() for text in ("Ask ab", "A-17"))


def test_a_run_that_is_refused_leaves_no_earlier_verdict(run, tmp_path):
    write_task(tmp_path, input=" ")
    (tmp_path / "r.md").write_text("PASS")
    assert run("--report", "r.md").returncode == 2
    assert not (tmp_path / "r.md").exists()


def test_a_few_conversations_are_shared_when_no_single_task_fell_and_a_lack_of_any_is_explained(
    run, tmp_path
):
    for number in range(24):
        write_task(tmp_path, f"t{number}", input="No.", private=number == 0)
    base = write_results(tmp_path / "base.json", {f"t{number}": "PF" for number in range(24)})

    def page(*options):
        run("--report", "r.html", "--share-conversations", *options)
        return (tmp_path / "r.html").read_text(encoding="utf-8")

    assert page().count('"entries"') == 5
    assert page("--baseline", base).count('"entries"') == 5
    assert "No conversation is shown, because the failing tasks are private" in page("--only", "t0")
