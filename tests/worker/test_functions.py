"""Python checks, setup and teardown, and Python targets."""

import re
import signal

import pytest

from tests.support.builders import attempts_by_task, write_task
from tests.support.docs import ROOT
from tests.support.fake_hango import Answer
from tests.support.process import wait_until

CODE = """
import asyncio, os, pathlib, sys, time
from concurrent.futures import ThreadPoolExecutor
from hango_eval import AttemptError

def yes(): return True
async def half(attempt):
    await asyncio.sleep(0)
    return 0.5, "halfway"
def skip(attempt): return None
def boom(attempt): raise ValueError("no good")
async def exits(attempt): sys.exit(0)
def too_much(attempt): return 1.5
def text(attempt): return "yes"
def mapping(attempt): return {"pass": True}
def seven(attempt): return 7
def nan(attempt): return float("nan")
def unsure(attempt): raise AttemptError("cannot tell")
def hangs(*_):
    pathlib.Path("hanging").touch()
    time.sleep(600)
def sees(attempt):
    print("from the check")
    [call] = attempt.tool_calls
    seen = call.name, call.outcome, dict(attempt.files), attempt.usage.tokens, attempt.task.id, attempt.seed
    return seen == ("write_file", "ok", {"/a": "A", "/b": "B"}, 120, "greet", {"word": "a.c", "n": 4})

def seed(case): return {"word": "a.c", "n": 4}
def no_seed(): raise OSError("the database is down")
def note(seed):
    with open("torn-down", "a") as file: file.write(f"{seed}\\n")

def agent(text, folder):
    found = os.listdir(folder)
    (folder / "out.txt").write_text(text)
    (folder / "link").symlink_to(pathlib.Path("code.py").resolve())
    return f"hello, I found {found}"
def crashes(text): raise RuntimeError("the agent broke")
def silent(text): return None
def textless(text): return {"text": None}
def big(text, folder):
    with open(folder / "big", "wb") as file: file.truncate(17 * 2**20)
    return "hello"
def numbered(): return {"orders": {17: "teal"}}
def numbered_call(text): return {"text": "hello", "tool_calls": [{"name": "f", "arguments": {17: "teal"}}]}
def wanders(text, folder):
    os.chdir(folder)
    time.sleep(0.1)
    return "hello"

async def blocks(text):
    pathlib.Path("hanging").touch()
    time.sleep(600)
async def blocks_soon(text):
    await asyncio.sleep(0.3)
    await asyncio.create_task(blocks(text))
async def innocent(text):
    await asyncio.sleep(0.8)
    return "hello"
async def swallows(text):
    try: await asyncio.sleep(600)
    except asyncio.CancelledError: return "hello"
async def delegates(text): await asyncio.to_thread(time.sleep, 600)
def pools(text): ThreadPoolExecutor().submit(time.sleep, 600).result()
async def tidies(text):
    try: await asyncio.sleep(600)
    finally:
        await asyncio.sleep(0.05)
        pathlib.Path("tidied").touch()
async def cancels(text): raise asyncio.CancelledError
LOOPS = set()
async def one_loop(text):
    LOOPS.add(asyncio.get_running_loop())
    return "hello" if len(LOOPS) == 1 else "another loop"
def counts(text): return {"text": "hello", "tool_calls": [], "cost_micro_cents": 3}
"""


def python(name, **fields):
    return {"kind": "python", "value": f"code.py:{name}", **fields}


@pytest.fixture(autouse=True)
def code(tmp_path):
    (tmp_path / "code.py").write_text(CODE)


