"""Code that works in a plain script works in a worker, and one attempt's leftovers decide no other."""

import pytest

from tests.support.builders import attempts_by_task, write_task

MAIN_THREAD = """
import asyncio, signal, sqlite3, time
ORDERS = sqlite3.connect(":memory:")
CURSOR = ORDERS.cursor()
LOOP = asyncio.get_event_loop()
LATE = []

def own_loop(text): return asyncio.get_event_loop().run_until_complete(asyncio.sleep(0, "hello"))
def module_loop(text): return LOOP.run_until_complete(asyncio.sleep(0, "hello"))
def alarm(text):
    def ring(*_): raise TimeoutError
    signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, 0.01)
    try: time.sleep(60)
    except TimeoutError: return "hello"
def query(text): return ORDERS.execute("select 'hello'").fetchone()[0]
def swallows(text):
    try: return CURSOR.execute("select 'hello'").fetchone()[0]
    except Exception: return "Sorry, the orders are not available."
def connects(case): return sqlite3.connect(":memory:")
async def uses_seed(text, case): return case.seed.execute("select 'hello'").fetchone()[0]
def echo(text): return "hello"
def has_row(attempt): return ORDERS.execute("select 1").fetchone() == (1,)
"""


def statuses(root):
    return {name: [a["status"] for a in attempts] for name, attempts in attempts_by_task(root).items()}


def test_sync_code_that_needs_the_main_thread_gets_it(cli, tmp_path):
    (tmp_path / "app.py").write_text(MAIN_THREAD)
    names = ["own_loop", "module_loop", "alarm", "query", "swallows"]
    for name in names:
        write_task(tmp_path, name, target=f"app.py:{name}")
    write_task(tmp_path, "seed", target="app.py:uses_seed", setup="app.py:connects")
    write_task(tmp_path, "check", {"kind": "python", "value": "app.py:has_row"}, target="app.py:echo")

    done = cli("run", "--repeat", 3)

    assert statuses(tmp_path) == {name: ["passed"] * 3 for name in [*names, "seed", "check"]}, done.stdout
    assert "warning" not in done.stderr


def test_code_that_makes_its_own_loop_stays_in_its_thread(cli, tmp_path):
    (tmp_path / "app.py").write_text("""
import asyncio, threading
def answer(text):
    try: asyncio.get_event_loop()
    except RuntimeError: asyncio.set_event_loop(asyncio.new_event_loop())
    return "main" if threading.current_thread() is threading.main_thread() else "hello"
""")
    write_task(tmp_path, target="app.py:answer")

    assert cli("run", "--fail-under", 1).returncode == 0


def test_isolate_gives_each_attempt_a_process_of_its_own(cli, tmp_path):
    (tmp_path / "app.py").write_text("import os\ndef answer(text): return f'hello {os.getpid()}'")
    write_task(tmp_path, "isolated", target="app.py:answer", isolate=True)
    write_task(tmp_path, "shared", target="app.py:answer")

    cli("run", "--repeat", 3)

    said = {name: {a["final_text"] for a in each} for name, each in attempts_by_task(tmp_path).items()}
    assert (len(said["isolated"]), len(said["shared"])) == (3, 1)
    assert said["isolated"].isdisjoint(said["shared"])


def test_an_exit_handler_that_sets_a_variable_finishes(cli, tmp_path):
    (tmp_path / "app.py").write_text("""
import atexit, os, pathlib
@atexit.register
def leave():
    os.environ["STATE"] = "done"
    pathlib.Path("left").write_text(os.environ["STATE"])
def answer(text): return "hello"
""")
    write_task(tmp_path, target="app.py:answer")

    cli("run")

    assert (tmp_path / "left").read_text() == "done"


CACHING = """
import functools, json, os, pathlib, urllib.request
def ask(text):
    body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": text}]}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    headers = {"Content-Type": "application/json", "Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    with urllib.request.urlopen(urllib.request.Request(url, body, headers)) as reply:
        return json.load(reply)["choices"][0]["message"]["content"]

in_memory = functools.cache(ask)
def on_disk(text):
    if not (file := pathlib.Path("answer")).exists():
        file.write_text(ask(text))
    return file.read_text()
"""


@pytest.mark.parametrize(("cache", "later"), [("in_memory", "passed"), ("on_disk", "error")])
def test_one_bad_reply_is_not_counted_again_from_the_agents_cache(cli, model, tmp_path, cache, later):
    replies = iter(["No."])
    model.script = lambda asked: next(replies, "hello")
    (tmp_path / "app.py").write_text(CACHING)
    write_task(tmp_path, target=f"app.py:{cache}")

    cli("run", "--repeat", 4, "--concurrency", 1, env=model.env)

    assert statuses(tmp_path)["greet"][:4] == ["failed", later, later, later]


def test_a_function_that_hangs_on_the_main_thread_times_out_and_is_torn_down(cli, tmp_path):
    hangs = "def hangs(text): query(text); time.sleep(600)\ndef tidy(seed): open('tidied', 'w').close()\n"
    (tmp_path / "app.py").write_text(MAIN_THREAD + hangs)
    write_task(tmp_path, target="app.py:hangs", teardown="app.py:tidy")

    cli("run", "--timeout", "1s")

    assert [each["reason"] for each in attempts_by_task(tmp_path)["greet"]] == ["timeout"]
    assert (tmp_path / "tidied").exists()
