"""`--replay`: what is cleared, what goes live, and what the report says of it."""

import gzip
import hashlib
import itertools
import json
import random
import re
import subprocess
import sys
import time
import uuid
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from tests.gateway.shop import COMMAND, SHIPPED, script
from tests.support.builders import attempts_by_task
from tests.support.model_replies import Say, render
from tests.support.process import clean_environment
from tests.support.scripted_model import KEY, OVERLOADED, in_turn

TWO = ("--max-attempts", 2)
JUDGED = {"kind": "judge", "value": "It says where the order is."}
NO_KEYS = dict.fromkeys(("OPENAI_API_KEY", "HANGO_EVAL_JUDGE_API_KEY", "HANGO_EVAL_CHAT_API_KEY"), "")


def lines(shop, label):
    return gzip.decompress((shop.results / f"{label}.replay").read_bytes()).splitlines(keepends=True)


def recorded(shop, label):
    return {task["task"]: task for task in map(json.loads, lines(shop, label)[1:])}


def rewrite(shop, label, change, *, vouch):
    """Edit each task's line of a recording, and with `vouch` its digest in the results too."""
    header, *tasks = lines(shop, label)
    changed = [json.dumps(change(json.loads(line))).encode() + b"\n" for line in tasks]
    (shop.results / f"{label}.replay").write_bytes(gzip.compress(b"".join([header, *changed])))
    text = (path := shop.results / f"{label}.json").read_text()
    for pair in zip(tasks, changed, strict=True) if vouch else ():
        text = text.replace(*(hashlib.sha256(line).hexdigest()[:32] for line in pair))
    path.write_text(text)


def every_kind(shop):
    shop.task("python", SHIPPED, JUDGED, input="With {{nonce}}, find python")
    shop.task("command", target=COMMAND)
    shop.task("chat", {"kind": "final_contains", "value": "cannot"}, target="chat", agent={"model": "gpt-4o"})
    shop.task("failing", {"kind": "final_contains", "value": "lost"})
    shop.task("nested", verb="Delegate")
    shop.knobs({"*": {"system": "Work in {folder}."}})


def test_a_change_that_the_model_never_sees_costs_nothing_and_needs_no_key(shop):
    every_kind(shop)
    shop.record("--max-attempts", 6)
    paid_cost = shop.attempt("python")["cost_micro_cents"]
    with (shop.root / "agent.py").open("a") as source:
        source.write("# A refactor.\n")
    shop.gate("--budget", 0, "--report", "comment.md", env=NO_KEYS)
    assert not shop.model.asked
    assert all(len(task["attempts"]) == 6 for task in shop.tasks.values())
    assert all(a["replayed"] and a["duration_ms"] is None for t in shop.tasks.values() for a in t["attempts"])
    assert shop.attempt("python")["cost_micro_cents"] == paid_cost
    assert shop.attempt("failing")["status"] == "failed"
    assert "attempt 6, replayed: passed" in shop.cli("show", "local", "nested").stdout
    for report in (shop.said, (shop.root / "comment.md").read_text()):
        assert "no change reaches the model" in report.lower()
        assert "Replayed 30 attempts and paid for none." in report

    shop.knobs({"*": {"system": "Work in {folder}."}, "command": {"system": "Be brief."}})
    shop.gate("--repeat", 8, env=NO_KEYS, exits=3)
    assert not shop.model.asked and "OPENAI_API_KEY" in shop.said
    assert "The model's input first differs in the system prompt (command)" in shop.said


