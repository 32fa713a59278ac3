"""`add --from`: the same task from every format, whatever way the file was saved."""

import json
import random
import shutil
from pathlib import Path

import pytest
import yaml

from hango_eval.checks import placeholders
from hango_eval.importing.files import import_conversations
from hango_eval.importing.records import records_in
from hango_eval.suite.loading import load_tasks
from tests.gateway.shop import Shop
from tests.llm.test_fuzz import reshaped
from tests.support import docs
from tests.support.builders import write_json, write_task
from tests.support.scripted_model import Say

SYSTEM = "A confidential prompt."
ASKED = "Where is order A17?"
ARGUMENTS = {"order": "A17"}
ANSWER = "It has shipped."
REFUSE_THE_REST = {"tool": "*", "error": "This tool is not available in this task."}
EXPECTED = {
    "input": ASKED,
    "stubs": [{"tool": "lookup_order", "arguments": ARGUMENTS, "returns": "shipped"}, REFUSE_THE_REST],
    "checks": [{"kind": "tool_called", "value": "lookup_order", "arguments": ARGUMENTS}],
}


def chat(*calls, asked=ASKED):
    """Each call is a tool, its arguments and its result."""
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": asked}]
    for number, (tool, arguments, result) in enumerate(calls):
        call = {"id": f"c{number}", "function": {"name": tool, "arguments": json.dumps(arguments)}}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return [*messages, {"role": "assistant", "content": ANSWER}]