def test_what_a_check_may_return(run, tmp_path):
    expected = {
        ("yes", "skip"): ("passed", 1, [1, None]),
        ("yes", "half"): ("failed", 0.75, [1, 0.5]),
        ("yes", "boom", "yes", "exits"): ("failed", 0.5, [1, 0, 1, 0]),
        ("skip",): ("failed", 0, [None]),
        ("too_much", "text", "mapping", "seven"): ("error", None, [None] * 4),
        ("nan",): ("error", None, [None]),
        ("yes", "unsure"): ("error", None, [1, None]),
        ("hangs",): ("error", None, [None]),
    }
    for names in expected:
        write_task(tmp_path, "-".join(names), *map(python, names))

    run("--timeout", "2s")

    graded = attempts_by_task(tmp_path)
    for names, outcome in expected.items():
        [attempt] = graded["-".join(names)]
        assert (
            attempt["status"],
            attempt["score"],
            [check["score"] for check in attempt["checks"]],
        ) == outcome
    assert graded["yes-half"][0]["checks"][1]["reason"] == "halfway"
    assert graded["yes-boom-yes-exits"][0]["checks"][1]["reason"] == "boom raised ValueError: no good"
    [broken] = graded["too_much-text-mapping-seven"]
    too_much, text, *_ = broken["checks"]
    assert broken["owner"] == "check"
    assert "returned 1.5" in too_much["reason"] and "returned a str" in text["reason"]


def test_a_check_sees_the_attempt_and_the_seed_fills_inputs_and_patterns(run, hango, tmp_path):
    script = {
        "calls": [{"name": "write_file", "arguments": {"file_path": "/a"}}],
        "files": {"/a": "A", "/b": "B"},
    }
    pattern = {"kind": "final_matches", "value": "^{{seed.word}} {{seed.n}}$"}
    fields = {"setup": "code.py:seed", "teardown": "code.py:note", "input": "{{seed.word}} {{ seed.n }}"}
    write_task(tmp_path, "greet", python("sees", files=["/b"]), pattern, script=script, **fields)
    write_task(tmp_path, "literal", pattern, script={"text": "abc 4"}, **fields)

    done = run()

    assert [attempts[0]["status"] for attempts in attempts_by_task(tmp_path).values()] == ["passed", "failed"]
    assert {served.turn.input for served in hango.runs.values()} == {"a.c 4"}
    assert (tmp_path / "torn-down").read_text() == "{'word': 'a.c', 'n': 4}\n" * 2
    assert "from the check" not in done.stdout


def test_a_setup_that_fails_is_an_error_costs_no_run_and_is_torn_down(run, hango, tmp_path):
    write_task(tmp_path, "raises", setup="code.py:no_seed", teardown="code.py:note")
    write_task(
        tmp_path, "lacks", {"kind": "final_not_contains", "value": "{{seed.other}}"}, setup="code.py:seed"
    )

    assert run().returncode == 3

    [lacks], [raises] = attempts_by_task(tmp_path).values()
    assert (raises["status"], raises["reason"]) == ("error", "setup raised OSError: the database is down")
    assert lacks["status"] == "error" and "no 'other'" in lacks["reason"]
    assert hango.runs == {} and (tmp_path / "torn-down").read_text() == "None\n"


@pytest.mark.parametrize("name", ["hangs", "blocks"])
def test_a_signal_tears_down_and_does_not_wait_for_a_function_that_hangs(cli, tmp_path, name):
    write_task(tmp_path, target=f"code.py:{name}", teardown="code.py:note")

    with cli.start("run") as process:
        wait_until((tmp_path / "hanging").exists)
        process.send_signal(signal.SIGTERM)
        process.communicate(timeout=5)

    assert process.returncode == 3 and (tmp_path / "torn-down").exists()


@pytest.mark.parametrize(
    ("source", "cause"), [("def other(): ...", "no attribute 'f'"), ("import gone", "gone")]
)
def test_code_that_cannot_be_loaded_is_refused_before_any_request(run, hango, tmp_path, source, cause):
    (tmp_path / "broken.py").write_text(source)
    write_task(tmp_path, "greet", {"kind": "python", "value": "broken.py:f"})

    done = run()

    assert (done.returncode, hango.requests) == (2, [])
    assert "greet.json: broken.py:f" in done.stderr and cause in done.stderr