def _changes(rng):
    word = "".join(rng.choices("abcdefghij", k=rng.randint(1, 6)))
    return {
        "prompt": ({"system": f"You help shoppers.{rng.choice([' ', word, chr(10)])}"}, ("system", "system")),
        "tool": ({"tools": {"issue_refund": word}}, ("tool", "issue_refund")),
        "removed": ({"tools": {"delegate": None}}, ("tool", "delegate")),
        "added": ({"tools": {word: "New."}}, ("tool", word)),
        "parameter": ({"body": {"temperature": rng.random()}}, ("parameter", "temperature")),
        "model": ({"body": {"model": word}}, ("model", f"gpt-4o → {word}")),
        "header": ({"headers": {"anthropic-beta": word}}, ("header", "anthropic-beta")),
        "result": ({"result": f"shipped {word}"}, ("tool_result", "lookup_order")),
        "more": ({"again": rng.randint(1, 2)}, ("more_calls", None)),
        "fewer": ({"hasty": True}, ("fewer_calls", None)),
        "none": ({"silent": True}, ("fewer_calls", None)),
        "after": ({"suffix": rng.choice([" ", word, "."])}, ("answer", None)),
        "crash": ({"crash": True}, ("ending", None)),
        "route": ({"also": "/files"}, ("other_route", None)),
    }


def test_no_single_change_is_ever_cleared(shop):
    rng = random.Random(16)
    changes = {f"{kind}{n}": change for n in range(3) for kind, change in _changes(rng).items()}
    changes["address"] = {"url": shop.model.url + "/other/v1"}, ("address", None)
    controls = {"same": {}, "cache-hint": {"body": {"prompt_cache_key": "new"}}}
    (shop.root / "rule.py").write_text("import limit\ndef check(context):\n    return limit.SCORE\n")
    (shop.root / "limit.py").write_text("SCORE = 1.0\n")
    for name in (*changes, *controls, "check", "input"):
        shop.task(name)
    shop.task("helper", {"kind": "python", "value": "rule.py:check"})
    shop.record(*TWO)

    shop.knobs({name: knobs for name, (knobs, _) in changes.items()} | controls)
    shop.task("check", SHIPPED, {"kind": "max_turns", "value": 9})
    shop.task("input", verb="Please find")
    shop.task("new")
    (shop.root / "limit.py").write_text("SCORE = 0.25\n")
    shop.gate("--confidence", "off", exits=1)
    assert shop.cleared == {*controls, "check"}
    assert {name: shop.differences(name) for name in changes} == {n: [d] for n, (_, d) in changes.items()}
    assert shop.differences("helper") == [("checks", None)]
    assert [shop.reasons[name] for name in ("input", "new")] == ["edited", "new"]
    # One live attempt each, from its start: no stray call of a replay reached the provider.
    assert sum(asked.input == "Find prompt0" for asked in shop.model.asked) == 2
    assert sum(asked.input == "Find result0" for asked in shop.model.asked) == 2

    shown = shop.cli("show", "local", "tool0").stdout
    assert re.search(r'-\s+"description": "Refunds an order."', shown)
    assert re.search(rf'\+\s+"description": "{changes["tool0"][0]["tools"]["issue_refund"]}"', shown)


def test_a_stray_replay_shows_the_changed_line_of_a_description_and_logs_no_traceback(shop):
    shop.task("one")
    shop.knobs({"one": {"tools": {"issue_refund": "Refunds.\nAsk first.\nBe kind."}}})
    shop.run("--replay", "--repeat", 2, label="main")
    shop.knobs({"one": {"tools": {"issue_refund": "Refunds.\nNever ask.\nBe kind."}}})
    shop.gate()
    shown = shop.cli("show", "local", "one").stdout
    assert re.findall(r"(?m)^[-+].*", shown) == [r"-Ask first.\n", r"+Never ask.\n"]
    [log] = (shop.results / "logs/local").glob("*.log")
    assert "Traceback" not in log.read_text()


def test_a_change_that_shows_in_only_one_recorded_attempt_goes_live(shop):
    paths = in_turn("It is shipped.", "It is shipped.", Say(calls=[("lookup_order", {})]), "It is shipped.")
    shop.model.script = paths
    shop.task("one")
    shop.record("--concurrency", 1, "--max-attempts", 6)
    shop.knobs({"one": {"result": "lost"}})
    shop.gate()
    assert not shop.cleared and shop.differences("one") == [("tool_result", "lookup_order")]
    logged = (shop.results / "logs/local/conversations.jsonl").read_text().splitlines()
    assert len(logged) == len(shop.tasks["one"]["attempts"])


