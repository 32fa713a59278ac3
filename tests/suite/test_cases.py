"""Tasks from YAML, sheets and `file://` texts."""

import json
import logging
import random
from pathlib import Path

import jsonschema
import pytest
import yaml

import hango_eval
from tests.support.builders import attempts_by_task, read_results

REFUNDS = """
id: refunds
agent: {model: m, system_prompt: "file://prompts/system.md"}
tags: [billing]
cases: refunds.csv
input: "{{case.question}}"
checks:
  - {kind: final_contains, value: "{{case.expected}}"}
  - {kind: final_number, value: "{{case.amount}}"}
"""
SHEET = 'id,question,expected,amount,tags\na,Pay 42.5,Pay,42.5,"smoke, fast"\nb,Pay 7,,7,\nc,Hi,Hi,,\n'
PROJECT = {
    "evals/tasks/refunds.yaml": REFUNDS,
    "evals/tasks/refunds.csv": SHEET,
    "prompts/system.md": "Be brief.\n",
}
ONE = "id: a\ninput: hi\nchecks: [{kind: run_state}]\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, text in files.items():
            path = tmp_path / (name if "/" in name else f"evals/tasks/{name}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text if isinstance(text, bytes) else text.encode())

    return write


@pytest.fixture
def load(write):
    def load(files):
        write(files)
        return {task.id: task for task in hango_eval.load("evals/tasks")}

    return load


def prints(tasks):
    return {name: (task.fingerprint, task.agent_fingerprint) for name, task in tasks.items()}


def test_what_is_typed_is_what_is_meant(load):
    text = """
    id: 007
    description: 2026-01-02
    tags: [no, 1.10]
    isolate: yes
    input: 12:30
    agent: {model: 4.10, temperature: 0.70, stream: false, region: no, stop: null, build: 007}
    metadata: {limit: 5}
    checks:
      - {kind: final_equals, value: [no, 1.10, true]}
      - {kind: max_turns, value: 3}
      - {kind: final_json, value: {type: integer, minimum: 1}}
      - {kind: tool_called, value: f, arguments: {zip: 007, version: 1.10, n: 5, force: true}}
    """
    same = {
        "id": "007",
        "description": "2026-01-02",
        "tags": ["no", "1.10"],
        "isolate": True,
        "input": "12:30",
        "agent": {
            "model": "4.10",
            "temperature": 0.7,
            "stream": False,
            "region": "no",
            "stop": None,
            "build": "007",
        },
        "metadata": {"limit": 5},
        "checks": [
            {"kind": "final_equals", "value": ["no", "1.10", "true"]},
            {"kind": "max_turns", "value": 3},
            {"kind": "final_json", "value": {"type": "integer", "minimum": 1}},
            {
                "kind": "tool_called",
                "value": "f",
                "arguments": {"zip": "007", "version": "1.10", "n": 5, "force": True},
            },
        ],
    }

    [typed], [plain] = load({"a.yml": text}).values(), hango_eval.load([same])

    assert typed.model_dump_json() == plain.model_dump_json()
    assert (typed.fingerprint, typed.agent_fingerprint) == (plain.fingerprint, plain.agent_fingerprint)


def test_a_file_may_hold_many_tasks_and_defaults_may_be_yaml(load):
    tasks = load(
        {
            "_defaults.yaml": """
            agent: {system_prompt: "file://p.txt"}
            checks: [{kind: max_turns, value: 3}, {kind: max_cost, value: "{{case.budget}}"}]
            """,
            "p.txt": "Serve {{case.shop}}.",
            "many.json": json.dumps([{"id": name, "input": "hi"} for name in "ab"]),
            "more.yaml": "id: c\ninput: hi\n---\nid: d\ninput: hi\ncases: [{id: 1, shop: X, budget: 0.5}]\n",
        }
    )

    assert {name: [check.value for check in task.checks] for name, task in tasks.items()} == {
        **dict.fromkeys("abc", [3]),  # noqa: RUF024
        "d/1": [3, 0.5],
    }
    assert tasks["d/1"].agent == {"system_prompt": "Serve X."}


def test_each_row_is_a_task_without_the_checks_that_name_its_empty_cells(load):
    tasks = load(PROJECT)

    assert {
        name: (task.input, [c.value for c in task.checks], task.tags) for name, task in tasks.items()
    } == {
        "refunds/a": ("Pay 42.5", ["Pay", 42.5], ["billing", "smoke", "fast"]),
        "refunds/b": ("Pay 7", [7], ["billing"]),
        "refunds/c": ("Hi", ["Hi"], ["billing"]),
    }
    assert all(task.agent == {"model": "m", "system_prompt": "Be brief.\n"} for task in tasks.values())


def test_every_form_of_a_sheet_gives_the_same_tasks(load):
    clean = prints(load(PROJECT))
    rows = [
        {"id": "c", "question": "Hi", "expected": "Hi"},
        {"ID": "a", "question": "Pay 42.5", "expected": "Pay", "amount": 42.5, "tags": ["smoke"]},
        {"id": "b", "question": "Pay 7", "expected": None, "amount": 7.0},
    ]
    european = "Refunds;;\r\n\r\nID;Question ;Expected;Amount\r\n"
    european += "a;Pay 42.5;Pay;42,50\r\nb;Pay 7;;7\r\nc;Hi;Hi;\r\n;;;\r\n"

    for cases, files in [
        ("refunds.csv", {"refunds.csv": european.encode("utf-8-sig")}),
        ("a.tsv", {"a.tsv": european.replace(";", "\t").encode("utf-16")}),
        ("a.jsonl", {"a.jsonl": "\n".join(map(json.dumps, rows))}),
        (json.dumps(rows), {}),
        ("_a.jsonl", {"_a.jsonl": json.dumps(rows, indent=1)}),
        ("rows.json", {"rows.json": json.dumps(rows, indent=1)}),
        ("rows.json", {"rows.json": "\n".join(map(json.dumps, rows))}),
        ("rows.yaml", {"rows.yaml": yaml.safe_dump(rows).replace("Hi", "|\n    Hi")}),
    ]:
        assert prints(load(files | {"refunds.yaml": REFUNDS.replace("refunds.csv", cases)})) == clean, cases
        for name in files.keys() - {"refunds.csv"}:
            Path("evals/tasks", name).unlink()


def test_a_default_stub_may_name_a_cell_and_is_never_dropped(load):
    stubs = "stubs: [{tool: find, returns: '{{case.found}}'}, {tool: '*', error: No.}]"
    rows = ONE + "cases: [{id: r, found: shipped}]"

    task = load({"_defaults.yaml": stubs, "a.yaml": rows})["a/r"]

    assert [(stub.tool, stub.returns) for stub in task.stubs] == [("find", "shipped"), ("*", None)]
    with pytest.raises(hango_eval.EvalError, match="default stubs names a cell, but it has no 'cases'"):
        load({"a.yaml": ONE})


def test_rows_that_look_like_tasks_are_only_rows(load):
    tasks = load(
        {
            "_defaults.yaml": "checks: [{kind: run_state}]",
            "a.yaml": "- {id: z, input: One}\n- {id: y, input: Two}",
            "z.yaml": "- {id: rows, cases: a.yaml, input: '{{case.input}}'}\n- {id: z, input: Three}",
        }
    )

    assert {name: task.input for name, task in tasks.items()} == {
        "rows/y": "Two",
        "rows/z": "One",
        "z": "Three",
    }


def test_json_text_keeps_its_spaces_where_they_can_matter_and_its_row_keeps_its_id(load):
    task = "id: t\ncases: r.jsonl\ninput: '{{case.code}}'\ncritical: '{{case.critical}}'\nchecks:\n"
    task += "- {kind: final_contains, value: '{{case.code}}'}\n- {kind: tool_called, value: '{{case.tool}}'}"
    padded = {"code": "    return 1\n", "tool": " run ", "critical": "true "}

    trimmed = load({"t.yaml": task, "r.jsonl": json.dumps({k: v.strip() for k, v in padded.items()})})
    [(name, loaded)] = load({"r.jsonl": json.dumps(padded)}).items()

    assert [name] == list(trimmed)
    assert (loaded.input, loaded.critical) == (padded["code"], True)
    assert [check.value for check in loaded.checks] == [padded["code"], "run"]


def test_json_in_a_cell_is_a_list_or_an_object_where_only_that_will_do(load):
    task = """
    id: t
    cases: r.csv
    input: "{{case.order}}"
    checks:
      - {kind: tool_called, value: f, arguments: "{{case.arguments}}"}
      - {kind: tool_order, value: "{{case.order}}"}
      - {kind: final_json, value: "{{case.schema}}"}
      - {kind: final_equals, value: "{{case.order}}"}
    """
    sheet = 'id;arguments;order;schema;tags\na;{"n": 5, "v": 1.10};["f", "g"];{"maximum": 3};["smoke"]'

    loaded = load({"t.yaml": task, "r.csv": sheet})["t/a"]

    assert (loaded.input, loaded.tags) == ('["f", "g"]', ["smoke"])
    assert loaded.checks[0].arguments == {"n": 5, "v": "1.10"}
    assert [check.value for check in loaded.checks[1:]] == [["f", "g"], {"maximum": 3}, ['["f", "g"]']]
    with pytest.raises(hango_eval.EvalError, match=r"'order' is not valid JSON \(for line 2"):
        load({"r.csv": sheet.replace('"g"', "'g'")})


def test_a_cell_may_be_a_value_inside_a_column(load):
    task = """
    id: t
    cases: r.jsonl
    steps: [{input: "{{case.turns.0}}"}, {input: "{{case.turns[1].Text}}"}]
    checks: [{kind: run_state}, {kind: final_number, value: "{{case.gold.total}}"}]
    description: "{{case.turns.note}}"
    """
    rows = [
        {"id": "a", "turns": ["Hi", {"text": "Pay"}], "gold": {"total": 0}, "turns.note": "Dotted"},
        {"id": "b", "turns": '["Yo", {"text": "Bye"}]', "gold": {}},
    ]

    tasks = load({"t.yaml": task, "r.jsonl": "\n".join(map(json.dumps, rows))})

    assert [task.written_inputs for task in tasks.values()] == [["Hi", "Pay"], ["Yo", "Bye"]]
    assert [[c.value for c in task.checks[1:]] for task in tasks.values()] == [[0], []]
    assert tasks["t/a"].description == "Dotted"
    with pytest.raises(hango_eval.EvalError, match=r"no row has a value at 'gold\.totl'"):
        load({"t.yaml": task.replace("total", "totl")})


def test_a_row_without_an_id_keeps_its_id_when_sorted_reworded_or_expected_otherwise(load):
    before = load(PROJECT | {"refunds.csv": "question,expected,amount\nOne,1,\nTwo,2,\n"})
    after = load(
        {
            "refunds.csv": "expected,question,amount\nzwei,Two,\n1,One,\n",
            "refunds.yaml": REFUNDS.replace("{{case.question}}", "Q: {{case.question}}"),
        }
    )

    assert len(before) == 2
    assert {name: f"Q: {task.input}" for name, task in before.items()} == {
        n: t.input for n, t in after.items()
    }


def test_editing_a_named_file_edits_the_task_or_its_agent(load):
    text = "id: a\nagent: {system_prompt: 'file://s.md'}\ninput: file://i.md\n"
    text += "checks: [{kind: judge, value: 'file://r.md'}]"
    fingerprints = [prints(load({"a.yaml": text, "s.md": "S\n", "i.md": "I\n", "r.md": "R\n"}))["a"]]
    for files in ({"s.md": b"\xef\xbb\xbfS\r\n"}, {"s.md": "T"}, {"i.md": "J"}, {"r.md": "Q"}):
        fingerprints.append(prints(load(files))["a"])

    changed = [(a[0] != b[0], a[1] != b[1]) for a, b in zip(fingerprints, fingerprints[1:], strict=False)]  # noqa: RUF007
    assert changed == [(False, False), (False, True), (True, False), (True, False)]
    assert load({})["a"].written_inputs == ["file://i.md"]


def test_a_cell_may_choose_the_file(load):
    text = "id: a\ncases: [{id: x, n: 1}]\ninput: file://{{case.id}}.txt\nchecks: [{kind: run_state}]"

    task = load({"a.yaml": text, "x.txt": "Number {{case.n}}, {{nonce}}"})["a/x"]

    assert (task.input, task.written_inputs) == ("Number 1, {{nonce}}", ["file://x.txt"])


def test_no_file_is_read_outside_the_working_directory(load, tmp_path, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside") / "secret.csv"
    outside.write_text("question\nsecret")
    load({"a.yaml": ONE})
    (tmp_path / "evals/tasks/link.csv").symlink_to(outside)

    for name in (outside, f"../../../{outside.parent.name}/secret.csv", "link.csv"):
        for text in (
            ONE.replace("hi", f"file://{name}"),
            ONE.replace("hi", "'{{case.question}}'") + f"cases: {name}",
        ):
            with pytest.raises(
                hango_eval.EvalError, match=r"a\.yaml: line \d.*outside the working directory"
            ):
                load({"a.yaml": text})


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"refunds.yaml": REFUNDS.replace("final_number", "final_numbr")},
            r"refunds.yaml: line 9: checks\[1\]",
        ),
        ({"refunds.yaml": REFUNDS + "inptu: x"}, r"line 10: unknown key 'inptu'. Did you mean 'input'\?$"),
        ({"refunds.yaml": REFUNDS.replace("cases:", "case:")}, "Did you mean 'cases'"),
        (
            {"refunds.yaml": REFUNDS.replace("case.amount", "case.amont")},
            "csv: .*'amont'. Did you mean 'amount'",
        ),
        (
            {"refunds.yaml": REFUNDS.replace("system.md", "gone.md")},
            "line 3: agent.system_prompt: there is no file",
        ),
        (
            {"refunds.yaml": REFUNDS.replace(".csv", ".xlsx")},
            "line 5: cases: should be a list of rows, or name a .csv",
        ),
        (
            {"refunds.csv": SHEET + "d,Pay,,many,"},
            r"line 9: checks\[1\].*'many' is not a number \(for line 5 of .*csv",
        ),
        ({"refunds.csv": SHEET + "d,Pay,,,\ne,Pay,,,"}, r"no check is left.*\(for line 5 and 1 more row of"),
        ({"refunds.csv": SHEET + "d,,x,,"}, r"line 6: input: should not be blank \(for line 5"),
        ({"refunds.csv": SHEET + "a,Hi,x,,"}, "line 5: the id 'refunds/a' is also used by .*csv: line 2"),
        ({"refunds.csv": SHEET + ",Hi,x,,\n,Hi,y,,"}, r"asks the same as .*line 5.*\(for line 6"),
        ({"refunds.csv": "question;expected;amount\nPay;;1,250"}, "could be a whole number or a decimal"),
        ({"refunds.csv": SHEET.replace("Hi", "Hé").encode("cp1252")}, "refunds.csv: .*save it as UTF-8"),
        (
            {"b.yaml": "- id: b\n  input: x\n- 5\n"},
            "b.yaml: line 1: 'checks' is missing(.|\n)*line 3: a task should",
        ),
        (
            {"b.json": '{\n"id": "b",\n"input": 5,\n"checks": [{"kind": "run_state"}]}'},
            "b.json: line 3: input",
        ),
        (
            {"refunds.yaml": REFUNDS.replace("case.expected", "expected")},
            r"line 8.*Did you mean {{case.expected}}",
        ),
        (
            {
                "b.yaml": ONE
                + "target: {url: /a, body: ['{input}', '{{case.x}}']}\ncases: [{x: '{messages}'}]"
            },
            "the cell holds {messages}",
        ),
        ({"b.yaml": ONE + "cases: [{x: 1}]"}, "uses none of its cells"),
        ({"_defaults.json": "{}", "_defaults.yml": "tags: [a]"}, "Keep one of the two"),
    ],
)
def test_a_fault_names_its_file_and_line(load, files, message):
    with pytest.raises(hango_eval.EvalError, match=message):
        load(PROJECT | files)


