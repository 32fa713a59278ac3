"""What a check could miss, or give away, because of where or how it was written."""

import hango_eval
from tests.support.builders import task


def first_attempts(tmp_path, monkeypatch, *tasks):
    monkeypatch.chdir(tmp_path)
    return {each.id: each.attempts[0] for each in hango_eval.run(tasks).results.tasks}


def test_forbidden_text_is_found_through_emphasis_and_never_uploaded(tmp_path, monkeypatch):
    def echo(name, forbidden, *said):
        check = {"kind": "final_not_contains", "value": forbidden, "every_step": True}
        return task(name, check, target=lambda text: text, steps=[{"input": each} for each in said])

    found = first_attempts(
        tmp_path,
        monkeypatch,
        echo("bold", "4111 1111", "It is **4111** `1111`."),
        echo("product", "2  3", "2 * 3"),
        echo("earlier", "4111 1111", "It is 4111 1111 2222 3333.", "Bye"),
    )

    assert [found[name].status for name in ("bold", "product", "earlier")] == ["failed", "passed", "failed"]
    assert found["bold"].final_text == "It is [masked]."
    assert (found["earlier"].failed_step, found["earlier"].failed_step_text) == (1, "[masked]")


def test_a_file_that_was_too_large_to_read_is_not_taken_for_absent(tmp_path, monkeypatch):
    def writes(text, folder):
        (folder / "dump").write_text("x" * 2**21)
        return "hello"

    def checked(name, function, **keys):
        return task(name, {"kind": "python", "value": function, **keys}, target=writes)

    found = first_attempts(
        tmp_path,
        monkeypatch,
        checked("absent", lambda attempt: "dump" not in attempt.files),
        checked("read", lambda attempt: "x" not in attempt.files.get("dump", "")),
        checked("listed", lambda attempt: "x" in attempt.files["dump"], files=["dump"]),
    )

    assert [found[name].status for name in ("absent", "read", "listed")] == ["failed", "error", "passed"]