def test_a_regression_is_red_and_the_comment_names_the_cause(shop):
    for name in ("a", "b", "c", "d"):
        shop.task(name)
    shop.record()
    shop.knobs({"a": {"tools": {"lookup_order": None}}})
    shop.gate("--report", "comment.md", exits=1)
    assert shop.paid == {"a"}
    assert (
        "first differs in the tool `lookup_order`, which is missing" in (shop.root / "comment.md").read_text()
    )


@pytest.mark.parametrize(
    ("before", "after", "env", "reason"),
    [
        ((), ("--replay-ignore", "x+"), {}, "masks"),
        (("--replay-ignore", "x+"), ("--replay-ignore", "x*"), {}, "masks"),
        ((), ("--timeout", "4m"), {}, "timeout"),
        ((), (), {"HANGO_EVAL_JUDGE_MODEL": "another"}, "judge"),
        ((), ("--live",), {}, "asked"),
    ],
)
def test_another_setting_goes_live_without_trying(shop, before, after, env, reason):
    shop.task("one", SHIPPED, JUDGED)
    shop.record(*TWO, *before)
    shop.gate(*TWO, *after, env=env, exits=None)
    assert shop.reasons == {"one": reason} and "one" in shop.paid and not shop.cleared


def test_what_replay_cannot_vouch_for_is_never_cleared(shop):
    def odd(asked):
        name = asked.input.split()[-1]
        replies = {
            "alias": Say("It is shipped.", model="gpt-5"),
            "router": replace(
                render("openai", asked.body, Say("It is shipped.")), headers={"x-litellm-model-id": "1"}
            ),
            "card": Say(calls=[("lookup_order", {"card": "4111"})]) if not asked.results else None,
            "keyed": Say(calls=[("lookup_order", {KEY: True})]) if not asked.results else None,
            "dated": Say("It is shipped.", model="gpt-4o-2024-08-06"),
            "secret": f"It is shipped by {KEY}.",
            "critical": next(outcomes) if name == "critical" else None,
        }
        return replies.get(name) or script(asked)

    outcomes = iter(["It is lost.", *["It is shipped."] * 99])
    shop.model.script = odd
    never = {
        "alias": "alias",
        "router": "alias",
        "card": "secret",
        "keyed": "secret",
        "hosted": "hosted",
        "silent": "unobserved",
        "stores": "other_route",
        "secret": "secret",
        "hush-hush": "private",
        "critical": "critical",
    }
    for name in (*never, "dated"):
        shop.task(name, private=name == "hush-hush", critical=name == "critical")
    shop.task("card", {"kind": "final_not_contains", "value": "4111"})
    hosted = {"body": {"web_search_options": {"search_context_size": "low"}}}
    shop.knobs({"hosted": hosted, "silent": {"silent": True}, "stores": {"also": "/files"}})
    shop.record(*TWO, exits=1)
    assert "--replay-watch" in shop.said
    assert not any(word in b"".join(lines(shop, "main")) for word in (KEY.encode(), b"hush-hush"))
    shop.gate(*TWO)
    assert shop.reasons == never | {"dated": None} and shop.cleared == {"dated"}

    watch = ("--replay-watch", "router/*.yaml", "--only", "alias,hosted", *TWO)
    assert "matches no file" in shop.cli("run", "--replay", *watch, env=shop.model.env).stderr
    (shop.root / "router").mkdir()
    (shop.root / "router/models.yaml").write_text("gpt-4o: gpt-5")
    shop.record(*watch)
    shop.gate(*watch)
    assert shop.cleared == {"alias", "hosted"}
    (shop.root / "router/models.yaml").write_text("gpt-4o: gpt-3")
    shop.gate(*watch)
    assert shop.reasons == {"alias": "watched", "hosted": "watched"}