def test_a_python_target_needs_no_server_and_gets_a_fresh_folder(cli, tmp_path):
    checks = (
        {"kind": "final_contains", "value": "[]"},
        {"kind": "file_contains", "path": "/out.txt", "value": "Say"},
    )
    write_task(tmp_path, "fresh", *checks, target="code.py:agent")
    write_task(tmp_path, "outside", {"kind": "file_exists", "path": "link"}, target="code.py:agent")
    write_task(tmp_path, "unseen", {"kind": "tool_not_called", "value": "rm"}, target="code.py:agent")
    write_task(tmp_path, "counts", target="code.py:counts", steps=[{"input": "a"}, {"input": "b"}])
    write_task(tmp_path, "crashes", target="code.py:crashes")
    write_task(tmp_path, "hangs", target="code.py:hangs")
    write_task(tmp_path, "served")

    assert cli("run").returncode == 2
    cli("run", "--only", "fresh,outside,unseen,counts,crashes,hangs", "--repeat", 2, "--timeout", "2s")

    graded = attempts_by_task(tmp_path)
    assert {name: {attempt["status"] for attempt in attempts} for name, attempts in graded.items()} == {
        **{name: {"passed"} for name in ("fresh", "counts")},
        **{name: {"failed"} for name in ("outside", "crashes", "hangs")},
        "unseen": {"error"},
    }
    assert [graded[name][0]["reason"] for name in ("crashes", "hangs")] == ["failed", "timeout"]
    assert [graded[name][0]["tools"] for name in ("counts", "fresh")] == [[], None]
    assert [graded[name][0]["cost_micro_cents"] for name in ("counts", "fresh")] == [6, None]


def outcomes(root):
    return {name: (first["status"], first["reason"]) for name, [first, *_] in attempts_by_task(root).items()}


def test_a_target_is_stopped_at_the_timeout_and_never_holds_the_process(cli, tmp_path):
    late = ("swallows", "delegates", "pools", "tidies")
    for name in (*late, "cancels", "one_loop"):
        write_task(tmp_path, name, target=f"code.py:{name}")
    write_task(tmp_path, "steps", target="code.py:one_loop", steps=[{"input": "a"}, {"input": "b"}])

    cli("run", "--timeout", "1s", timeout=60)

    assert outcomes(tmp_path) == {
        **dict.fromkeys(late, ("failed", "timeout")),
        **dict.fromkeys(("one_loop", "steps"), ("passed", None)),
        "cancels": ("failed", "failed"),
    }
    assert (tmp_path / "tidied").exists()


def test_an_async_target_that_blocks_times_out_and_its_neighbour_is_not_blamed(cli, tmp_path):
    for name in ("blocks_soon", "innocent"):
        write_task(tmp_path, name, target=f"code.py:{name}")

    cli("run", "--timeout", "2s", "--concurrency", 2, timeout=60)

    assert outcomes(tmp_path) == {
        "blocks_soon": ("failed", "timeout"),
        "innocent": ("passed", None),
    }


def test_odd_things_that_a_python_target_may_do(cli, tmp_path):
    for name in ("silent", "textless"):
        write_task(tmp_path, name, target=f"code.py:{name}")
    write_task(tmp_path, "numbered", target="code.py:numbered_call", setup="code.py:numbered")
    write_task(tmp_path, "exists", {"kind": "file_exists", "path": "big"}, target="code.py:big")
    write_task(
        tmp_path, "holds", {"kind": "file_contains", "path": "big", "value": "MB"}, target="code.py:big"
    )
    checks = {"kind": "run_state", "value": "failed"}, {"kind": "tool_not_called", "value": "rm"}
    write_task(tmp_path, "unseen", *checks, target="code.py:crashes")

    cli("run")

    assert {name: status for name, (status, _) in outcomes(tmp_path).items()} == {
        **dict.fromkeys(("silent", "textless"), "failed"),
        **dict.fromkeys(("numbered", "exists"), "passed"),
        **dict.fromkeys(("holds", "unseen"), "error"),
    }


def test_changing_the_working_directory_loses_nothing(cli, tmp_path):
    (tmp_path / "moves.py").write_text("import os\nos.chdir('evals')\ndef yes(): return True")
    checks = {"kind": "python", "value": "moves.py:yes"}, python("yes")
    write_task(tmp_path, "greet", *checks, target="code.py:wanders")

    assert cli("run", "--repeat", 6, "--concurrency", 3, "--fail-under", 1).returncode == 0
    assert [attempt["status"] for attempt in attempts_by_task(tmp_path)["greet"]] == ["passed"] * 6


