"""How often the gate blocks a pull request, on simulated agents whose true pass rates are known.

The product's own policy, pooling and verdict are driven; only the attempts are coin flips.

    python benchmarks/gate_simulation.py [--trials 2000] [--seed 1] [WORD ...]
"""

import argparse
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from random import Random

from hango_eval.gate.comparison import compare
from hango_eval.gate.decision import decide
from hango_eval.gate.policy import next_round
from hango_eval.gate.pooling import is_deep_enough, pool
from hango_eval.records.results import Attempt, Results, TaskResult
from hango_eval.settings import Settings

PASSED, FAILED = Attempt(status="passed", score=1), Attempt(status="failed", score=0)

ROW = (
    "| {name} | {failed:.1%} | {blocked:.1%} | {named:.0%} | {attempts:.1f} | {rounds:.1f} | {on_main:.1f} |"
)

Rates = list[float]
Edit = Callable[[Rates], Rates]
Bands = dict[tuple[float, float], float]

USUAL: Bands = {(0.98, 1): 0.6, (0.8, 0.95): 0.3, (0.5, 0.8): 0.1}
SHAKY: Bands = {(0.6, 0.95): 1}
HARD: Bands = {(0, 1): 1}
COINS: Bands = {(0.45, 0.55): 1}

GATE = Settings(confidence=Fraction("0.95"))
STRICT = replace(GATE, fail_on_task_regression=True)


def same(rates: Rates) -> Rates:
    return rates


def first(*values: float) -> Edit:
    return lambda rates: [*values, *rates[len(values) :]]


def scaled(factor: float) -> Edit:
    return lambda rates: [rate * factor for rate in rates]


def lowered(points: float) -> Edit:
    return lambda rates: [rate - points / 100 for rate in rates]


def allowing(points: int, settings: Settings = GATE) -> Settings:
    return replace(settings, max_regression=Fraction(points))


def at(confidence: str) -> Settings:
    return replace(STRICT, confidence=Fraction(confidence))


BROKEN, HALVED, BROAD = first(0.02), first(0.5), scaled(0.8)


@dataclass(frozen=True)
class Cell:
    name: str
    change: Edit = same
    """What the pull request does to main's rates."""
    settings: Settings = STRICT
    tasks: int = 12
    bands: Bands | None = None
    start: Edit = same
    depth: int = 20
    """Attempts per task in the baseline."""
    history: tuple[Edit, ...] = ()
    """In place of `depth`: what each merge did to the rates. Main records each one and pools them."""
    last_merge: Settings | None = None
    shards: int = 1


def four(name: str, **options) -> list[Cell]:
    changes = {"harmless": same, "broken": BROKEN, "halved": HALVED, "broad": BROAD}
    return [Cell(f"{name}: {kind}", change, **options) for kind, change in changes.items()]


QUIET = (same,) * 4
CELLS = [
    Cell("plain rule, 3 repeats: harmless", settings=Settings(repeat=3), depth=3),
    *four("12 tasks", settings=GATE),
    *four("12 tasks, task rule"),
    *four("50 tasks", tasks=50),
    *four("500 tasks", tasks=500),
    Cell("shaky: harmless", bands=SHAKY),
    Cell("shaky: broken", BROKEN, bands=SHAKY),
    Cell("shaky: halved", lambda rates: [rates[0] / 2, *rates[1:]], bands=SHAKY),
    Cell("shaky: broad", BROAD, bands=SHAKY),
    *four("baseline of 3", depth=3),
    *four("baseline of 1", depth=1),
    *four("4 shards", tasks=50, shards=4),
    *four("pooled", history=(same, *QUIET)),
    Cell("pooled, after a merged break: harmless", history=(*QUIET, BROKEN)),
    Cell("pooled, after a merged halving: harmless", history=(*QUIET, HALVED)),
    Cell("pooled, after a merged broad drop: harmless", history=(*QUIET, BROAD)),
    Cell("pooled, a break merged and run once: harmless", history=(*QUIET, BROKEN), last_merge=Settings()),
    Cell("pooled, after a merged fix: broken again", BROKEN, start=BROKEN, history=(*QUIET, first(0.99))),
    Cell("5 points allowed: harmless", same, allowing(5)),
    Cell("5 points allowed: all fall by 5", lowered(5), allowing(5)),
    Cell("5 points allowed: halved (4 points)", HALVED, allowing(5)),
    Cell("5 points allowed: broken (8 points)", BROKEN, allowing(5)),
    Cell("5 points allowed: broad (18 points)", BROAD, allowing(5)),
    Cell("10 points allowed: all fall by 10", lowered(10), allowing(10)),
    Cell("10 points allowed: broken (8 points)", BROKEN, allowing(10)),
    Cell("10 points allowed: two broken (16 points)", first(0.02, 0.02), allowing(10)),
    Cell("10 points allowed: all fall by 25", lowered(25), allowing(10)),
    Cell("10 points allowed, task rule: harmless", same, allowing(10, STRICT)),
    Cell("10 points allowed, task rule: broken", BROKEN, allowing(10, STRICT)),
    Cell("one broken, one mended", first(0.02, 0.99), GATE, start=first(0.99, 0.02)),
    Cell("one broken, one mended, task rule", first(0.02, 0.99), start=first(0.99, 0.02)),
    *(
        Cell(f"confidence {level}: {kind}", change, at(level))
        for level in ("0.5", "0.8", "0.99", "0.9999")
        for kind, change in {"harmless": same, "broken": BROKEN, "halved": HALVED}.items()
    ),
]
HELD_OUT = [
    Cell("held out, 1 task: harmless", tasks=1, start=first(0.85)),
    Cell("held out, 3 tasks: harmless", tasks=3),
    Cell("held out, 3 tasks: halved", HALVED, tasks=3),
    Cell("held out, rates from 0 to 1: harmless", bands=HARD),
    Cell("held out, rates from 0 to 1: broken", BROKEN, bands=HARD),
    Cell("held out, 100 coin flips: harmless", tasks=100, bands=COINS),
    Cell("held out, 100 shaky, baseline of 3: harmless", tasks=100, bands=SHAKY, depth=3),
    Cell("held out, 100 tasks: all × 0.9", scaled(0.9), tasks=100),
    Cell("held out: all × 0.9", scaled(0.9)),
    Cell("held out: all improve", lambda rates: [(1 + rate) / 2 for rate in rates]),
    Cell("held out: one falls to 0.3", first(0.3)),
    Cell("held out: one falls to 0.7", first(0.7)),
    Cell("held out: three fall to 0.6", first(0.6, 0.6, 0.6)),
    Cell("held out: one falls from 0.7 to 0.02", BROKEN, start=first(0.7)),
    Cell("held out: one falls from 0.85 to 0.4", first(0.4), start=first(0.85)),
]