def test_a_recording_holds_replies_and_no_prompt_or_result(shop):
    retried = in_turn(OVERLOADED, Say(calls=[("lookup_order", {"order": "an-argument"})]), "It is shipped.")
    shop.model.script = retried
    shop.task("one", input="Find the input-text of one")
    shop.knobs({"one": {"result": "result-text", "tries": 2}})
    shop.record(*TWO, "--concurrency", 1)
    text = b"".join(lines(shop, "main")).decode()
    assert "an-argument" in text and "It is shipped." in text
    assert not any(word in text for word in ("input-text", "result-text", "shoppers", "Finds an order"))
    shop.gate()
    assert shop.cleared == {"one"}


def test_ids_and_times_need_no_setting_and_other_variation_is_named_on_main(shop):
    def quoting(asked):
        return f"It is shipped as {asked.results[0]}." if asked.results else script(asked)

    shop.model.script = quoting
    varying = {
        "clock": {"system": "It is {now}."},
        "date": {"system": "{today} at {home}"},
        "ids": {"result": "{uuid}"},
        "command": {"result": "{uuid} in {folder}"},
    }
    counting = {f"rows{number}": {"result": "{rows} rows"} for number in range(4)}
    for name in (*varying, *counting):
        shop.task(name, **({"target": COMMAND} if name == "command" else {}))
    shop.knobs(varying | counting)
    shop.record(*TWO, env={"HOME": "/home/before"})
    assert "runs the agent's tools again" in shop.said and len(shop.model.asked) == 8 * 2 * 2
    advice = re.search(r"differ in the result of lookup_order\..*?stub.*?\((.*?)\)", shop.said)
    assert set(re.findall(r"rows\d", advice[1])) == set(counting), shop.said
    first = shop.attempt("ids")["final_text"]

    shop.gate(*TWO, env={"HOME": "/home/after"})
    assert shop.cleared == set(varying) and {shop.reasons[name] for name in counting} == {"varies"}
    assert shop.attempt("ids")["final_text"] != first

    shop.knobs(varying | {"ids": {"result": str(uuid.UUID(int=0))}})
    shop.gate(*TWO, "--only", "ids", "--repeat", 3, env={"HOME": "/home/after"})
    assert shop.differences("ids") == [("tool_result", "lookup_order")]

    shop.knobs(counting)
    ignoring = ("--replay-ignore", r"\d+ rows", "--only", "rows0")
    shop.model.script = lambda asked: "It is shipped." if asked.results else script(asked)
    shop.record(*TWO, *ignoring)
    shop.gate(*ignoring)
    assert shop.cleared == {"rows0"} and "Ignored when requests were compared" in shop.said


def test_the_recording_stands_for_the_task_and_a_repeat_goes_round_it(shop):
    def mostly_quick_failures(asked):
        is_first = not asked.results and asked.input == "Find mixed"
        is_often = not asked.results and asked.input == "Find often"
        fails = (is_first and next(numbers) < 8) or (is_often and next(others) < 5)
        return "It is lost." if fails else script(asked)

    numbers, others = itertools.count(), itertools.count()
    shop.model.script = mostly_quick_failures
    shop.task("mixed", repeat=9)
    shop.task("often", repeat=30)
    shop.record("--max-attempts", 9)
    statuses = [attempt["status"] for attempt in recorded(shop, "main")["mixed"]["attempts"]]
    assert statuses == ["passed", *["failed"] * 5]
    statuses = [attempt["status"] for attempt in recorded(shop, "main")["often"]["attempts"]]
    assert statuses == ["passed", "failed", *["passed"] * 4], "in proportion: 5 of its 30 failed"

    shop.knobs({"mixed": {"result": "lost"}})
    shop.gate(exits=None)
    assert shop.cleared == {"often"} and len(shop.tasks["often"]["attempts"]) == 30


