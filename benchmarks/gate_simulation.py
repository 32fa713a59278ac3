"""How often the gate blocks a pull request, on simulated agents whose true pass rates are known.

The product's own policy, history and verdict are driven; only the attempts are coin flips.

    python benchmarks/gate_simulation.py [--trials 2000] [--seed 1] [WORD ...]
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import permutations
from math import exp
from random import Random
from statistics import fmean

from hango_eval.gate.history import record
from hango_eval.gate.policy import Policy
from hango_eval.gate.reuse import EarlierRun, EarlierRuns, Reuse
from hango_eval.gate.verdict import Verdict, decide
from hango_eval.records.results import Attempt, Results, TaskResult
from hango_eval.settings import Settings

PASSED, FAILED = Attempt(status="passed", score=1), Attempt(status="failed", score=0)

Rates = list[float]
Edit = Callable[[Rates], Rates]
Suite = Callable[[Random], float]

DEFAULT = Settings()
STRICT = replace(DEFAULT, fail_on_task_regression=True)
RECORD = replace(DEFAULT, record=True)
EXACT = replace(DEFAULT, confidence=None)


def usual(random: Random) -> float:
    return random.uniform(*random.choices([(0.98, 1), (0.8, 0.95), (0.5, 0.8)], [6, 3, 1])[0])


def real_shaped(random: Random) -> float:
    """As fitted to nine agents on Terminal-Bench: most tasks always pass or never do."""
    return random.betavariate(0.15, 0.18)


def tau_shaped(random: Random) -> float:
    """As fitted to tau-bench: pass rates are spread over the whole range."""
    return random.betavariate(0.64, 0.88)


def between(low: float, high: float) -> Suite:
    return lambda random: random.uniform(low, high)


def same(rates: Rates) -> Rates:
    return rates


def first(*values: float) -> Edit:
    return lambda rates: [*values, *rates[len(values) :]]


def scaled(factor: float) -> Edit:
    return lambda rates: [rate * factor for rate in rates]


def lowered(points: float) -> Edit:
    return lambda rates: [rate - points / 100 for rate in rates]


def halved(rates: Rates) -> Rates:
    return [rates[0] / 2, *rates[1:]]


def allowing(points: int, settings: Settings = DEFAULT) -> Settings:
    return replace(settings, max_regression=Fraction(points))


FLAKY = between(0.6, 0.95)
BROKEN, HALVED, BROAD = first(0.02), first(0.5), scaled(0.8)
CHANGES = {"harmless": same, "broken": BROKEN, "halved": HALVED, "× 0.8": BROAD, "× 0.9": scaled(0.9)}


@dataclass(frozen=True)
class Cell:
    name: str
    change: Edit = same
    """What the pull request does to main's rates."""
    settings: Settings = STRICT
    tasks: int = 12
    suite: Suite = usual
    start: Edit = same
    depth: int = 20
    """Attempts per task in the baseline."""
    merges: tuple[Edit, ...] = ()
    """In place of `depth`: what each merge did to the rates. Main records each one."""
    last_merge: Settings = RECORD
    shards: int = 1
    merge_job: bool = True
    """Whether the shards are merged in CI, which can add attempts, or by the `merge` command."""
    run_shift: float = 0
    """The standard deviation, in log odds, of a shift that all attempts of one run share."""


def cells(name: str, kinds: str = "harmless, broken, halved, × 0.8", **options) -> list[Cell]:
    return [Cell(f"{name}: {kind}", CHANGES[kind], **options) for kind in kinds.split(", ")]


def main_cells(rule: str, settings: Settings) -> list[Cell]:
    real = {"suite": real_shaped, "settings": settings}
    return [
        *cells(f"usual 12, baseline of 20, {rule}", settings=settings),
        *cells(f"usual 12, baseline of 1, {rule}", "harmless, broken", depth=1, settings=settings),
        *cells(f"real-shaped 80, baseline of 20, {rule}", tasks=80, **real),
        *cells(
            f"real-shaped 1,000, baseline of 3, {rule}",
            "harmless, broken, × 0.9",
            tasks=1000,
            depth=3,
            **real,
        ),
    ]