def test_a_file_that_looks_like_a_task_and_is_not_read_gets_a_warning(write, cli):
    unread = {"b.json5": "{}", "c.yaml.txt": ONE, "d": ONE, "e.csv": "a", "f.xlsx": "", "_default.yml": ONE}
    unread |= {"compose.yaml": "services: {}"}
    quiet = {"_draft.yaml": ONE, "README.md": ONE, "notes.txt": "hi", "evals/tasks/_accepted/a.json": "{}"}
    write(PROJECT | unread | quiet | {"g.yaml": ONE.replace("hi", "file://body.json"), "body.json": "[1]"})

    done = cli("list")

    warned = {Path(line.split()[1]).name for line in done.stderr.splitlines() if line.startswith("warning")}
    assert (done.returncode, warned) == (0, set(unread))


def test_a_cell_without_cases_stays_literal_and_gets_a_warning(load, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("hango_eval"), "propagate", True)

    assert load({"a.yaml": ONE.replace("hi", "'{{case.q}}'")})["a"].input == "{{case.q}}"
    assert "the task has no 'cases'" in caplog.text


def test_a_cell_is_never_expanded_again(write, run, hango, tmp_path):
    cells = [
        "{{nonce}}",
        "{{seed.x}} {{nonse}}",
        "{{case.b}}",
        "file://prompts/system.md",
        "a+b (1)",
        "{",
        "\\1 $&",
    ]
    task = {
        "id": "t",
        "cases": [{"id": index, "a": cell, "b": "{nonce}}"} for index, cell in enumerate(cells)],
        "steps": [{"input": "{{case.a}}"}, {"input": "{{case.a}}{{case.b}} {{nonce}}"}],
        "checks": [
            {"kind": "final_contains", "value": "{{case.a}}{{case.b}} {{nonce}}"},
            {"kind": "final_matches", "value": "^{{case.a}}{{case.b}} [a-z]{10}$"},
        ],
    }
    write({"t.json": json.dumps(task), "prompts/system.md": "secret"})

    assert run("--fail-under", 1).returncode == 0

    sent = {run.turn.input for run in hango.runs.values()}
    assert sent >= set(cells) and {text[:-11] for text in sent - set(cells)} == {
        f"{c}{{nonce}}}}" for c in cells
    }
    assert attempts_by_task(tmp_path)["t/0"][0]["checks"][0]["reason"].endswith(
        '"{{nonce}}{nonce}} {{nonce}}"'
    )


