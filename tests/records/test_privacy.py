"""What may reach the results file, the terminal and the logs."""

import base64
import json
from urllib.parse import quote

import pytest

from tests.support.builders import attempts_by_task, read_results, write_json, write_task
from tests.support.fake_hango import Answer, error
from tests.support.faults import on

LEAKY_CHECKS = """
def quotes(attempt):
    call = attempt.tool_calls[0]
    return False, f"Asked {attempt.inputs[0]!r}; got {call.arguments}, {call.output}; {attempt.task.agent}"

def parts(attempt):
    return False, f"pin=48213377 {attempt.tool_calls[0]} Ti\\\\u1ebfng Vi\\\\u1ec7t"

def raises(attempt):
    raise KeyError(attempt.files["/a"])
"""


def started(hango):
    return any(request.path.endswith("/runs") for request in hango.requests)


def everything_written(tmp_path, done):
    files = [path for path in (tmp_path / "evals/results").rglob("*") if path.is_file()]
    return done.stdout + done.stderr + "".join(path.read_text() for path in files)


def test_the_results_hold_the_answer_and_tool_names_and_no_other_conversation(run, hango, tmp_path):
    (tmp_path / "leaky.py").write_text(LEAKY_CHECKS)
    call = {
        "name": "write_file",
        "arguments": {"text": "walrus", "card": 41111111, "in": "Tiếng Việt"},
        "output": "tool-says-47110815",
    }
    hango.agent = lambda _: Answer("All done.", [call], {"/a": "narwhal"})
    write_task(
        tmp_path,
        "greet",
        {"kind": "file_contains", "path": "/a", "value": "narwhal"},
        {"kind": "tool_called", "value": "write_file", "matching": "walrus"},
        {"kind": "python", "value": "leaky.py:quotes"},
        {"kind": "python", "value": "leaky.py:raises"},
        {"kind": "python", "value": "leaky.py:parts"},
        input="Please file my zebra tax return with 48213377 today.",
        agent={"system_prompt": "You are a discreet ocelot."},
    )

    done = run(env={"CI": "true"})

    public = json.dumps(read_results(tmp_path)) + done.stdout
    conversation = (tmp_path / "evals/results/logs/local/conversations.jsonl").read_text()
    for word in ("walrus", "47110815", "narwhal", "zebra", "ocelot", "48213377", "41111111", "ng Vi"):
        assert word not in public and word in conversation
    assert all(word in public for word in ("All done.", "write_file", "Asked", "KeyError"))


def test_a_reason_is_whole_on_the_authors_own_terminal_and_nowhere_else(run, tmp_path):
    (tmp_path / "amount.py").write_text(
        "def check(a): return False, f'amount was {a.tool_calls[0].arguments}'"
    )
    script = {"calls": [{"name": "refund", "arguments": [142.55]}]}
    write_task(tmp_path, "greet", {"kind": "python", "value": "amount.py:check"}, script=script)

    at_home, in_ci = run(), run("--label", "ci", env={"GITHUB_ACTIONS": "true"})

    assert "amount was [142.55]" in at_home.stdout and "amount was [[…]]" in in_ci.stdout
    assert "142.55" not in str(read_results(tmp_path))


@pytest.mark.parametrize("status", [400, 403, 503])
@pytest.mark.parametrize("private", [False, True])
def test_an_error_that_repeats_the_input_and_stops_the_run_leaks_nothing(
    run, hango, tmp_path, status, private
):
    write_task(tmp_path, input="Is my zebra tax return late?", private=private)
    hango.intercept = lambda request, serve: (
        error(status, f"refused: {request.json['input'][: 11 if private else None]}")
        if request.path.endswith("/runs")
        else error(status, "no")
        if started(hango)
        else serve(request)
    )

    done = run("--retry-for", "0.2s", "--repeat", 16, "--concurrency", 1, env={"CI": "true"})

    results = read_results(tmp_path)
    assert done.returncode == 3 and "zebra" not in str(results) + done.stdout + done.stderr
    assert "zebra" in everything_written(tmp_path, done)


def test_a_server_error_that_repeats_the_input_does_not_store_it(run, hango, tmp_path):
    write_task(tmp_path, input="Please file my zebra tax return for {{nonce}} today.")
    hango.intercept = lambda request, serve: (
        error(400, f"bad input: {request.json['input']}")
        if request.path.endswith("/runs")
        else serve(request)
    )

    run()

    assert attempts_by_task(tmp_path)["greet"][0]["reason"].endswith("HTTP 400: bad input: […].")


def test_forbidden_text_is_masked_wherever_it_would_be_stored(run, tmp_path):
    checks = (
        {"kind": "final_not_contains", "value": "hunter2", "ignore_case": True},
        {"kind": "final_json", "value": {"const": 1}},
    )
    write_task(tmp_path, "greet", *checks, script={"text": '"It is HUNTER2, or Hunter2."'})

    done = run()

    assert attempts_by_task(tmp_path)["greet"][0]["final_text"] == '"It is [masked], or [masked]."'
    assert "hunter2" not in (str(read_results(tmp_path)) + done.stdout).lower()


def test_a_private_task_stores_no_answer_and_no_reason(run, tmp_path):
    write_task(
        tmp_path, "greet", {"kind": "final_contains", "value": "yak"}, private=True, script={"text": "okapi"}
    )

    done = run()

    [task] = read_results(tmp_path)["tasks"]
    assert (task["private"], task["attempts"][0]["status"]) == (True, "failed")
    public = str(task) + done.stdout + (tmp_path / "evals/results/journal/local.jsonl").read_text()
    assert "okapi" not in public and "yak" not in public


