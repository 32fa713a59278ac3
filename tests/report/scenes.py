"""Results with every optional field filled in, and the situations that reports are judged on."""

import json

from hango_eval import report
from hango_eval.gate.comparison import Baseline
from hango_eval.gate.verdict import decide
from hango_eval.records.results import Results
from hango_eval.report.prose import Context
from hango_eval.settings import Rules

SUITE = {
    "delegate-to-subagent": ["task"],
    "long-conversation-compaction": [],
    "memory-second-session": ["write_file", "read_file"],
    "plain-answer": [],
    "plan-with-todos": ["write_todos", "write_file"],
    "read-and-summarise": ["ls", "read_file", "read_file"],
    "refund-policy": ["search_docs"],
    "tool-call": ["get_weather"],
    "tool-error-recovery": ["read_file", "ls", "read_file"],
    "write-file": ["write_file"],
}


def passed(**fields):
    return {
        "status": "passed",
        "score": 1.0,
        "checks": [{"kind": "final_contains", "score": 1.0, "reason": "the answer holds 'done'"}],
        "run_id": "run-1",
        "trace_id": "trace-1",
        "turns": 3,
        "tokens": 2100,
        "cost_micro_cents": 410_000,
        "duration_ms": 4200,
        "final_text": "All done.",
        "tools": ["write_todos", "write_file"],
    } | fields


def failed(why="write_todos was never called", kind="tool_called", **fields):
    checks = [*passed()["checks"], {"kind": kind, "score": 0.0, "reason": why}]
    broken = {"status": "failed", "score": 0.5, "checks": checks, "tools": ["write_file"]}
    return passed(**broken | {"final_text": "I saved the notes. All done."} | fields)


def errored(reason="POST /v1/runs: 503 Service Unavailable"):
    return {"status": "error", "reason": reason}


def task(task_id, *attempts, **fields):
    known = {"id": task_id, "model": "claude-haiku-4-5", "file": f"evals/tasks/{task_id}.json"}
    return known | {"attempts": list(attempts)} | fields


def results(*tasks, **fields):
    return {"format_version": 1, "label": "pr-42", "git_commit": "a41c7d2" * 5, "tasks": list(tasks)} | fields


def main_results(*tasks):
    return results(*tasks, label="main", git_commit="16199e8" * 5)


def write(folder, base, candidate):
    """The two files' paths, as `compare` takes them."""
    paths = [folder / "base.json", folder / "candidate.json"]
    for path, document in zip(paths, (base, candidate), strict=True):
        path.write_text(json.dumps(document))
    return [str(path) for path in paths]


def exact(**rules):
    return Rules(confidence=None, **rules)


def judged(base, candidate, rules=None, **context):
    """A verdict and its context, as the action would have them."""
    baseline = base and Baseline(
        Results.model_validate(base), "main", url="https://example.com/runs/1", fetch_options=()
    )
    defaults = {"baseline": baseline, "trace_url": "https://traces.example.com/{trace_id}"}
    return decide(
        baseline and baseline.results, Results.model_validate(candidate), rules or exact()
    ), Context(**defaults | context)


def rendered(format, base, candidate, rules=None, limit=None, **context):
    return report.render(*judged(base, candidate, rules, **context), format, limit=limit)


def _healthy(task_id, tools, drift=0, repeats=3):
    size = len(tools) + 1
    figures = {"turns": size, "tokens": 700 * size + 30 * drift, "duration_ms": 1400 * size + 230 * drift}
    cost = 137_000 * size + 4000 * drift
    return task(task_id, *[passed(tools=tools, cost_micro_cents=cost, **figures)] * repeats)


def _against_suite(*changed):
    tasks = {task_id: _healthy(task_id, tools, drift=1) for task_id, tools in SUITE.items()}
    tasks |= {entry["id"]: entry for entry in changed}
    return main_results(*(_healthy(*entry) for entry in SUITE.items())), results(*tasks.values())


def clean():
    return _against_suite()


def one_regression():
    attempt = failed(turns=2, tokens=1200, cost_micro_cents=220_000, duration_ms=2900)
    return _against_suite(task("plan-with-todos", *[attempt] * 3))


def broad():
    timeout = failed("the answer lacks 'done'", "final_matches", reason="timeout", duration_ms=300_000)
    timeout |= {"tools": ["read_file"] * 14, "final_text": ""}
    opinions = [
        "The answer promises a refund that the policy rules out.",
        "It never mentions the 30-day limit.",
    ]
    answer = "Good news! You can return it **any time** for a full $49.99 refund: mail help@shop.example."
    refunds = [
        failed(why, "judge", tools=["search_docs"], final_text=answer, judge_tokens=450) for why in opinions
    ]
    base, candidate = _against_suite(
        *(task(name, timeout, timeout, timeout) for name in ("read-and-summarise", "tool-error-recovery")),
        task("memory-second-session", timeout, passed(), timeout),
        task("plan-with-todos", failed(), failed(), passed(), fingerprint="new"),
        task("refund-policy", *refunds, passed(tools=["search_docs"], judge_tokens=430)),
        task("tool-call", *[passed(tools=["web_search", "get_weather"], cost_micro_cents=990_000)] * 3),
        task("write-file", passed(tools=["write_file"]), passed(tools=["write_file"]), errored()),
        task("cancel-order", failed("cancel_order was never called", tools=[]), passed(), passed()),
    )
    base["tasks"][4]["fingerprint"] = "old"
    base["tasks"][0]["attempts"][:2] = [failed(tools=[])] * 2
    return base, candidate


def outage():
    down = errored("POST https://agents.example.com/v1/sessions: 503 Service Unavailable")
    first = task(
        "delegate-to-subagent", passed(tools=["task"]), down, errored("the event stream broke off"), down
    )
    return _against_suite(first, *(task(task_id, down, down, down) for task_id in list(SUITE)[1:]))


def large(count=500, broken_every=12):
    ids = [f"support/case-{number:04d}" for number in range(count)]
    candidate = [_healthy(task_id, ["search_docs"] * (n % 4), 1, 4) for n, task_id in enumerate(ids)]
    for number in range(0, count, broken_every):
        why = f"the answer lacks 'order {number}'" if number % 5 == 0 else "search_docs was never called"
        candidate[number]["attempts"][number % 3 :] = [failed(why, tools=[])] * (4 - number % 3)
    base = [_healthy(task_id, ["search_docs"] * (n % 4), 0, 4) for n, task_id in enumerate(ids)]
    return main_results(*base), results(*candidate)


def no_baseline():
    return None, broad()[1]
