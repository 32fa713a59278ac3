"""Results built from pass counts, and an agent that plays them out against the policy."""

from fractions import Fraction
from itertools import cycle

from hango_eval.gate.comparison import compare
from hango_eval.gate.decision import decide
from hango_eval.gate.policy import next_round
from hango_eval.records.results import Attempt, Results, TaskResult
from hango_eval.settings import Settings

ATTEMPTS = {
    "P": Attempt(status="passed", score=1),
    "F": Attempt(status="failed", score=0),
    "E": Attempt(status="error", reason="HTTP 503"),
}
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


def settings(**options):
    return Settings(**{name: Fraction(v) if isinstance(v, str) else v for name, v in options.items()})


def verdict(base, candidate, *, sequential=False, **options):
    return decide(compare(base, candidate), settings(**options), sequential=sequential)


def play(base, *patterns, size=0, recording=False, **options):
    """Each task repeats its letters for as long as the policy asks. Returns the results and the rounds."""
    patterns = [*patterns, *"P" * (size - len(patterns))]
    agent = {f"t{index}": cycle(pattern) for index, pattern in enumerate(patterns)}
    run, rounds = suite("", size=len(patterns)), []
    chosen = settings(**SURE | options)
    while wanted := next_round(run.tasks, base, chosen, recording=recording):
        assert min(wanted.values()) > 0
        rounds.append(wanted)
        for entry in run.tasks:
            entry.attempts += [ATTEMPTS[next(agent[entry.id])] for _ in range(wanted.get(entry.id, 0))]
    return run, rounds


def gate(base, *patterns, size=0, **options):
    run, _ = play(base, *patterns, size=size, **options)
    return verdict(base, run, sequential=True, **SURE | options)


def depths(results):
    return [len(entry.attempts) for entry in results.tasks]