def test_live_attempts_meet_a_process_that_no_replay_has_touched(shop):
    shop.task("one", critical=True)
    shop.record(*TWO)
    with (shop.root / "agent.py").open("a") as source:
        source.write(
            "warm, calls = answer, []\n"
            "def answer(text, folder):\n"
            "    calls.append(text)\n"
            "    assert len(calls) > 1\n"
            "    return warm(text, folder)\n"
        )
    shop.gate("--concurrency", 1, exits=1)
    assert shop.attempt("one")["exception"] == "AssertionError"


def test_masks_never_hide_the_model_or_a_parameter(shop):
    for name in ("model", "parameter", "prompt"):
        shop.task(name)
    shop.knobs({"parameter": {"body": {"reasoning_effort": "low"}}})
    everything = ("--replay-ignore", "[A-Za-z].*", *TWO)
    shop.record(*everything)
    changes = {"model": {"body": {"model": "gpt-5"}}, "parameter": {"body": {"reasoning_effort": "high"}}}
    shop.knobs(changes | {"prompt": {"system": "Anything."}})
    shop.gate(*everything)
    assert shop.cleared == {"prompt"}


def test_a_recording_that_cannot_be_trusted_means_live_attempts_and_a_note(shop):
    shop.task("one")
    shop.record(*TWO, label="other")
    shop.record(*TWO)
    path = shop.results / "main.replay"
    whole, (header, line) = path.read_bytes(), lines(shop, "main")
    cases = [
        (None, "no_recording"),
        (whole[:-20], "damaged"),
        (b"not gzip", "damaged"),
        ((shop.results / "other.replay").read_bytes(), "damaged"),
        (gzip.compress(header + line.replace(b"It is", b"It was")), "damaged"),
        (gzip.compress(header.replace(b'"}', b'.1"}') + line), "other_release"),
    ]
    for data, reason in cases:
        path.write_bytes(data) if data else path.unlink()
        shop.gate(*TWO)
        assert shop.reasons == {"one": reason} and shop.paid == {"one"} and "Not replayed" in shop.said
        (shop.results / "local.json").unlink()  # Or the next run would reuse this one's attempts.


def test_main_pays_only_for_what_has_changed_or_is_old(shop):
    shop.task("steady")
    shop.task("changed")
    shop.record("--repeat", 14, label="run1")

    def merge(number, *arguments):
        shop.gate("--record", *arguments, baseline=f"run{number - 1}", label=f"run{number}")

    merge(2)
    assert not shop.paid and shop.cleared == {"steady", "changed"}
    merge(3)
    assert not shop.paid and lines(shop, "run3") == lines(shop, "run2")
    shop.knobs({"changed": {"system": "Be brief."}})
    merge(4)
    assert shop.paid == {"changed"} and recorded(shop, "run4")["steady"] == recorded(shop, "run2")["steady"]

    def age(task):
        days = timedelta(days=14 if task["task"] == "steady" else 13.9)
        return task | {"recorded_at": (datetime.now(UTC) - days).isoformat()}

    rewrite(shop, "run4", age, vouch=True)
    shop.gate(baseline="run4")
    assert not shop.paid
    shop.model.script = lambda asked: "It is lost."
    merge(5)
    assert shop.reasons == {"steady": "stale", "changed": None}
    assert "the drop may be the provider's drift" in shop.said


def test_a_limit_on_time_is_tried_at_the_models_real_speed(shop):
    shop.task("one", {"kind": "max_duration", "value": "20s"})
    shop.model.script = lambda asked: time.sleep(0.5) or script(asked)
    shop.record(*TWO)
    with (shop.root / "agent.py").open("a") as source:
        source.write(
            "import time\n"
            "prompt = answer\n"
            "def answer(text, folder):\n"
            "    began = time.monotonic()\n"
            "    said = prompt(text, folder)\n"
            "    return said if time.monotonic() - began < 1 else 'Too late.'\n"
        )
    shop.gate(*TWO, exits=None)
    assert shop.reasons == {"one": "slow"} and "take their real time" in shop.said