@pytest.mark.parametrize(
    "source",
    [
        "import helper\ndef check(): return helper.OK",
        "def check():\n    from helper import OK\n    return OK",
    ],
)
def test_two_helpers_of_one_name_are_refused(cli, tmp_path, source):
    for name in "ab":
        check = {"kind": "python", "value": "own.py:check"}
        folder = write_task(tmp_path, name, check, folder=name, target="code.py:counts").parent
        (folder / "own.py").write_text(source)
        (folder / "helper.py").write_text(f"OK = {name == 'a'}")

    done = cli("run")

    assert done.returncode == 2 and "would both be the module 'helper'; rename one" in done.stderr
    assert cli("run", "--only", "b", "--fail-under", 1).returncode == 1
    (folder / "own.py").write_text("def check(): return True")
    assert cli("run", "--fail-under", 1).returncode == 0


LOUD = """
import os, sys
def shout(when):
    print("::error::" + when, os.environ["MY_TOKEN"], file=sys.stderr)
    for letter in f"{when} {os.environ['MY_TOKEN']}\\n": print(letter, end="", flush=True)
    os.system("echo child $MY_TOKEN")
shout("importing")
def check():
    shout("checking")
    os.environ["LATE_API_KEY"] = "plum-teal-77"
    sys.stdout.buffer.write(b"\x1b[2J plum-teal-77")
    return True
"""


def test_what_a_function_prints_is_redacted_inert_and_on_stderr(cli, tmp_path):
    (tmp_path / "loud.py").write_text(LOUD)
    write_task(tmp_path, "greet", {"kind": "python", "value": "loud.py:check"}, target="code.py:counts")

    for command in (["run"], ["rescore", "local", "--label", "again"]):
        done = cli(*command, env={"MY_TOKEN": "teal-plum-42"})

        for when in ("importing", "checking"):
            assert f": :error::{when} [redacted]\n{when} [redacted]\nchild [redacted]\n" in done.stderr
            assert when not in done.stdout
        assert "teal-plum" not in done.stderr and "\x1b" not in done.stderr
        assert "[2J [redacted]" in done.stderr


@pytest.mark.parametrize(("site", "exit_code"), [("Quarry", 0), ("Meadow", 1)])
def test_the_needle_example(run, hango, site, exit_code):
    hango.agent = lambda turn: Answer(re.search(rf"code of {site} is (\w+)", turn.input)[1])

    assert run("--tasks", ROOT / "examples/needle", "--repeat", 2, "--fail-under", 1).returncode == exit_code
    first, second = (served.turn.input.splitlines() for served in hango.runs.values())
    assert sum(a != b for a, b in zip(first, second, strict=True)) == 1


SERVICES = """
import socket, sqlite3
def answers(text): return "hello"
def lacks(attempt): import no_such_package
def no_database(attempt): sqlite3.connect("no/such/folder/db")
def no_table(attempt): sqlite3.connect(":memory:").execute("select * from orders")
"""


def test_a_check_whose_service_is_missing_is_an_error_and_its_own_fault_is_a_failure(cli, tmp_path):
    (tmp_path / "services.py").write_text(SERVICES)
    checks = {"lacks": ("error", "check"), "no_database": ("error", "check"), "no_table": ("failed", None)}
    for name in checks:
        check = {"kind": "python", "value": f"services.py:{name}"}
        write_task(tmp_path, name, check, target="services.py:answers")

    cli("run")

    first = {name: attempts[0] for name, attempts in attempts_by_task(tmp_path).items()}
    assert {name: (a["status"], a.get("owner")) for name, a in first.items()} == checks
    assert "no_such_package" in first["lacks"]["reason"]


PARAMETERS = """
import functools
from hango_eval import Case, CheckContext
def said(ok): return "hello" if ok else "wrong"
def default(text, model="m"): return said(model == "m")
def named(text, model="m", folder=None, *, case=None): return said(model == "m" and folder == case.folder)
def only_case(text, case): return said(isinstance(case, Case) and case.task.id == "only_case")
def in_order(a, b, c): return said(b.is_dir() and c.folder == b)
def starred(*given): return said(len(given) == 3)
@functools.wraps(default)
def decorated(*given, **more): return default(*given, **more)
partial = functools.partial(default, model="m")
class Bot:
    async def __call__(self, text): return "hello"
    def answer(self, text): yield from ("hel", "lo")
    async def stream(self, text):
        for piece in ("hel", "lo"): yield piece
bot = Bot()
def within(attempt: CheckContext, most, word="none"):
    return (most, word, attempt.metadata, attempt.task.metadata) == (3, attempt.nonce, *[{"tier": 2}] * 2)
"""