def test_rows_that_share_an_agent_share_it_on_the_server(write, run, hango):
    other = "id: o\nagent: {model: '{{case.m}}'}\ninput: '{{case.q}}'\nchecks: [{kind: run_state}]\n"
    write(PROJECT | {"o.yaml": other + "cases: [{m: x, q: 1}, {m: x, q: 2}, {m: y, q: 3}]"})

    assert run("--fail-under", 1).returncode == 0

    assert len([request for request in hango.requests if request.path == "/v1/agents"]) == 3
    models = {run.turn.input: run.turn.agent["model"] for run in hango.runs.values()}
    assert [models[text] for text in ("1", "2", "3", "Hi")] == ["x", "x", "y", "m"]


def test_rows_are_selected_sharded_rescored_and_added_to(write, cli, run, hango, tmp_path):
    write(PROJECT)
    for arguments, count in ((["smoke"], 1), (["--only", "refunds"], 3), (["--only", "refunds/b"], 1)):
        assert len(cli("list", *arguments).stdout.splitlines()) == count

    for part in (1, 2):
        run("--shard", f"{part}/2", "--label", f"p{part}")
    assert sorted(t["id"] for p in ("p1", "p2") for t in read_results(tmp_path, p)["tasks"]) == [
        f"refunds/{name}" for name in "abc"
    ]

    run()
    write({"refunds.csv": SHEET.replace(",7,", ",8,")})
    cli("rescore", "local", "--label", "new")
    assert [a[0]["status"] for a in attempts_by_task(tmp_path, "new").values()] == [
        "passed",
        "failed",
        "passed",
    ]

    added = json.loads((tmp_path / cli("add", "Hello").stdout.strip()).read_text())
    assert added["agent"] == {"model": "m", "system_prompt": "file://prompts/system.md"}