CHAT = chat(("lookup_order", ARGUMENTS, "shipped"))
RESPONSES = [
    {"role": "user", "content": [{"type": "input_text", "text": ASKED}]},
    {"type": "reasoning", "summary": []},
    {"type": "function_call", "call_id": "c", "name": "lookup_order", "arguments": json.dumps(ARGUMENTS)},
    {"type": "function_call_output", "call_id": "c", "output": "shipped"},
]
ANTHROPIC = [
    {
        "role": "user",
        "content": [{"type": "text", "text": f"<system-reminder>{SYSTEM}</system-reminder>{ASKED}"}],
    },
    {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": "c", "name": "lookup_order", "input": ARGUMENTS}],
    },
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "shipped"}]},
]
GEMINI = [
    {"role": "user", "parts": [{"text": ASKED}]},
    {
        "role": "model",
        "parts": [{"text": None, "function_call": {"name": "lookup_order", "args": ARGUMENTS}}],
    },
    {"parts": [{"functionResponse": {"name": "lookup_order", "response": {"result": "shipped"}}}]},
]
CONVERSE = [
    {"role": "user", "content": [{"text": ASKED}]},
    {
        "role": "assistant",
        "content": [{"toolUse": {"toolUseId": "c", "name": "lookup_order", "input": ARGUMENTS}}],
    },
    {"role": "user", "content": [{"toolResult": {"toolUseId": "c", "content": [{"text": "shipped"}]}}]},
]
TELEMETRY = [
    {"role": "system", "parts": [{"type": "text", "content": SYSTEM}]},
    {"role": "user", "parts": [{"type": "text", "content": ASKED}]},
    {
        "role": "assistant",
        "parts": [{"type": "tool_call", "id": "c", "name": "lookup_order", "arguments": ARGUMENTS}],
    },
    {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": "shipped"}]},
]
SPAN = {"attributes": [{"key": "gen_ai.input.messages", "value": {"stringValue": json.dumps(TELEMETRY)}}]}
RECORDS = {
    "list": CHAT,
    "request": {"model": "m", "messages": CHAT},
    "exchange": {"request": {"messages": CHAT[:-1]}, "response": {"choices": [{"message": CHAT[-1]}]}},
    "langfuse": {"data": [{"input": json.dumps({"messages": CHAT[:-1]}), "output": json.dumps(CHAT[-1])}]},
    "responses": {"instructions": SYSTEM, "input": RESPONSES},
    "responses-output": {"input": ASKED, "output": RESPONSES[1:]},
    "anthropic": {"system": SYSTEM, "messages": ANTHROPIC},
    "gemini": {"contents": GEMINI},
    "converse": {"messages": CONVERSE},
    "span": {"attributes": {"gen_ai.input.messages": TELEMETRY[:2], "gen_ai.output.messages": TELEMETRY[2:]}},
    "pydantic-ai": {"gen_ai.input.messages": json.dumps(TELEMETRY).replace('"response"', '"result"')},
    "otlp": {"resourceSpans": [{"scopeSpans": [{"spans": [{"name": "GET /"}, SPAN]}]}]},
}


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Imports records, or a file's bytes, into an empty folder, and returns the tasks as written."""
    monkeypatch.chdir(tmp_path)

    def run(*records, data=None, messages=None, rubrics=()):
        shutil.rmtree("tasks", ignore_errors=True)
        Path("log.jsonl").write_bytes(data or "\n".join(map(json.dumps, records)).encode())
        outcome = import_conversations(
            Path("log.jsonl"), Path("tasks"), messages=messages, target="hango", rubrics=rubrics
        )
        tasks = [yaml.safe_load(path.read_bytes()) for path in outcome.written]
        return [{key: value for key, value in task.items() if key not in ("id", "target")} for task in tasks]

    return run


@pytest.mark.parametrize("name", RECORDS)
def test_every_format_gives_the_same_task(imported, name):
    assert imported(RECORDS[name]) == [EXPECTED]


def test_the_file_is_read_alike_however_it_was_saved(imported):
    records = [
        {"messages": chat(asked=f"Où est\u2028{number} ?"), "latency": float("nan")} for number in range(3)
    ]
    lines = [json.dumps(record, ensure_ascii=False) for record in records]
    texts = [
        "\n".join(lines),
        "\r\n\r\n".join(lines) + "\r\n",
        "\r".join(lines),
        "\n\ufeff".join(lines),
        "[\n" + ",\n".join(lines) + "\n]",
        "[" + ",\n".join(lines) + "]",
        json.dumps(records),
        json.dumps(records, indent=2),
        json.dumps({"conversations": records}, indent=0),
        json.dumps([record["messages"] for record in records], indent=1),
        "\n".join(json.dumps(record["messages"]) for record in records),
        "\n".join(json.dumps(record, indent=2) for record in records),
    ]
    expected = imported(*records)
    assert len(expected) == 3
    for text in texts:
        for encoding in ("utf-8", "utf-8-sig", "utf-16"):
            assert imported(data=text.encode(encoding)) == expected, (encoding, text[:80])


def test_stubs_follow_the_order_and_the_arguments_of_the_calls(imported):
    prose = "Please let the customer know about it."
    [task] = imported(
        chat(
            ("status", {}, "any"),
            ("status", {"id": 1}, "open"),
            ("status", {"id": 1}, "open"),
            ("close", {"id": 1, "note": prose}, "Error: busy"),
            ("status", {"id": 1}, "closed"),
        )
    )
    assert task["stubs"] == [
        {"tool": "status", "arguments": {"id": 1}, "times": 2, "returns": "open"},
        {"tool": "status", "arguments": {"id": 1}, "returns": "closed"},
        {"tool": "status", "returns": "any"},
        {"tool": "close", "arguments": {"id": 1}, "returns": "Error: busy"},
        REFUSE_THE_REST,
    ]
    assert [check["value"] for check in task["checks"]] == ["status", "status"]


def test_hand_offs_and_output_tools_stay_real_and_their_namesakes_do_not(imported):
    real = [
        ("transfer_to_billing", {}, "ok"),
        ("escalate", {}, '{"assistant": "Billing"}'),
        ("transfer_to_agent", {"agent_name": "billing"}, ""),
        ("final_result", {"total": 1}, "Final result processed."),
        ("Weather", {"degrees": 1}, "Returning structured response: 1"),
    ]
    acting = [
        ("transfer_to_human_agents", {"summary": "Upset"}, "Transfer successful"),
        ("transfer_to_savings", {"amount": 5}, "Successfully transferred to savings"),
    ]
    tools = [{"function": {"name": name}} for name in ("transfer_to_sales", "delete_account")]
    [task] = imported({"messages": chat(*real, *acting), "tools": tools})
    assert [stub["tool"] for stub in task["stubs"] if stub.get("real")] == [
        *(tool for tool, *_ in real),
        "transfer_to_sales",
    ]


def test_no_secret_is_written(imported):
    secrets = [
        "sk-proj-" + "a1" * 12,
        "ghp_" + "b" * 36,
        "AKIA" + "C" * 16,
        "hunter2!",
        "opensesame",
        "pg-pass",
    ]
    asked = f"My key is {secrets[0]} and my password is {secrets[3]}. My token is wrong."
    result = json.dumps(
        {"access_token": secrets[4], "db": f"postgres://me:{secrets[5]}@db", "note": secrets[2]}
    )
    [task] = imported(
        chat(("log_in", {"user": "ann", "password": secrets[4], "with": secrets[1]}, result), asked=asked)
    )
    [path] = Path("tasks").iterdir()
    assert not [secret for secret in secrets if secret.lower() in (path.read_text() + path.name).lower()]
    assert task["input"] == "My key is [redacted] and my password is [redacted]. My token is wrong."
    assert task["stubs"][0]["arguments"] == {"user": "ann"}
    assert json.loads(task["stubs"][0]["returns"])["db"] == "postgres://me:[redacted]@db"


def test_any_text_loads_as_it_was_said(imported):
    pieces = [
        "no",
        "1.10",
        "007",
        "1e5",
        " #1",
        ": ",
        "- ",
        "\n",
        "\r\n",
        "\t",
        "'",
        '"',
        "\\",
        "{{nonce}}",
        "{{sed}}",
    ]
    pieces += ["<<", "~", "null", "*a", "!x", "é", "😀", "\u2028", "\x85", "\x1b", " ", "%", "---", "x" * 120]
    rng = random.Random(29)
    texts = {"".join(rng.choices(pieces, k=rng.randint(1, 4))) for _ in range(300)}
    texts = [text for text in sorted(texts) if text.strip()]
    imported(*(chat(("echo", {"text": text, "n": n}, text), asked=text) for n, text in enumerate(texts)))

    tasks = load_tasks(Path("tasks"))

    def fill(text):
        return placeholders.fill(text, "a-nonce", None)

    assert len(tasks) == len(texts)
    for task in tasks:
        number = task.stubs[0].arguments["n"]
        assert (fill(task.input), task.stubs[0].output(fill)) == (texts[number], texts[number])
        assert task.stubs[0].takes({"text": texts[number], "n": number}, fill)


def test_a_log_of_requests_gives_each_conversation_once(imported):
    longer = [*CHAT, {"role": "user", "content": "Thanks."}, {"role": "assistant", "content": "Welcome."}]
    assert imported(CHAT[:2], CHAT[:3], CHAT[:4], CHAT, CHAT) == [EXPECTED]
    [task] = imported(*({"messages": messages, "traceId": "t"} for messages in (CHAT, longer)))
    assert task["steps"] == [{"input": ASKED}, {"input": "Thanks."}]
    assert len(imported(CHAT, longer)) == 2


def test_a_rubric_replaces_the_checks_and_a_path_finds_the_messages(imported):
    [task] = imported({"log": {"chat": CHAT}}, messages="log.chat", rubrics=["Apologises."])
    assert task == EXPECTED | {"checks": [{"kind": "judge", "value": "Apologises."}]}


def test_no_mangled_file_raises_or_loses_the_records_around_it(imported):
    rng = random.Random(29)
    mangled = [reshaped(rng.choice(list(RECORDS.values())), rng) for _ in range(1500)]
    assert EXPECTED in imported(*mangled, CHAT)
    assert load_tasks(Path("tasks"))
    text = json.dumps(list(RECORDS.values()), indent=1)
    for end in range(0, len(text), 97):
        assert all(record.fault or record.value for record in records_in(text[:end]))


def test_the_manuals_import_runs_and_a_second_one_adds_nothing(cli, model):
    shop = Shop(cli, model)
    log = shop.root / "conversations.jsonl"
    log.write_text(
        docs.files_in("docs/stubs.md")[log.name] + '{"messages": [\n{"other": 1}\n[{"role": "robot"}]\n'
    )
    shop.knobs({"*": {"result": "real"}})
    model.script = lambda asked: (
        asked.results[-1] if asked.results else Say(calls=[("lookup_order", ARGUMENTS)])
    )

    assert "--target" in cli("add", "--from", log).stderr
    done = cli("add", "--from", log.name, "--target", "agent.py:answer")

    path = shop.root / done.stdout.strip()
    assert path.read_text() in [text for _, _, text in docs.blocks_in("docs/stubs.md")]
    said = " ".join(done.stderr.split())
    for cause in (
        "line 2: column 15: not valid JSON",
        "line 3: it has no messages",
        "line 4: 'robot' is not a role",
    ):
        assert f"conversations.jsonl: {cause}" in said
    assert said.count("users' words") == 1
    shop.run("--max-attempts", 1)
    assert shop.attempt(path.stem)["final_text"] == "shipped"

    moved = shop.root / "evals/tasks/orders/late.yaml"
    moved.parent.mkdir()
    path.rename(moved)
    again = cli("add", "--from", log)
    assert (again.returncode, again.stdout) == (0, "")


def test_the_target_is_the_neighbours_and_a_file_with_nothing_usable_is_an_error(tmp_path, cli):
    write_task(tmp_path, target={"command": ["node", "agent.js"]})
    write_json(tmp_path / "good.json", [CHAT])
    write_json(tmp_path / "bad.json", {"rows": 1})

    written = cli("add", "--from", "good.json").stdout.strip()

    assert yaml.safe_load((tmp_path / written).read_text())["target"] == {"command": ["node", "agent.js"]}
    for arguments in (["bad.json"], ["missing.json"], ["good.json", "--messages", "a b["]):
        assert cli("add", "--from", *arguments).returncode == 2