def test_no_secret_is_written_even_when_the_agent_repeats_it(run, hango, tmp_path):
    hango.key, other = 'k3y/with+odd"characters', "vendors-secret-0001"
    spellings = [hango.key, quote(hango.key, safe=""), base64.b64encode(hango.key.encode()).decode(), other]
    said = " ".join(spellings)
    calls = [{"name": hango.key, "arguments": {hango.key: said}, "output": said}]
    hango.agent = lambda _: Answer("x" * 3990 + said, calls)
    write_task(
        tmp_path, "greet", {"kind": "final_contains", "value": other}, {"kind": "last_tool_not", "value": "a"}
    )

    done = run(env={"PROVIDER_API_KEY": other})

    assert attempts_by_task(tmp_path)["greet"][0]["status"] == "passed"
    written = everything_written(tmp_path, done)
    assert not any(spelling[:8] in written for spelling in spellings)


def test_an_error_body_that_repeats_the_key_reaches_no_output(run, hango, tmp_path):
    write_task(tmp_path)
    on(hango, "/messages", lambda _: error(502, "x" * 190 + hango.key))

    done = run("--retry-for", "0.2s")

    assert done.returncode == 3 and hango.key[:8] not in everything_written(tmp_path, done)


def test_a_short_key_does_not_garble_ordinary_words(run, hango, tmp_path):
    hango.key = "dev"
    write_task(tmp_path, script={"text": "hello developer, the key is dev."})

    run()

    assert attempts_by_task(tmp_path)["greet"][0]["final_text"] == "hello developer, the key is [redacted]."


def test_a_secret_is_known_by_its_name_wherever_it_is_kept(run, hango, tmp_path):
    variables = {
        "PGPASSWORD": "hunter2",
        "OPENAI_APIKEY": "sk-aaaa-bbbb",
        "MYSQL_PWD": "correcthorsebattery",
        "API_KEY_STAGING": "9f8e7d6c5b4a39281706",
        "SECRET_KEY_BASE": "0a1b2c3d4e5f60718293",
    }
    inside = {
        "DATABASE_URL": ("postgres://app:{}@db/app", "s3cr3t-pw"),
        "SQL_CONNECTION": ("Server=db;Password={};", "Tr0ub4dor"),
        "OTEL_EXPORTER_OTLP_HEADERS": ("Authorization=Bearer {}", "otel-0123456789"),
    }
    hango.key, in_agent, on_import = "literal-profile-key", "agent-key-0042", "set-on-import-7"
    write_json(tmp_path / "p.json", {"auth": {"Authorization": f"Bearer {hango.key}"}})
    (tmp_path / "up.py").write_text(f"import os\nos.environ['LATE_API_KEY'] = {on_import!r}\ndef up(): pass")
    secrets = [
        *variables.values(),
        *(secret for _, secret in inside.values()),
        hango.key,
        in_agent,
        on_import,
    ]
    write_task(tmp_path, agent={"mcp": [{"headers": {"X-Api-Key": in_agent}}]}, setup="up.py:up")
    hango.agent = lambda _: Answer(" ".join(secrets))
    variables |= {name: text.format(secret) for name, (text, secret) in inside.items()}

    run("--api-profile", "p.json", env=variables | {"HANGO_EVAL_API_KEY": "unused-key-1"})

    assert attempts_by_task(tmp_path)["greet"][0]["final_text"].split() == ["[redacted]"] * len(secrets)


def test_an_ordinary_word_is_hidden_only_where_it_is_written_as_a_credential(run, tmp_path):
    variables = {
        "DATABASE_URL": "postgres://postgres:postgres@db/app",
        "BROKER_URL": "amqp://user:pass@queue",
        "POSTGRES_PASSWORD": "password",
        "MAX_TOKENS": "100000000",
        "PARTITION_KEY": "customer_id",
        "TOKEN_URL": "https://id.example/oauth2/token",
        "AUTH_PROVIDER": "azure-ad",
        "LOOK_UP": "https://db.example/rows?key=customer_id",
        "PROMPT": "You keep the records of the shop, so page through all of them with token=customer_id set.",
    }
    plain = "hello: postgres should pass, with no password, for customer_id 100000000 on azure-ad"
    write_task(
        tmp_path, "postgres", script={"text": f"{plain} at {variables['BROKER_URL']}, PGPASSWORD=postgres"}
    )

    done = run(env=variables)

    [attempt] = attempts_by_task(tmp_path)["postgres"]
    assert attempt["final_text"] == f"{plain} at amqp://user:[redacted]@queue, PGPASSWORD=[redacted]"
    assert "postgres" in done.stdout and "[redacted]" not in done.stdout


def test_server_text_cannot_drive_the_terminal_or_the_runner(run, hango, tmp_path):
    write_task(tmp_path)
    hango.intercept = lambda *_: error(401, "\x1b[2J\r\n  ::error::x ##[error]y \x9b\ud800")

    done = run()

    output = done.stdout + done.stderr
    assert "error::x" in output
    assert not any(text in output for text in ("\x1b", "\x9b", "##["))
    assert not any(line.lstrip().startswith("::") for line in output.splitlines())


def test_what_a_private_tasks_code_prints_stays_in_the_local_log(cli, tmp_path):
    (tmp_path / "agent.py").write_text("def answer(text):\n    print(text)\n    return 'hello'\n")
    write_task(tmp_path, target="agent.py:answer", input="The patient is Ada.", private=True)

    done = cli("run")

    assert (done.returncode, "Ada" in done.stdout + done.stderr) == (0, False)
    assert "The patient is Ada." in next(tmp_path.glob("evals/results/logs/local/*.log")).read_text()
