"""What holds for both services: privacy, secrets, waiting and outages."""

import json
import random
import time

import pytest

from hango_eval.export.client import MAX_BATCH_BYTES, batches
from tests.export import fake_braintrust, fake_langfuse
from tests.export.files import check, on_version_3, on_version_4, trace, write_run
from tests.support.builders import attempt
from tests.support.http_server import Response

SECRETS = (fake_langfuse.SECRET_KEY, fake_langfuse.TOKEN, fake_braintrust.KEY)


def push_to_both(cli, path, langfuse, braintrust, *arguments, env=None):
    env = langfuse.env | braintrust.env | (env or {})
    return cli("push", path, "--to", "langfuse", "--to", "braintrust", *arguments, env=env)


def test_a_private_task_goes_nowhere_not_even_through_the_baseline(tmp_path, cli, langfuse, braintrust):
    tasks = {"open": "P", "salaries": "P"}
    base = write_run(tmp_path / "main.json", tasks | {"layoffs": "P"}, private=["layoffs"])
    path = write_run(tmp_path / "pr.json", tasks, private=["salaries"], unselected=["layoffs"])
    assert push_to_both(cli, path, langfuse, braintrust, "--baseline", base).returncode == 0
    for received in (langfuse.everything_received, braintrust.everything_received):
        assert trace(1) in received
        assert not [word for word in ("salaries", "layoffs", trace(2), trace(3)) if word in received]


@on_version_4
def test_a_run_of_only_private_tasks_makes_no_request(tmp_path, cli, langfuse, braintrust):
    path = write_run(tmp_path / "pr.json", {"salaries": "P"}, private=["salaries"])
    assert push_to_both(cli, path, langfuse, braintrust).returncode == 0
    assert not langfuse.requests + braintrust.requests


def test_secrets_and_nul_in_a_file_are_not_sent(tmp_path, cli, langfuse, braintrust):
    text = " ".join([*SECRETS, "\0 \ud800"])
    said = attempt(
        "failed", final_text=text, reason=text, trace_id=None, checks=[check("a", 0.0, reason=text)]
    )
    path = write_run(tmp_path / "pr.json", {"plan": [said]}, label=text)
    assert push_to_both(cli, path, langfuse, braintrust).returncode == 0
    for received in (langfuse.everything_received, braintrust.everything_received):
        assert "[redacted]" in received
        assert not [secret for secret in (*SECRETS, "\\u0000") if secret in received]


@on_version_4
def test_a_wrong_key_is_named_at_once_and_not_repeated(tmp_path, cli, langfuse, braintrust):
    langfuse.authorization = braintrust.authorization = "another"
    done = push_to_both(cli, write_run(tmp_path / "pr.json", {"plan": "PP"}), langfuse, braintrust)
    assert done.returncode == 3
    assert done.stderr.count("the key was refused") == done.stderr.count("[redacted]") == 2
    assert not [secret for secret in SECRETS if secret in done.stderr]
    assert (len(langfuse.requests), len(braintrust.requests)) == (2, 1)


@on_version_4
def test_one_service_failing_does_not_stop_the_other(tmp_path, cli, langfuse, braintrust):
    langfuse.intercept = lambda request, serve: Response(200, b"<html>Sign in</html>")
    done = push_to_both(cli, write_run(tmp_path / "pr.json", {"plan": "P"}), langfuse, braintrust)
    assert done.returncode == 3
    assert "not a JSON object; check the address" in done.stderr
    assert len(braintrust.rows("pr")) == 1


@on_version_3
@pytest.mark.parametrize("route", ["/ingestion", "/dataset-run-items"])
def test_retry_after_is_respected(tmp_path, push, langfuse, route):
    langfuse.fail(route, Response(429, headers={"Retry-After": "1"}), times=1)
    throttle, times = langfuse.intercept, []

    def timing(request, serve):
        if request.path.endswith(route):
            times.append(time.monotonic())
        return throttle(request, serve)

    langfuse.intercept = timing
    push(write_run(tmp_path / "pr.json", {"plan": "P"}), langfuse)
    assert times[1] - times[0] >= 1
    assert (len(langfuse.scores), len(langfuse.links)) == (2, 1)


def test_a_wait_past_the_limit_is_not_begun(tmp_path, push, braintrust):
    braintrust.fail("/insert", Response(429, headers={"Retry-After": "3600"}))
    done = push(write_run(tmp_path / "pr.json", {"plan": "P"}), braintrust, expect=3)
    assert "would pass the limit of 90s" in done.stderr


@on_version_4
def test_one_limit_covers_services_that_hang(tmp_path, cli, langfuse, braintrust):
    langfuse.intercept = braintrust.intercept = lambda *_: langfuse.stopping.wait() and Response(503)
    path = write_run(tmp_path / "pr.json", {"plan": "P"})
    done = push_to_both(cli, path, langfuse, braintrust, env={"HANGO_EVAL_PUSH_TIMEOUT": "0.3s"})
    assert done.stderr.count("the limit of 0.3s passed") == 2
    assert "Not delivered: 2 of 2 scores, 1 of 1 run item." in done.stderr


@pytest.mark.parametrize(
    ("service", "env", "named"),
    [
        ("braintrust", {}, "set BRAINTRUST_API_KEY"),
        ("langfuse", {"LANGFUSE_PUBLIC_KEY": "pk-lf-0000"}, "set LANGFUSE_SECRET_KEY"),
        ("langsmith", {}, "'langsmith' is not one of"),
    ],
)
def test_push_names_what_is_missing(tmp_path, cli, braintrust, service, env, named):
    hosts = {"BRAINTRUST_API_URL": braintrust.url, "LANGFUSE_HOST": braintrust.url}
    done = cli("push", write_run(tmp_path / "pr.json", {"plan": "P"}), "--to", service, env=hosts | env)
    assert (done.returncode, braintrust.requests) == (2, [])
    assert named in done.stderr


def test_batches_keep_every_item_in_order_within_both_limits():
    rng = random.Random(6)
    for _ in range(20):
        items = [{"text": "é" * rng.choice([1, 1000, 60_000])} for _ in range(rng.randrange(30))]
        most = rng.randrange(1, 20)
        split = list(batches(items, most))
        assert [item for batch in split for item in batch] == items
        assert all(0 < len(batch) <= most and len(json.dumps(batch)) <= MAX_BATCH_BYTES for batch in split)
