"""Whose fault a failure is, and that a known failure is never dropped."""

import json

import pytest

from hango_eval.errors import AttemptError
from hango_eval.llm.faults import classify
from hango_eval.records.transcript import Step
from hango_eval.runner.blame import raise_unless_the_agents
from tests.support.builders import attempts_by_task, read_results, write_task
from tests.support.fake_hango import error

HELLO = {"kind": "final_contains", "value": "hello"}
NEVER = {"kind": "tool_not_called", "value": "rm"}
OVERLOADED = {"state": "failed", "error": {"message": "anthropic: 529 Overloaded"}, "text": None}


def firsts(tmp_path, label="local"):
    return {task: attempts[0] for task, attempts in attempts_by_task(tmp_path, label).items()}


def owner(failure, target="hango", **seen):
    try:
        raise_unless_the_agents(Step("", state="failed", failure=failure, **seen), target, {"succeeded"})
    except AttemptError as error:
        return error.owner
    return "agent"


def endings(tmp_path, label="local"):
    return {task: (a["status"], a["score"], a.get("owner")) for task, a in firsts(tmp_path, label).items()}


@pytest.mark.parametrize(
    "failure",
    [
        "RateLimitError: Error code: 429 - {'error': {'message': 'Rate limit reached for gpt-5'}}",
        "ModelHTTPError: status_code: 503, model_name: gpt-5, body: None",
        'POST "https://api.anthropic.com/v1/messages": 529 {"type":"error"}',
        "model call: error, status code: 500, message: The server had an error",
        "provider returned 429",
        "APIStatusError: {'type': 'overloaded_error', 'message': 'Overloaded'}",
        "rate_limit_error: This request would exceed your organization's limit",
        "APIConnectionError: Connection error.",
        "OpenAIError: The api_key client option must be set",
        "KeyError: 'ANTHROPIC_API_KEY'",
        "no API key configured for provider anthropic",
        "AuthenticationError: Error code: 401 - invalid x-api-key",
        'POST "https://api.example/v1/messages": 529 ',
        "provider unavailable",
    ],
)
def test_a_providers_fault_is_known_by_its_text(failure):
    assert owner(failure) == "provider"
    assert owner(failure, offered_tools={}) == "agent", "every model call was seen, and none failed"


@pytest.mark.parametrize(
    "failure",
    [
        "read tcp 10.0.0.2:4431: connection reset by peer",
        "context deadline exceeded (Client.Timeout exceeded while awaiting headers)",
        "upstream 503",
        "llm-cache: connection refused",
        "orders: rate limit exceeded",
    ],
)
def test_an_outage_that_names_no_provider_is_not_laid_on_one(failure):
    assert (owner(failure), owner(failure, "command")) == ("unknown", "agent")


@pytest.mark.parametrize(
    "failure",
    [
        "",
        "BadRequestError: Error code: 400 - prompt is too long: 215029 tokens > 200000 maximum",
        "Error code: 400 - tools.0: 'rate_limit' is not a valid schema",
        "NotFoundError: Error code: 404 - model: claude-haiku-9",
        "KeyError: 'rate_limit'",
        "AssertionError: expected status 500",
        "NameError: name 'rate_limiter' is not defined",
        "GraphRecursionError: Recursion limit of 500 reached",
        "ValueError: order 529 has no items",
        "ValueError: 500 is more than the order's total",
        "tool refund failed on line 503",
        "ValueError: refund exceeds limit: 500",
    ],
)
def test_the_agents_own_failure_is_not_taken_for_one(failure):
    assert owner(failure) == "agent"


def test_only_the_agents_own_failure_fails_an_attempt(cli, run, tmp_path):
    scripts = {
        "overloaded": OVERLOADED,
        "typed": {"state": "failed", "error": {"type": "api_error", "status": 500, "message": "Oops"}},
        "cancelled": {"state": "cancelled", "text": "Half an ans"},
        "overlong": {"state": "failed", "error": "BadRequestError: Error code: 400 - prompt is too long"},
        "unexplained": {"state": "failed"},
        "forbidden-then-overloaded": OVERLOADED | {"calls": ["rm"]},
    }
    for name, script in scripts.items():
        write_task(tmp_path, name, HELLO, NEVER, script=script)
    write_task(tmp_path, "meant", {"kind": "run_state", "value": "cancelled"}, script={"state": "cancelled"})
    write_task(tmp_path, "not-so", {"kind": "run_state", "value": "failed"}, script=OVERLOADED)

    done = run()

    assert endings(tmp_path) == {
        "overloaded": ("error", None, "provider"),
        "typed": ("error", None, "provider"),
        "cancelled": ("error", None, "harness"),
        "overlong": ("failed", 0, None),
        "unexplained": ("failed", 0, None),
        "forbidden-then-overloaded": ("failed", 0, None),
        "meant": ("passed", 1, None),
        "not-so": ("error", None, "provider"),
    }
    assert done.returncode == 3 and "529 Overloaded" in firsts(tmp_path)["overloaded"]["reason"]
    assert firsts(tmp_path)["overlong"]["exception"] == scripts["overlong"]["error"]
    cli("rescore", "local", "--label", "again")
    assert endings(tmp_path, "again") == endings(tmp_path)


