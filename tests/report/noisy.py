"""120 noisy tasks in four folders, recorded and gated by the product's own policy, with seeded coins."""

import random
from functools import cache

from hango_eval import report
from hango_eval.gate import history
from hango_eval.gate.comparison import Baseline
from hango_eval.gate.policy import Policy
from hango_eval.gate.verdict import decide
from hango_eval.records.results import Acceptance, Attempt, CheckResult, Results, TaskResult
from hango_eval.report.prose import Context
from hango_eval.settings import Settings

FOLDERS = ("billing", "orders", "returns", "search")
BROKEN = "returns-7"
TOOLS = ["lookup_order", "check_policy", "issue_refund"]
RATES = {
    f"{folder}-{number}": (1, 1, 0.95, 0.9, 1, 0.8, 1, 0.6, 1, 0.1)[number * 3 % 10]
    for folder in FOLDERS
    for number in range(1, 31)
}


def _attempt(chance, rate):
    if rate is None:
        return Attempt(status="error", owner="provider", reason="529 Overloaded")
    passed, size = chance.random() < rate, chance.lognormvariate(0, 0.35)
    checks = [
        CheckResult(kind="final_contains", score=1, reason="the answer holds 'refund'"),
        CheckResult(
            kind="tool_called", score=passed, reason=None if passed else "check_policy was never called"
        ),
    ]
    return Attempt(
        status="passed" if passed else "failed",
        score=1 if passed else 0.5,
        checks=checks,
        turns=chance.choice([3, 4, 4, 6]),
        tokens=round(2100 * size),
        cost_micro_cents=round(410_000 * size),
        duration_ms=round(4200 * size),
        tools=TOOLS if passed else TOOLS[::2],
        final_text=chance.choice(["Your refund is on its way.", "I have sent your refund of $42.50."]),
    )


def _run(base, rates, seed, settings, **fields):
    chance = random.Random(seed)
    tasks = [
        TaskResult(
            id=task_id,
            model="claude-haiku-4-5",
            attempts=[],
            file=f"evals/tasks/{folder}/{task_id}.yaml",
            folder=folder,
            tags=("smoke",) if task_id.endswith("1") else (),
        )
        for task_id in rates
        for folder in [task_id.split("-")[0]]
    ]
    run = Results(format_version=1, git_commit=f"{chance.getrandbits(160):040x}", tasks=tasks, **fields)
    policy = Policy(base, run, settings)
    while wanted := policy():
        for task in run.tasks:
            task.attempts += [_attempt(chance, rates[task.id]) for _ in range(wanted.get(task.id, 0))]
    return run


def scaled(factor, prefix=""):
    return {key: rate * factor if key.startswith(prefix) else rate for key, rate in RATES.items()}


@cache
def main(factors=(1,) * 12):
    """The newest of main's runs. Each factor scales every task's true rate for one merge."""
    base = main(factors[:-1]) if len(factors) > 1 else None
    day = f"2026-03-{len(factors):02d}T09:00:00+00:00"
    run = _run(base, scaled(factors[-1]), len(factors), Settings(record=True), label="main", created_at=day)
    history.record(base, run)
    return run


def gated(rates, base=None, seed=100, **fields):
    base, settings = base or main(), Settings()
    verdict = decide(base, _run(base, rates, seed, settings, label="pr-42", **fields), settings)
    return verdict, Context(Baseline(base, "main", fetch_options=()))


@cache
def unchanged():
    return gated(RATES)


@cache
def one_broken():
    return gated(RATES | {BROKEN: 0})


@cache
def one_folder():
    return gated(scaled(0.7, "billing"))


@cache
def outage():
    return gated(dict.fromkeys(RATES) | dict.fromkeys(list(RATES)[:9], 1))


@cache
def accepted():
    acceptance = Acceptance(id="a1", reason="Refunds under $50 now skip the policy check.", tasks=[BROKEN])
    return gated(RATES | {BROKEN: 0}, acceptances=[acceptance])


@cache
def drift():
    return gated(scaled(0.88), main((1,) * 12 + (0.98, 0.96, 0.94, 0.92, 0.9, 0.88)))


SCENES = [unchanged, one_broken, one_folder, outage, accepted, drift]


def rendered(scene, format):
    return report.render(*scene(), format)
