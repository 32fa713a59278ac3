"""Replay clears a task only where a live run of a deterministic model gives the same outcome."""

import hashlib
import json
import random
import re
import time
from datetime import UTC, datetime
from pathlib import Path

from tests.replay import blind_changes, changes
from tests.support.model_replies import Say

SOURCE = Path(__file__).with_name("desk_agent.py").read_text()
SECONDS_A_CALL = 0.4
TICKET = r"CMP-\d{6}\b"
CHECK = """
import sqlite3
def saved(attempt):
    database = sqlite3.connect(f"{attempt.task.id}.db")
    return bool(database.execute("select 1 from tickets where subject = ?", (attempt.nonce,)).fetchone())
"""


def as_the_model_reads_it(asked):
    """The request without what differs in any two runs. A time counts by its distance in hours."""

    def hours_from_now(found):
        moment = datetime.fromisoformat(found[0]).astimezone(UTC)
        return f"{round((moment - datetime.now(UTC)).total_seconds() / 3600)}h"

    body = {key: value for key, value in asked.body.items() if key not in ("messages", "user", "metadata")}
    headers = {name: value for name, value in asked.request.headers.items() if name.startswith("x-tenant")}
    text = json.dumps([sorted(body.items()), headers, asked.messages])
    tickets = list(dict.fromkeys(re.findall(TICKET, text)))
    text = re.sub(TICKET, lambda found: f"ticket {tickets.index(found[0])}", text)
    text = re.sub(r"\d{4}-\d\d-\d\dT[\d:.]*\d(\+00:00)?", hours_from_now, text)
    text = re.sub(
        r'(?<=response_time\\": )\d\d?\.[\d.e-]+|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}', "", text
    )
    return re.sub(r"(?<=about )[a-z]{10}", "", text)


def model_script(asked):
    """Opens a ticket, closes it and says so. Each answer has a digest of all that the model was shown."""
    time.sleep(SECONDS_A_CALL)
    if asked.tools and not asked.results:
        return Say(calls=[("open_ticket", {"subject": asked.input.split()[-1]})])
    ticket = re.search(TICKET, " ".join(text for _, text in asked.messages))
    if ticket and "close_ticket" in asked.tools and len(asked.results) == 1:
        return Say(calls=[("close_ticket", {"ticket": ticket[0]})])
    seen = hashlib.sha256(as_the_model_reads_it(asked).encode()).hexdigest()
    word = "".join(chr(ord("a") + int(digit, 16)) for digit in seen[:12])
    return f"Done with {ticket and ticket[0]}, {word}."


def outcomes(shop, name):
    attempts = shop.tasks[name]["attempts"]
    return {(each["status"], re.sub(TICKET, "", each["final_text"] or "")) for each in attempts}


def changed(replacements):
    source = SOURCE
    for old, new in replacements:
        assert old in source, old
        source = source.replace(old, new)
    return source


def test_no_change_is_cleared_that_a_live_run_would_tell_from_the_baseline(shop):
    rng = random.Random(25)
    harmless = changes.harmless(rng)
    every = harmless | changes.others(rng) | blind_changes.CHANGES
    every = {name.replace("-", "_"): replacements for name, replacements in every.items()}
    assert len(every) >= 60 and len(blind_changes.CHANGES) >= len(every) / 3
    shop.model.script = model_script
    (shop.root / "rule.py").write_text(CHECK)
    for name in every:
        (shop.root / f"{name}_desk.py").write_text(SOURCE)
        saved = {"kind": "python", "value": "rule.py:saved"}
        shop.task(
            f"{name}_desk", saved, target=f"{name}_desk.py:answer", input="Open a ticket about {{nonce}}"
        )
    options = ("--concurrency", 64, "--confidence", "off", "--repeat", 2)
    env = {"OTHER_API_KEY": "sk-other-0123456789"}

    shop.record(*options, env=env)
    [baseline] = set.union(*(outcomes(shop, name) for name in shop.tasks))
    assert baseline[0] == "passed"
    assert all(task["replay"].get("recording") for task in shop.tasks.values())

    for name, replacements in every.items():
        (shop.root / f"{name}_desk.py").write_text(changed(replacements))
    # With no budget, the run stops once replay has said which tasks need live attempts.
    shop.gate(*options, "--budget", 0, env=env, exits=3)
    cleared = shop.cleared
    assert not shop.model.asked
    assert {f"{name.replace('-', '_')}_desk" for name in harmless} <= cleared

    shop.run(*options, "--only", ",".join(cleared), env=env, exits=None)
    assert {name: outcomes(shop, name) for name in cleared} == {name: {baseline} for name in cleared}