def test_a_spent_quota_stops_the_run_at_once(run, hango, tmp_path):
    write_task(tmp_path, script={"state": "failed", "error": "Error code: 429 - insufficient_quota"})

    done = run("--repeat", 50, "--concurrency", 1)

    assert (done.returncode, len(hango.runs)) == (3, 1) and "no quota left" in done.stderr


def test_what_could_not_be_measured_does_not_hide_what_failed(run, hango, tmp_path):
    ceiling = {"kind": "max_cost_micro_cents", "value": 9000}
    has_file = {"kind": "file_exists", "path": "/a"}
    for name, text in {"wrong": "no", "right": "hello"}.items():
        write_task(tmp_path, f"{name}-unpriced", HELLO, ceiling, script={"text": text, "cost": None})
        write_task(tmp_path, f"{name}-unread", HELLO, has_file, script={"text": text})
    steps = [{"input": "one"}, {"input": "refused"}]
    write_task(tmp_path, "forbidden-early", HELLO, NEVER, steps=steps, script={"calls": ["rm"]})
    write_task(tmp_path, "unanswered", HELLO, NEVER, steps=steps)
    hango.intercept = lambda request, serve: (
        error(400, "no") if request.path.endswith("/files") or b"refused" in request.body else serve(request)
    )

    run()

    assert {task: status for task, (status, *_) in endings(tmp_path).items()} == {
        "wrong-unpriced": "failed",
        "wrong-unread": "failed",
        "right-unpriced": "error",
        "right-unread": "error",
        "forbidden-early": "failed",
        "unanswered": "error",
    }


def test_a_crash_scores_nothing_for_breaking_no_rule(run, tmp_path):
    write_task(
        tmp_path, "greet", NEVER, {"kind": "final_not_contains", "value": "x"}, script={"state": "failed"}
    )

    assert run("--fail-under", 1).returncode != 0
    assert endings(tmp_path) == {"greet": ("failed", 0, None)}


def test_an_exception_is_stored_without_secrets_or_quotes_and_only_its_type_if_private(run, hango, tmp_path):
    asked = "Refund Zelda for the order A-77120 today."
    errors = {"crash": f"LookupError: no order A-77120 for {hango.key}", "untyped": "Zelda: not found"}
    for name, text in errors.items():
        for private in (False, True):
            script = {"state": "failed", "error": text, "text": None}
            write_task(tmp_path, f"{name}-{private}", input=asked, script=script, private=private)

    run("--timeout", "90s")

    assert {task: attempt.get("exception") for task, attempt in firsts(tmp_path).items()} == {
        "crash-False": "LookupError: no order […] for [redacted]",
        "crash-True": "LookupError",
        "untyped-False": "Zelda: not found",
        "untyped-True": None,
    }
    assert "77120" not in json.dumps(results := read_results(tmp_path)) and results["timeout"] == 90


CRASHES = """
import httpx2, openai, os
def sdk_error(kind, status):
    response = httpx2.Response(status, request=httpx2.Request("POST", "http://127.0.0.1/v1"))
    return kind("no", response=response, body=None)
class RateLimitError(Exception): status_code = 429
def limited(text): raise sdk_error(openai.RateLimitError, 429)
def wrapped(text):
    try: limited(text)
    except Exception as error: raise RuntimeError("no answer") from error
def grouped(text): raise ExceptionGroup("tools", [ValueError(), sdk_error(openai.InternalServerError, 500)])
def keyless(text): return os.environ["SHOP_OPENAI_API_KEY"]
def tool_key(text): return os.environ["SHOP_SEARCH_API_KEY"]
def invalid(text): raise sdk_error(openai.BadRequestError, 400)
def amount(text): raise ValueError("refund exceeds limit: 500")
def database(text): raise ConnectionRefusedError("orders database at the wrong port")
def shop_api(text): raise RateLimitError("OpenAI is not who said this")
"""


def test_a_python_exception_is_the_providers_only_if_its_sdk_raised_it(cli, tmp_path):
    (tmp_path / "crashes.py").write_text(CRASHES)
    expected = dict.fromkeys(("limited", "wrapped", "grouped", "keyless"), ("error", None, "provider"))
    expected |= dict.fromkeys(("invalid", "amount", "database", "shop_api", "tool_key"), ("failed", 0, None))
    for name in expected:
        write_task(tmp_path, name, target=f"crashes.py:{name}")

    cli("run")

    assert endings(tmp_path) == expected
    assert firsts(tmp_path)["database"]["exception"].endswith("orders database at the wrong port")


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (422, {"message": "Budget has been exceeded! Current cost: 11", "type": "budget_exceeded"}, "quota"),
        (403, {"message": "Request blocked: prompt injection patterns detected"}, "declined"),
        (403, "<html>Sorry, your request was stopped by our firewall</html>", "declined"),
        (403, {"message": "Your API key does not have permission", "type": "permission_error"}, "key"),
    ],
)
def test_only_a_fault_of_the_account_stops_the_run(status, body, kind):
    assert classify(status, {"error": body}).kind == kind


def test_a_command_whose_calls_were_not_seen_needs_its_sdks_own_words():
    assert owner("RateLimitError: Error code: 429 - {}", "command") == "provider"
    assert owner("RuntimeError: OpenAI rate limit 429 overloaded", "command") == "unknown"
