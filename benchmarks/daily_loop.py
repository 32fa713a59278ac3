"""What good news costs, and how far a report's suggested command can be trusted, on simulated agents.

The product's own policy, verdict and report are driven; only the attempts are coin flips.

    python benchmarks/daily_loop.py [--trials 500] [--seed 1]
"""

import argparse
import shlex
from collections import Counter
from dataclasses import replace
from pathlib import Path
from random import Random

from gate_simulation import (
    DEFAULT,
    Edit,
    Rates,
    Suite,
    between,
    first,
    flips,
    play,
    real_shaped,
    results,
    scaled,
    usual,
)

from hango_eval.gate import fixes
from hango_eval.gate.verdict import Verdict, decide
from hango_eval.records.results import Results
from hango_eval.report.prose import Context, unstyled
from hango_eval.report.view import View
from hango_eval.settings import Settings

GOOD_NEWS = [
    ("Usual, 12 tasks", usual, 12, 20),
    ("Real-shaped, 80 tasks", real_shaped, 80, 20),
    ("Real-shaped, 80 tasks", real_shaped, 80, 6),
    ("12 tasks that pass one time in four", between(0.2, 0.3), 12, 20),
    ("12 tasks that pass one time in four", between(0.2, 0.3), 12, 6),
]
FAULTS = [
    ("One task broken", first(0.02), 20),
    ("One task broken", first(0.02), 1),
    ("One task halved", first(0.5), 20),
    ("Every rate × 0.8", scaled(0.8), 20),
]


def gate(random: Random, rates: Rates, base: Results | None, settings: Settings = DEFAULT) -> Verdict:
    run = results([[] for _ in rates])
    if settings.only:
        run.unselected = [task.id for task in run.tasks if task.id not in settings.only]
        run.tasks = [task for task in run.tasks if task.id in settings.only]
    play(random, rates, run, base, settings)
    return decide(base, run, settings)


def good_news(random: Random, suite: Suite, size: int, depth: int) -> Counter[str]:
    """On one baseline: a harmless change, and then one that mends a task which never passed."""
    rates = [0, 1, *(suite(random) for _ in range(size - 2))]
    base = results([flips(random, rate, depth) for rate in rates])
    harmless = gate(random, rates, base)
    mended = gate(random, first(0.98)(rates), base)
    settled = [task for task in harmless.run.tasks if task.settled_after is not None]
    return Counter(
        attempts=sum(len(task.attempts) - task.settled_after for task in settled) / size,
        false=bool(fixes.improved(harmless.comparison, harmless.run)),
        named="0" in fixes.improved(mended.comparison, mended.run),
    )


def suggested_settings(verdict: Verdict) -> Settings:
    """Those of the command that the report prints."""
    view = View(verdict, Context(settings=replace(DEFAULT, baseline=Path("main.json"))))
    [line] = [text for text in map(unstyled, view.next_steps) if text.startswith("Rerun: ")]
    words = shlex.split(line.partition("hango-eval run")[2])
    flags = zip(words[::2], words[1::2], strict=True)
    return Settings.from_text({flag.removeprefix("--").replace("-", "_"): value for flag, value in flags})


def rerun(random: Random, fault: Edit, depth: int) -> Counter[str]:
    """The suggested command's exit code before and after the fix. Nothing if the gate missed the fault."""
    rates = [0.99, *(usual(random) for _ in range(11))]
    base = results([flips(random, rate, depth) for rate in rates])
    verdict = gate(random, fault(rates), base)
    if verdict.outcome != "fail":
        return Counter()
    settings = suggested_settings(verdict)
    baseline = base if settings.baseline else None
    return Counter(
        red=1,
        still_red=gate(random, fault(rates), baseline, settings).exit_code == 1,
        green=gate(random, rates, baseline, settings).exit_code == 0,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    random = Random(options.seed)

    print("| Suite | Baseline attempts | Extra attempts a task | False good news | Fix named |")
    for name, suite, size, depth in GOOD_NEWS:
        sums = sum((good_news(random, suite, size, depth) for _ in range(options.trials)), Counter())
        attempts, false, named = (sums[key] / options.trials for key in ("attempts", "false", "named"))
        print(f"| {name} | {depth} | {attempts:.2f} | {false:.1%} | {named:.0%} |", flush=True)

    print("\n| Fault | Baseline attempts | Exit 1 with the fault | Exit 0 without it |")
    for name, fault, depth in FAULTS:
        sums = sum((rerun(random, fault, depth) for _ in range(options.trials)), Counter())
        still_red, green = (sums[key] / max(sums["red"], 1) for key in ("still_red", "green"))
        print(f"| {name} | {depth} | {still_red:.1%} | {green:.1%} |", flush=True)


if __name__ == "__main__":
    main()