def test_a_function_gets_the_arguments_that_it_asks_for(cli, tmp_path):
    (tmp_path / "given.py").write_text(PARAMETERS)
    names = [
        "default",
        "named",
        "only_case",
        "in_order",
        "starred",
        "decorated",
        "partial",
        "bot",
        "bot.answer",
        "bot.stream",
    ]
    for name in names:
        write_task(tmp_path, name, target=f"given.py:{name}")
    check = {"kind": "python", "value": "given.py:within", "with": {"most": 3, "word": "{{nonce}}"}}
    write_task(tmp_path, "with", check, target="given:default", metadata={"tier": 2})

    cli("run")

    assert outcomes(tmp_path) == dict.fromkeys([*names, "with"], ("passed", None))


def test_what_a_target_reports_of_its_calls(cli, tmp_path):
    (tmp_path / "reports.py").write_text("""
CALLS = [{"name": "delete", "arguments": '{"force":true}', "output": {"rows": 3}}] * 5
def unseen(text): return {"text": "hello", "tool_calls": CALLS, "trace_id": "abc123"}
def counted(text): return unseen(text) | {"turns": 2}
""")
    never = {"kind": "tool_not_called", "value": "delete", "arguments": {"force": True}}
    write_task(tmp_path, "never", never, target="reports.py:unseen")
    for name in ("unseen", "counted"):
        write_task(tmp_path, name, {"kind": "max_turns", "value": 3}, target=f"reports.py:{name}")

    cli("run")

    first = {name: attempts[0] for name, attempts in attempts_by_task(tmp_path).items()}
    assert {name: (a["status"], a["turns"], a["trace_id"]) for name, a in first.items()} == {
        "never": ("failed", None, "abc123"),
        "unseen": ("error", None, "abc123"),
        "counted": ("passed", 2, "abc123"),
    }


SEEDS = """
import threading
class Order:
    def __init__(self): self.lock, self.asked = threading.Lock(), []
    @property
    def buyer(self): return {"name": "hello"}
def make(): return Order()
def answer(text, case):
    case.seed.asked.append(text)
    return text
def saw(attempt): return attempt.seed.asked == ["hello"]
def ledger(): return {"asked": []}
def note(text, case):
    case.seed["asked"].append(text)
    return text
def noted(attempt): return attempt.seed == {"asked": ["Say hello."]}
"""


def test_a_seed_is_the_same_object_throughout_and_its_attributes_fill_placeholders(cli, tmp_path):
    (tmp_path / "seeds.py").write_text(SEEDS)
    saw, noted = ({"kind": "python", "value": f"seeds.py:{name}"} for name in ("saw", "noted"))
    fields = {"target": "seeds.py:answer", "setup": "seeds.py:make", "input": "{{seed.buyer.name}}"}
    write_task(tmp_path, "object", saw, **fields)
    write_task(tmp_path, "json", noted, target="seeds.py:note", setup="seeds.py:ledger")

    assert cli("run", "--fail-under", 1).returncode == 0

    cli("rescore", "local", "--label", "again")
    assert {name: a[0]["status"] for name, a in attempts_by_task(tmp_path, "again").items()} == {
        "json": "passed",
        "object": "error",
    }


def test_a_seed_that_is_not_text_is_filled_in_with_its_accents(cli, tmp_path):
    (tmp_path / "echo.py").write_text(
        "def make(): return {'names': ['Jos\\xe9']}\ndef answer(text): return text"
    )
    write_task(tmp_path, target="echo.py:answer", setup="echo.py:make", input="hello {{seed.names}}")

    cli("run")

    assert attempts_by_task(tmp_path)["greet"][0]["final_text"] == 'hello ["José"]'