def blank(size: int) -> list[TaskResult]:
    return [TaskResult(id=str(index), attempts=[]) for index in range(size)]


def results(tasks: list[TaskResult]) -> Results:
    return Results(format_version=1, label="simulated", tasks=tasks)


def play(
    random: Random,
    rates: Rates,
    tasks: list[TaskResult],
    base: Results | None,
    settings: Settings,
    recording: bool = False,
) -> int:
    """Add attempts to the tasks as the policy asks, and return the number of rounds."""
    rounds = 0
    while wanted := next_round(tasks, base, settings, recording=recording):
        rounds += 1
        for task in tasks:
            rate = rates[int(task.id)]
            task.attempts.extend(
                PASSED if random.random() < rate else FAILED for _ in range(wanted.get(task.id, 0))
            )
    return rounds


def pooled(runs: list[Results]) -> Results | None:
    """As the action does: fetch one older run after another, until they are deep enough."""
    for size in range(1, len(runs)):
        if is_deep_enough(runs[:size]):
            return pool(runs[:size])
    return pool(runs) if runs else None


def main_branch(random: Random, cell: Cell) -> tuple[Rates, Results | None, Results]:
    """The true rates on main, the baseline, and main's newest run."""
    bands = cell.bands or USUAL
    others = random.choices(list(bands), list(bands.values()), k=cell.tasks - 1)
    rates = cell.start([random.uniform(*band) for band in [(0.98, 1), *others]])
    if cell.bands is SHAKY:
        rates[0] = random.uniform(0.6, 0.95)
    if not cell.history:
        tasks = blank(cell.tasks)
        play(random, rates, tasks, None, Settings(repeat=cell.depth))
        return rates, results(tasks), results(tasks)
    runs: list[Results] = []
    for merges, edit in enumerate(cell.history, 1):
        rates, tasks = edit(rates), blank(cell.tasks)
        settings = cell.last_merge if cell.last_merge and merges == len(cell.history) else cell.settings
        play(random, rates, tasks, pooled(runs), settings, recording=True)
        runs.insert(0, results(tasks))
    return rates, pooled(runs), runs[0]


def trial(random: Random, cell: Cell) -> Counter[str]:
    rates, base, newest = main_branch(random, cell)
    rates, tasks = cell.change(rates), blank(cell.tasks)
    rounds = 0
    if cell.shards > 1:
        for index in range(cell.shards):
            shard = replace(cell.settings, shard=(index + 1, cell.shards))
            rounds = max(rounds, play(random, rates, tasks[index :: cell.shards], base, shard))
    rounds += play(random, rates, tasks, base, cell.settings)
    verdict = decide(compare(base, results(tasks)), cell.settings, sequential=True)
    return Counter(
        failed=verdict.exit_code == 1,
        blocked=verdict.exit_code != 0,
        named=verdict.blamed[:1] == ("0",),
        attempts=sum(len(task.attempts) for task in tasks) / cell.tasks,
        on_main=sum(len(task.attempts) for task in newest.tasks) / cell.tasks,
        rounds=rounds,
    )


def measure(cell: Cell, trials: int, seed: int = 1) -> dict[str, float]:
    """Means over the trials, each with a fresh suite and baseline."""
    random, totals = Random(f"{seed} {cell.name}"), Counter[str]()
    for _ in range(trials):
        totals.update(trial(random, cell))
    return {name: total / trials for name, total in totals.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", help="run only the cells whose name holds one of these")
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    print("| Case | Exit 1 | Exit 1 or 3 | Named | Attempts | Rounds | On main |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for cell in CELLS + HELD_OUT:
        if not options.words or any(word in cell.name for word in options.words):
            print(ROW.format(name=cell.name, **measure(cell, options.trials, options.seed)), flush=True)


if __name__ == "__main__":
    main()