def test_a_key_may_be_rotated_in_its_variable_and_nowhere_else(shop):
    shop.model.key = None
    keys = {"variable": {}, "literal": {"headers": {"Authorization": "Bearer first-literal"}}}
    keys["signed"] = {"headers": {"Authorization": "Bearer eyJhbGciOiJub25lIn0.eyJuIjoxfQ.one"}}
    for name in keys:
        shop.task(name)
    shop.knobs(keys)
    shop.record(*TWO)
    assert b"first-literal" not in b"".join(lines(shop, "main"))
    shop.gate(*TWO, env={"OPENAI_API_KEY": "sk-rotated-0123456789"})
    assert shop.cleared == set(keys)

    shop.knobs(json.loads(json.dumps(keys).replace("first", "second").replace(".one", ".two")))
    shop.gate(*TWO)
    assert shop.cleared == {"variable", "signed"}
    assert shop.differences("literal") == [("credential", "authorization")]


def test_a_limit_on_time_counts_the_models_recorded_time(shop):
    shop.task("one", {"kind": "max_duration", "value": "2m"})
    shop.record(*TWO)

    def slow(task):
        return task | {"attempts": [attempt | {"model_ms": [150_000]} for attempt in task["attempts"]]}

    rewrite(shop, "main", slow, vouch=True)
    shop.gate()
    assert shop.differences("one") == [("checks", None)]


def test_shards_record_and_replay(shop):
    for name in ("a", "b", "c"):
        shop.task(name)

    def sharded(label, *arguments):
        paid = set()
        for index in (1, 2):
            shop.run("--replay", "--shard", f"{index}/2", *TWO, *arguments, label=f"{label}{index}")
            paid |= shop.paid
        parts = [shop.results / f"{label}{index}.json" for index in (1, 2)]
        assert shop.cli("merge", *parts, "--label", label).returncode == 0
        return paid

    assert sharded("main", "--record") == set(recorded(shop, "main")) == {"a", "b", "c"}
    shop.knobs({"b": {"suffix": "!"}})
    assert sharded("change", "--baseline", shop.results / "main.json") == {"b"}


def test_a_resumed_run_keeps_what_it_had_recorded(shop):
    for name in ("a", "b"):
        shop.task(name)
    shop.record(*TWO, "--concurrency", 1, "--budget", "0.0008", exits=3)
    assert len(shop.model.asked) == 6
    shop.record(*TWO, "--resume")
    assert len(shop.model.asked) == 2
    shop.gate()
    assert shop.cleared == {"a", "b"}


def test_a_task_past_the_bound_goes_live(shop):
    shop.model.script = lambda asked: "shipped " * (1_100_000 if asked.input == "Find huge" else 1)
    for name in ("huge", "small"):
        shop.task(name)
    shop.record(*TWO)
    shop.gate("--confidence", "off")
    assert shop.reasons == {"huge": "too_large", "small": None}


def test_a_callable_in_the_callers_process_replays_beside_the_gates_own_calls(shop):
    (shop.root / "gate.py").write_text(
        "import agent, hango_eval\n"
        f"task = {{'id': 'one', 'input': 'Find one', 'target': agent.answer, 'checks': [{JUDGED}]}}\n"
        "main = hango_eval.run([task], label='main', replay=True, repeat=2)\n"
        "change = hango_eval.run([task], replay=True, baseline=main.path)\n"
        "print([(a.replayed, a.tokens) for a in change.results.attempts()], main.replay_path.name)\n"
        "print(agent.answer('Find one', ''))\n"
    )
    env = clean_environment(shop.model.env | shop.model.judge_env)
    done = subprocess.run([sys.executable, "gate.py"], cwd=shop.root, env=env, capture_output=True, text=True)
    assert done.stdout == "[(True, 74), (True, 74)] main.replay\nIt is shipped.\n", done.stderr
    assert len(shop.model.asked) == 2 * 3 + 2