QUIET = (same,) * 4
CELLS = [
    *main_cells("task rule on", STRICT),
    *main_cells("task rule off", DEFAULT),
    Cell("exact rule, 3 repeats: harmless", settings=replace(EXACT, repeat=3), depth=3),
    *(cell for depth in (6, 3, 2) for cell in cells(f"baseline of {depth}", depth=depth)),
    *cells("baseline of 1", "halved, × 0.8", depth=1),
    *cells("real-shaped 80, baseline of 6", tasks=80, suite=real_shaped, depth=6),
    *cells("real-shaped 80, baseline of 2", tasks=80, suite=real_shaped, depth=2),
    *cells("first recording, usual 12", merges=(same,)),
    *cells("first recording, real-shaped 80", tasks=80, suite=real_shaped, merges=(same,)),
    *cells("first recording, tau-shaped 50", tasks=50, suite=tau_shaped, merges=(same,)),
    *cells("tau-shaped 50, baseline of 6", tasks=50, suite=tau_shaped, depth=6),
    *cells("tau-shaped 50, baseline of 20", tasks=50, suite=tau_shaped),
    *cells("50 tasks", tasks=50),
    *cells("500 tasks", tasks=500),
    *cells("50 tasks in 4 shards", tasks=50, shards=4),
    *cells("50 tasks in 4 shards, no merge job", tasks=50, shards=4, merge_job=False),
    Cell("50 tasks, a shift of 0.5 shared by each run: harmless", tasks=50, run_shift=0.5),
    *cells("flaky", "harmless, broken, × 0.8", suite=FLAKY),
    Cell("flaky: halved", halved, suite=FLAKY),
    *cells("recorded", merges=(same, *QUIET)),
    Cell("recorded, after a merged break: harmless", merges=(*QUIET, BROKEN)),
    Cell("recorded, after a merged halving: harmless", merges=(*QUIET, HALVED)),
    Cell("recorded, after a merged × 0.8: harmless", merges=(*QUIET, BROAD)),
    Cell("recorded, after a slide of 2 points a merge: harmless", tasks=30, merges=(same, *[lowered(2)] * 7)),
    Cell(
        "recorded, a break merged and run once: harmless",
        merges=(*QUIET, BROKEN),
        last_merge=replace(EXACT, record=True),
    ),
    Cell("recorded, after a merged fix: broken again", BROKEN, start=BROKEN, merges=(*QUIET, first(0.99))),
    Cell("5 points allowed: harmless", same, allowing(5)),
    Cell("5 points allowed: all fall by 5", lowered(5), allowing(5)),
    Cell("5 points allowed: halved (4 points)", HALVED, allowing(5)),
    Cell("5 points allowed: broken (8 points)", BROKEN, allowing(5)),
    Cell("5 points allowed: × 0.8 (18 points)", BROAD, allowing(5)),
    Cell("10 points allowed: all fall by 10", lowered(10), allowing(10)),
    Cell("10 points allowed: broken (8 points)", BROKEN, allowing(10)),
    Cell("10 points allowed: two broken (16 points)", first(0.02, 0.02), allowing(10)),
    Cell("10 points allowed: all fall by 25", lowered(25), allowing(10)),
    *cells("10 points allowed, with the task rule", "harmless, broken", settings=allowing(10, STRICT)),
    Cell("one broken, one mended", first(0.02, 0.99), DEFAULT, start=first(0.99, 0.02)),
    Cell("one broken, one mended, with the task rule", first(0.02, 0.99), start=first(0.99, 0.02)),
    *(
        cell
        for level in ("0.5", "0.8", "0.99", "0.9999")
        for cell in cells(
            f"confidence {level}",
            "harmless, broken, halved",
            settings=replace(STRICT, confidence=Fraction(level)),
        )
    ),
    Cell("1 task: harmless", tasks=1, start=first(0.85)),
    *cells("3 tasks", "harmless, halved", tasks=3),
    *cells("rates from 0 to 1", "harmless, broken", suite=between(0, 1)),
    Cell("100 coin flips: harmless", tasks=100, suite=between(0.45, 0.55)),
    Cell("100 flaky, baseline of 3: harmless", tasks=100, suite=FLAKY, depth=3),
    Cell("100 tasks: × 0.9", scaled(0.9), tasks=100),
    Cell("12 tasks: × 0.9", scaled(0.9)),
    Cell("all improve", lambda rates: [(1 + rate) / 2 for rate in rates]),
    Cell("one falls to 0.3", first(0.3)),
    Cell("one falls to 0.7", first(0.7)),
    Cell("three fall to 0.6", first(0.6, 0.6, 0.6)),
    Cell("one falls from 0.7 to 0.02", BROKEN, start=first(0.7)),
    Cell("one falls from 0.85 to 0.4", first(0.4), start=first(0.85)),
]
RERUN_CELLS = [
    Cell("one of 12 halved", HALVED),
    Cell("one of 36 halved", HALVED, tasks=36),
    Cell("all 36 × 0.9", scaled(0.9), tasks=36),
    Cell("12 harmless"),
    Cell("36 harmless", tasks=36),
]


