"""Results built from pass counts, and an agent that plays them out against the policy."""

from fractions import Fraction
from itertools import cycle

from hango_eval.gate.history import record
from hango_eval.gate.policy import Policy
from hango_eval.gate.verdict import decide
from hango_eval.records.results import Acceptance, Attempt, CheckResult, Results, TaskResult
from hango_eval.report.verdict import Verdict
from hango_eval.settings import Settings

ATTEMPTS = {
    "P": Attempt(status="passed", score=1, checks=[CheckResult(kind="python", score=1)]),
    "F": Attempt(status="failed", score=0, checks=[CheckResult(kind="python", score=0)]),
    "E": Attempt(status="error", reason="HTTP 503"),
    "U": Attempt(status="error", reason="connection reset by peer", owner="unknown"),
    "C": Attempt(status="failed", score=0, reason="failed", exception="KeyError: 'id'"),
    "S": Attempt(status="passed", score=1, checks=[CheckResult(kind="python", score=None)]),
    "R": Attempt(status="passed", score=1, replayed=True),
}
"""Passed, failed, erred, erred for an unknown cause, crashed, passed with its check skipped, and replayed."""
DEEP = "P" * 20
SURE = {"confidence": "0.95"}


def spread(passes, scored):
    """Letters with the passes evenly spaced."""
    return "".join("P" if (n + 1) * passes // scored > n * passes // scored else "F" for n in range(scored))


def task(task_id, attempts, **fields):
    return TaskResult(
        id=task_id, attempts=[ATTEMPTS[a] if isinstance(a, str) else a for a in attempts], **fields
    )


def suite(*series, size=0, rest=None, **fields):
    """Tasks t0, t1, … with these attempts, filled up to `size` with `rest`, or else the last series."""
    series = [*series, *[series[-1] if rest is None else rest] * (size - len(series))] if series else []
    tasks = [task(f"t{index}", attempts) for index, attempts in enumerate(series)]
    return Results(format_version=1, label="run", tasks=tasks, **fields)


def marked(results, index=0, **fields):
    results.tasks[index] = results.tasks[index].model_copy(update=fields)
    return results


def accepting(*task_ids, key="a1", everything=False):
    return [Acceptance(id=key, reason="We dropped refunds", tasks=list(task_ids), all=everything)]


def settings(**options):
    """The exact rule, unless told otherwise."""
    typed = {name: Fraction(v) if isinstance(v, str) else v for name, v in options.items()}
    return Settings(**{"confidence": None} | typed)


def verdict(base, candidate, **options):
    return Verdict.of(decide(base, candidate, settings(**options)))


def play(base, *patterns, size=0, run=None, **options):
    """Each task repeats its letters for as long as the policy asks. Returns the results and the rounds."""
    run, rounds = run or suite("", size=max(size, len(patterns))), []
    patterns = [*patterns, *"P" * (len(run.tasks) - len(patterns))]
    agent = {entry.id: cycle(pattern) for entry, pattern in zip(run.tasks, patterns, strict=True)}
    policy = Policy(base, run, settings(**SURE | options))
    while wanted := policy():
        assert min(wanted.values()) > 0
        rounds.append(wanted)
        for entry in run.tasks:
            entry.attempts += [ATTEMPTS[next(agent[entry.id])] for _ in range(wanted.get(entry.id, 0))]
    return run, rounds


def gate(base, *patterns, size=0, run=None, **options):
    run, _ = play(base, *patterns, size=size, run=run, **options)
    return verdict(base, run, **SURE | options)


def merged(base, *patterns, size=12, run=None, commit=None, **options):
    """The baseline after the branch has recorded one more run."""
    run, _ = play(base, *patterns, size=size, run=run, record=True, **options)
    run.git_commit = commit
    record(base, run)
    return Results.model_validate_json(run.model_dump_json())


def depths(results):
    return [len(entry.attempts) for entry in results.tasks]