def test_the_placeholder_key_goes_nowhere_and_telemetry_spoils_nothing(shop):
    shop.task("one")
    shop.knobs({"one": {"also": "/traces/ingest"}})
    shop.record(*TWO)
    assert any(request.path == "/v1/traces/ingest" for request in shop.model.requests)
    shop.model.requests.clear()
    shop.gate(env=NO_KEYS)
    assert shop.cleared == {"one"} and not shop.model.requests


def test_an_agent_that_retries_every_error_loses_only_seconds(shop):
    shop.task("one")
    shop.knobs({"one": {"tries": 10**9}})
    shop.record(*TWO, "--timeout", "1h")
    shop.knobs({"one": {"tries": 10**9, "system": "Be brief."}})
    shop.gate("--timeout", "1h", "--confidence", "off")
    assert shop.differences("one") == [("system", "system")] and len(shop.model.asked) == 2


def test_rescoring_keeps_a_task_cleared_only_while_it_scores_the_same(shop):
    for name in ("kept", "stricter"):
        shop.task(name)
    shop.record(*TWO)
    shop.gate()
    shop.task("stricter", {"kind": "final_contains", "value": "delivered"})
    shop.cli("rescore", "local", "--label", "again")
    again = attempts_by_task(shop.root, "again")
    assert [
        (a["status"], a.get("replayed"), a["duration_ms"]) for a in (again["kept"][0], again["stricter"][0])
    ] == [
        ("passed", True, None),
        ("failed", None, None),
    ]


def test_a_replay_clears_nothing_against_another_baseline(shop):
    for name in ("broken", "sound"):
        shop.task(name)
    shop.record(label="old")
    shop.knobs({"broken": {"result": "lost"}})
    shop.record("--baseline", shop.results / "old.json")
    shop.gate()
    assert shop.cleared == {"broken", "sound"}

    old = shop.results / "old.json"
    done = shop.cli("compare", old, shop.results / "local.json")
    assert (done.returncode, "broken regressed, from 20/20 to 0/6" in done.stdout) == (1, True)
    assert shop.cli("rescore", "local", "--label", "again", "--baseline", old).returncode == 1


def test_the_recording_of_a_collapse_is_not_replayed(shop):
    for name in ("one", "two", "three"):
        shop.task(name)
    shop.record(label="old")
    shop.model.script = lambda asked: script(asked) if asked.input.endswith("one") else "We are down."
    shop.record("--live", "--baseline", shop.results / "old.json")
    shop.model.script = script

    shop.gate()
    assert set(shop.reasons.values()) == {"collapsed"}
    shop.record("--fail-on-drift", "--baseline", shop.results / "main.json", label="next")


def test_failures_that_could_not_be_recorded_still_count_towards_the_floor(shop):
    shop.task("leaky", {"kind": "final_not_contains", "value": "4111"})
    answers = itertools.cycle(["It is shipped.", "Your card is 4111."])
    shop.model.script = lambda asked: next(answers)
    shop.record("--fail-under", "0.9", exits=1)

    shop.gate()
    assert shop.cleared == {"leaky"}
    shop.gate("--fail-under", "0.9", exits=1)


def test_recording_one_task_keeps_the_others_recordings_and_their_judge(shop):
    shop.task("one")
    shop.task("two", SHIPPED, JUDGED)
    shop.record(*TWO, label="first")
    shop.record(*TWO, "--only", "one", "--baseline", shop.results / "first.json")
    shop.gate()
    assert (shop.cleared, shop.paid) == ({"one", "two"}, set())
    shop.gate(env={"HANGO_EVAL_JUDGE_MODEL": "judge-model-2"}, exits=None)
    assert "differs from the baseline's" in shop.said


def test_a_recording_that_stops_leaves_its_own_baseline_and_that_ones_replies(shop):
    shop.task("one")
    again = *TWO, "--baseline", shop.results / "main.json"
    shop.record(*again)
    shop.record(*again, "--live", "--budget", 0, exits=3)
    shop.gate()
    assert shop.cleared == {"one"}
    shop.knobs({"*": {"system": "Be brief."}})
    shop.record(*again)
    shop.gate()
    assert shop.cleared == {"one"}