def results(attempts: list[list[Attempt]]) -> Results:
    tasks = [TaskResult(id=str(index), attempts=each) for index, each in enumerate(attempts)]
    return Results(format_version=1, label="simulated", tasks=tasks)


def flips(random: Random, rate: float, count: int) -> list[Attempt]:
    return [PASSED if random.random() < rate else FAILED for _ in range(count)]


def play(random: Random, rates: Rates, run: Results, base: Results | None, settings: Settings) -> int:
    """Add attempts to the run as the policy asks, and return the number of rounds."""
    policy, by_id, rounds = Policy(base, run, settings), {task.id: task for task in run.tasks}, 0
    while wanted := policy():
        rounds += 1
        for task_id, count in wanted.items():
            by_id[task_id].attempts += flips(random, rates[int(task_id)], count)
    return rounds


def recorded(random: Random, rates: Rates, base: Results | None, settings: Settings = RECORD) -> Results:
    run = results([[] for _ in rates])
    play(random, rates, run, base, settings)
    record(base, run)
    return run


def shifted(random: Random, rates: Rates, deviation: float) -> Rates:
    odds = exp(random.gauss(0, deviation)) if deviation else 1
    return [rate * odds / (1 - rate + rate * odds) for rate in rates]


def main_branch(random: Random, cell: Cell) -> tuple[Rates, Results | None]:
    """The true rates on main, and the baseline. The first task is a steady one, except in a flaky suite."""
    rates = [cell.suite(random) for _ in range(cell.tasks)]
    rates = cell.start(rates if cell.suite is FLAKY else [random.uniform(0.98, 1), *rates[1:]])
    if not cell.merges:
        return rates, results(
            [flips(random, rate, cell.depth) for rate in shifted(random, rates, cell.run_shift)]
        )
    base = None
    for number, edit in enumerate(cell.merges, 1):
        rates = edit(rates)
        base = recorded(random, rates, base, cell.last_merge if number == len(cell.merges) else RECORD)
    return rates, base


def pull_request(random: Random, cell: Cell, rates: Rates, base: Results | None) -> Counter[str]:
    run, rounds = results([[] for _ in rates]), 0
    rates = shifted(random, cell.change(rates), cell.run_shift)
    for index in range(cell.shards if cell.shards > 1 else 0):
        part = run.model_copy(update={"tasks": run.tasks[index :: cell.shards]})
        part.ci_job = "shard" if cell.merge_job else None
        rounds = play(random, rates, part, base, replace(cell.settings, shard=(index + 1, cell.shards)))
    if cell.merge_job:
        rounds += play(random, rates, run, base, cell.settings)
    verdict = decide(base, run, cell.settings)
    return Counter(
        caught=verdict.exit_code == 1,
        blocked=verdict.exit_code != 0,
        named=verdict.blamed[:1] == ("0",),
        attempts=sum(len(task.attempts) for task in run.tasks) / cell.tasks,
        rounds=rounds,
        recorded=sum(len(task.attempts) for task in base.tasks) / cell.tasks,
        bias=100 * (float(verdict.comparison.after.pass_rate) - fmean(rates)),
    )


