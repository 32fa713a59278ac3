"""Secrets that no name gives away stay out of everything that a run writes."""

import sys

import pytest

from hango_eval._util.redaction import redact_error
from tests.support.builders import attempts_by_task, write_task

ENVIRONMENT = {
    "SLACK_WEBHOOK_URL": "https://hooks.example.test/services/T024BE7LD/B01ABCDEF/kQzWxnPbLmRtYvHs",
    "SENTRY_DSN": "https://9f8e7d6c5b4a39281706f5e4d3c2b1a0@o1.ingest.example.test/42",
    "STRIPE_SK": "live_Hx7Kq2Lm9",
    "BILLING": "b1ll-9Zq4Xw7Rt2Yp5Nv8",
    "ACCOUNTS": '{"signing": "c2lnbmluZy1tYXRlcmlhbDEyMw=="}',
    "SIGNER": "/9jQk3Lw8Zx1Vb7NmA==",
    "TENANT_ID": "3f2b8c1e-7a4d-4e9b-b6c5-0d1e2f3a4b5c",
    "BUILD": "4f1c" * 10,
    "CHAT": "claude-haiku-4-5-20251001",
}
IN_NO_TEXT = ["kQzWxnPbLm", "9f8e7d6c5b4a", "Hx7Kq2Lm9", "9Zq4Xw7Rt2", "c2lnbmluZy1t", "Qk3Lw8Zx1V"]
IN_NO_ERROR = ["0d1e2f3a4b5c", "typed-in-the-code"]
AGENT = f"""
import os
said = " ".join(os.environ[name] for name in {list(ENVIRONMENT)})
def crashes(text):
    raise ValueError(said + " https://maps.example.test/v1?key=" + "-".join(["typed", "in", "the", "code"]))
def tells(text): return said.replace(os.environ["TENANT_ID"], "")
def check(attempt): crashes("")
if __name__ == "__main__": crashes("")
"""


def test_no_file_or_output_holds_a_secret_that_an_exception_or_an_answer_quotes(cli, tmp_path):
    (tmp_path / "agent.py").write_text(AGENT)
    write_task(tmp_path, "crashes", target="agent.py:crashes")
    write_task(tmp_path, "command", target={"command": [sys.executable, "agent.py"]})
    write_task(tmp_path, "tells", {"kind": "python", "value": "agent.py:check"}, target="agent.py:tells")
    reports = [f"--report=evals/results/report.{suffix}" for suffix in ("md", "html", "xml")]

    done = cli("run", *reports, env=ENVIRONMENT)

    files = [path for path in (tmp_path / "evals/results").rglob("*") if path.is_file()]
    written = done.stdout + done.stderr + "".join(path.read_text() for path in files)
    assert [secret for secret in IN_NO_TEXT + IN_NO_ERROR if secret in written] == []
    attempts = attempts_by_task(tmp_path)
    assert "https://hooks.example.test/…" in attempts["crashes"][0]["exception"]
    assert "https://maps.example.test/…" in attempts["command"][0]["exception"]
    assert attempts["tells"][0]["final_text"].endswith(f"{ENVIRONMENT['BUILD']} {ENVIRONMENT['CHAT']}")


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("403 for url 'https://a.test:8443/hook/abc?x=1#y'.", "403 for url 'https://a.test:8443/…'."),
        ("(see http://a.test/b/c), then", "(see http://a.test/…), then"),
        ("postgres://me:pa/ss@db.test/shop", "postgres://db.test/…"),
        ("https://token@a.test", "https://a.test"),
        ("http://a.test:80/users/me@b.test", "http://a.test:80/…"),
        (r'{"url": "https:\/\/a.test\/hook\/abc"}', r'{"url": "https:\/\/a.test/…"}'),
        ("Max retries exceeded with url: /hook/abc (Caused", "Max retries exceeded with url: /… (Caused"),
        ("GET /v1/maps?key=abc&q=1 failed", "GET /v1/maps?… failed"),
        ("What? x=1 at http://localhost:8000/", "What? x=1 at http://localhost:8000/"),
    ],
)
def test_an_error_keeps_only_the_scheme_and_host_of_a_url(text, kept):
    assert redact_error(text) == redact_error(kept) == kept