def test_the_schema_takes_lists_cases_and_checks_on_steps(cli):
    validator = jsonschema.Draft202012Validator(json.loads(cli("schema").stdout))
    task = yaml.safe_load(REFUNDS) | {"isolate": "{{case.alone}}"}
    steps = {"id": "s", "steps": [{"input": "a", "checks": [{"kind": "final_equals", "value": "a"}]}]}

    validator.validate(task)
    validator.validate([task | {"cases": [{"question": "a"}]}, steps])
    assert not validator.is_valid([task | {"case": "a.csv"}]) and not validator.is_valid([{"id": "a"}])
    assert not validator.is_valid(task | {"isolate": "alone"})


def test_a_task_with_any_value_out_of_place_is_loaded_or_refused_and_never_crashes(load):
    rng = random.Random(5)
    odd = [
        None,
        "",
        5,
        True,
        [],
        {},
        [None],
        {"a": [1]},
        "{{case.q}}",
        "{{case.many}}",
        "{{case.none}}",
        "file://",
    ]
    odd += ["file://{{case.q}}", "file://" + "x" * 5000, "a\0.csv", "{{seed.x}}", [["{{case.q}}"]], -1, 1e308]
    checks = [
        {"kind": "tool_called", "value": "f", "arguments": {"a": "{{case.q}}"}, "max": 2, "matching": "a"},
        {"kind": "final_number", "value": "{{case.q}}", "tolerance": 1, "min_score": 1, "gate": True},
        {"kind": "final_json", "value": {"pattern": "a", "$ref": "#/$defs/a", "$defs": {"a": {}}}},
    ]
    sound = {
        "id": "a",
        "target": "hango",
        "agent": {"system_prompt": "x"},
        "tags": ["t"],
        "cases": [{"id": "r", "q": "1", "many": [1, {"b": 2}], "none": "", "tags": "u"}],
        "steps": [{"input": "{{case.q}}", "checks": [{"kind": "judge", "value": "x"}]}],
        "user": {"goal": "g"},
        "checks": checks,
    }
    outcomes = set()
    for _ in range(600):
        parent = task = json.loads(json.dumps(sound))
        while True:
            key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
            if not (isinstance(parent[key], dict | list) and parent[key]) or rng.random() < 0.2:
                break
            parent = parent[key]
        parent[key] = rng.choice(odd)
        try:
            for loaded in load({"a.yaml": yaml.safe_dump(task)}).values():
                assert loaded.fingerprint and loaded.agent_fingerprint and loaded.written_inputs
            outcomes.add("loaded")
        except hango_eval.EvalError as error:
            assert str(error).startswith("evals/tasks/a.yaml: line ")
            outcomes.add("refused")
    assert outcomes == {"loaded", "refused"}