def measure(cell: Cell, trials: int, seed: int = 1) -> dict[str, float]:
    """Means over the trials, each with a fresh suite and baseline."""
    random, totals = Random(f"{seed} {cell.name}"), Counter[str]()
    for _ in range(trials):
        totals.update(pull_request(random, cell, *main_branch(random, cell)))
    return {name: total / trials for name, total in totals.items()}


def drift_rate(trials: int, seed: int, *, quiet: int, merges: int, points: float) -> float:
    """How often drift is raised on 30 tasks: `quiet` runs, and then merges that each lose `points`."""
    random, raised = Random(f"{seed} drift {quiet} {merges}"), 0
    for _ in range(trials):
        rates, base = [usual(random) for _ in range(30)], None
        for number in range(quiet + merges):
            rates = lowered(points if number >= quiet else 0)(rates)
            base = recorded(random, rates, base)
            if base.history.drift:
                raised += 1
                break
    return raised / trials


def shared_baseline(suite: Suite, baselines: int, seed: int) -> list[float]:
    """For each baseline, the share of 50 harmless changes that it blocks."""
    random, cell, shares = Random(f"{seed} shared"), Cell("shared", suite=suite), []
    for _ in range(baselines):
        rates, base = main_branch(random, cell)
        shares.append(fmean(pull_request(random, cell, rates, base)["blocked"] for _ in range(50)))
    return shares


def rerun(random: Random, rates: Rates, base: Results, earlier: Results, *, replay: bool) -> Results:
    """Another run of the same commit. With replay every task is carried, and without it the blamed ones."""
    run = results([[] for _ in rates])
    run.checkout = earlier.checkout = "the same"
    earlier.label = "earlier"
    reuse = Reuse(base, run, EarlierRuns([EarlierRun(earlier)]), STRICT)
    if replay:
        for task in run.tasks:
            reuse.carry(task, reuse.offers[task.id][0])
    else:
        reuse.carry_without_replay()
    play(random, rates, run, base, STRICT)
    return run


def stays_red(cell: Cell, trials: int, seed: int, *, reruns: int, replay: bool) -> tuple[int, int]:
    """Of the changes that were blocked, how many every re-run blocks too; and how many there were."""
    random = Random(f"{seed} {cell.name} again")
    blocked = 0
    stayed = 0
    for _ in range(trials):
        rates, base = main_branch(random, cell)
        rates = cell.change(rates)
        run = results([[] for _ in rates])
        play(random, rates, run, base, STRICT)
        if not decide(base, run, STRICT).exit_code:
            continue
        blocked += 1
        for _ in range(reruns):
            run = rerun(random, rates, base, run, replay=replay)
            if not decide(base, run, STRICT).exit_code:
                break
        else:
            stayed += 1
    return stayed, blocked


# Counted from the public logs of laude-institute/terminal-bench-leaderboard:
# core 0.1.1, five runs of 80 tasks.
REAL_AGENTS = {
    "Droid, Opus 4.1": (25, 2, 6, 2, 10, 35),
    "Droid, Sonnet 4": (28, 9, 2, 3, 10, 28),
    "OpenHands, Sonnet 4": (37, 7, 4, 3, 4, 25),
    "Cursor CLI, Sonnet 4": (48, 6, 4, 7, 5, 10),
    "Chaterm, Sonnet 4": (29, 7, 4, 5, 8, 27),
}
"""How many tasks passed 0 to 5 times."""
REAL_DOWNGRADE = (
    (23, 2, 0, 0, 0, 0),
    (1, 0, 0, 0, 1, 0),
    (3, 2, 0, 0, 0, 1),
    (0, 0, 0, 0, 1, 1),
    (0, 2, 2, 0, 2, 4),
    (1, 3, 0, 3, 6, 22),
)
"""Droid's tasks by their passes with Opus (rows) and with Sonnet (columns)."""


def of_five(passes: int) -> list[Attempt]:
    return [PASSED] * passes + [FAILED] * (5 - passes)


def real_runs_blocked(deals: int, seed: int, before: int = 1, after: int = 1) -> float:
    """Each agent against itself. The counts do not say which run passed, so that is dealt at random."""
    random, blocked = Random(f"{seed} real"), []
    for histogram in list(REAL_AGENTS.values()) * deals:
        tasks = [random.sample(of_five(n), 5) for n, count in enumerate(histogram) for _ in range(count)]
        sides = results([each[:before] for each in tasks]), results([each[-after:] for each in tasks])
        blocked.append(decide(*sides, STRICT).exit_code != 0)
    return fmean(blocked)


def real_downgrade() -> list[Verdict]:
    """Opus to Sonnet, and back."""
    pairs = [
        (a, b) for a, row in enumerate(REAL_DOWNGRADE) for b, count in enumerate(row) for _ in range(count)
    ]
    sides = [results(list(map(of_five, side))) for side in zip(*pairs, strict=True)]
    return [decide(base, candidate, STRICT) for base, candidate in permutations(sides)]


def studies(trials: int, seed: int) -> Iterator[tuple[str, Callable[[], str]]]:
    def shared(suite: Suite) -> str:
        shares = shared_baseline(suite, max(1, trials * 3 // 50), seed)
        many = sum(share >= 0.1 for share in shares)
        worst = f"{many} baselines of {len(shares)} block a tenth, and the worst {max(shares):.0%}"
        return f"{fmean(shares):.1%} blocked; {worst}"

    def drift(share: int, **course) -> str:
        count = max(1, trials // share)
        return f"raised in {drift_rate(count, seed, **course):.1%} of {count:,} trials"

    def again(cell: Cell, count: int, reruns: int, replay: bool) -> str:
        stayed, blocked = stays_red(cell, max(1, count), seed, reruns=reruns, replay=replay)
        return f"{stayed} of {blocked} blocked changes stay blocked ({stayed / max(blocked, 1):.0%})"

    for replay in (True, False):
        how = "with replay" if replay else "without replay"
        for cell in RERUN_CELLS:
            # Few harmless changes are blocked, so it takes many to find some.
            count, reruns = (5 * trials, 2) if cell.change is same else (trials // 2, 5)
            yield f"{reruns} re-runs {how}, {cell.name}", partial(again, cell, count, reruns, replay)
    yield "real runs, 1 v 1", lambda: f"{real_runs_blocked(max(1, trials // 5), seed):.1%} blocked"
    yield "real runs, 3 v 2", lambda: f"{real_runs_blocked(max(1, trials // 5), seed, 3, 2):.1%} blocked"
    yield "real downgrade, and its reverse", lambda: ", ".join(each.outcome for each in real_downgrade())
    yield "drift, 2 points a merge for 7 merges, after 1 run", lambda: drift(1, quiet=1, merges=7, points=2)
    yield "drift, 2 points a merge for 7 merges, after 4 runs", lambda: drift(4, quiet=4, merges=7, points=2)
    yield "drift, 50 harmless merges", lambda: drift(10, quiet=1, merges=50, points=0)
    yield "one baseline for 50 harmless changes, usual", lambda: shared(usual)
    yield "one baseline for 50 harmless changes, flaky", lambda: shared(FLAKY)


ROW = (
    "| {name} | {trials} | {caught:.1%} | {blocked:.1%} | {named:.0%} "
    "| {attempts:.2f} | {rounds:.1f} | {recorded:.1f} | {bias:+.2f} |"
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", help="run only the cases whose name holds one of these")
    parser.add_argument("--trials", type=int, default=2000, help="a tenth of it for suites of over 200 tasks")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()

    def is_chosen(name: str) -> bool:
        return not options.words or any(word in name for word in options.words)

    print("| Case | Trials | Exit 1 | Exit 1 or 3 | Named | Attempts | Rounds | Recorded | Shown − true |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    for cell in CELLS:
        if is_chosen(cell.name):
            trials = max(1, options.trials // 10) if cell.tasks > 200 else options.trials
            print(
                ROW.format(name=cell.name, trials=trials, **measure(cell, trials, options.seed)), flush=True
            )
    print()
    for name, study in studies(options.trials, options.seed):
        if is_chosen(name):
            print(f"- {name}: {study()}", flush=True)


if __name__ == "__main__":
    main()
