"""From two sets of results to a verdict: which rules apply, what each finds, and which finding decides."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from hango_eval.gate import findings, fixes, health
from hango_eval.gate import rules as exact
from hango_eval.gate.comparison import Comparison, compare, has_collapsed
from hango_eval.gate.findings import Drifted, Finding, Outcome, Unfit
from hango_eval.gate.history import history_of
from hango_eval.gate.pairing import has_accepted_level, new_acceptances
from hango_eval.gate.sampling import USUAL_CONFIDENCE
from hango_eval.records.results import Drift, Results, StoredRules, TaskResult
from hango_eval.settings import Rules
from hango_eval.stats.constants import COLLAPSE, DEEP, LEAST_LEVEL
from hango_eval.stats.history import needs_depth

EXIT_CODES: dict[Outcome, int] = {"pass": 0, "no-baseline": 0, "fail": 1, "inconclusive": 3}

_PRECEDENCE = ("fail", "inconclusive", "pass", "no-baseline", None)


@dataclass(frozen=True)
class Verdict:
    """What the gate decided about a run, and the findings behind that. `decide` makes it.

    It has no words. The subclass in `report/verdict.py` adds them, for the Python API.
    """

    findings: tuple[Finding, ...]
    """The one that decides comes first, and the rest follow in order of importance."""
    comparison: Comparison
    rules: Rules
    run: Results
    """With the attempts that only confirmed a fix. The comparison has none of those."""

    @property
    def outcome(self) -> Outcome:
        assert self.findings[0].outcome
        return self.findings[0].outcome

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.outcome]

    @property
    def blamed(self) -> tuple[str, ...]:
        """Ids of the tasks that the gate failed on. Empty for a broad decline."""
        return tuple(dict.fromkeys(task_id for finding in self.findings for task_id in finding.blamed))

    @property
    def drift(self) -> Drift | None:
        """How far the baseline branch is below its own earlier level, if it is."""
        drifts = (each.drift for each in self.findings if isinstance(each, Drifted | Unfit))
        return next(filter(None, drifts), None)


Ruling = list[Finding]
"""What one rule found: the finding with its outcome, and then those that qualify it."""


def _changes(task_ids: Iterable[str], comparison: Comparison) -> findings.TaskChanges:
    return {task_id: comparison.sampling.assessment.counts.whole[task_id] for task_id in task_ids}


def _significance(comparison: Comparison, ruled: Finding) -> Ruling:
    """The exact rule does not test a drop, so the report says what a test would."""
    worse = tuple(comparison.sampling.assessment.worse)
    before, after = comparison.pass_rates
    if worse:
        significance = findings.Significance(True, USUAL_CONFIDENCE, worse)
        return [significance, findings.ClearestTasks(worse)] if ruled.outcome == "fail" else []
    if comparison.trend == "worse":
        return [findings.Significance(True, USUAL_CONFIDENCE)]
    lower = tuple(row.id for row in comparison.compared if (row.change or 0) < 0)
    if not lower:
        return []
    return [findings.Significance(False, USUAL_CONFIDENCE, () if after < before else lower)]


def _exact_rulings(comparison: Comparison) -> Iterator[Ruling]:
    """Apply the rules that compare the pass rates as they are, when `confidence` is off."""
    ruled = exact.exact_total(comparison)
    yield [ruled, *_significance(comparison, ruled)]
    if comparison.rules.fail_on_task_regression and (flips := exact.exact_flips(comparison)):
        yield [flips]


def _statistical_ruling(comparison: Comparison, confidence: Fraction) -> Ruling:
    """Apply the statistical test: the run fails, is undecided, or passes."""
    overall = exact.overall(comparison)
    assessment = comparison.sampling.assessment
    if assessment.fails:
        blamed = tuple(assessment.culprits())
        found: Ruling = [
            findings.Regression(overall, _changes(blamed, comparison), outcome="fail", blamed=blamed),
            findings.Significance(True, confidence),
        ]
        if assessment.worse and not blamed:
            found.append(findings.ClearestTasks(tuple(assessment.worse)))
        return found
    if assessment.undecided:
        undecided = findings.Undecided(
            overall, _changes(assessment.suspects, comparison), confidence, outcome="inconclusive"
        )
        if extra := assessment.attempts_to_settle():
            return [undecided, findings.MoreAttemptsNeeded(extra)]
        depth = min(change.before.scored for change in (undecided.tasks or assessment.counts.whole).values())
        return [undecided, findings.MoreAttemptsNeeded(max(DEEP, 2 * depth), in_baseline=True)]
    found = [replace(overall, outcome="pass")]
    counts = assessment.counts
    doubted = [key for key in counts.unsettled() if key not in assessment.worse]
    if doubted:
        found.append(findings.StillInDoubt(_changes(doubted, comparison)))
    shallow = sum(needs_depth(change.before) for change in counts.whole.values())
    if shallow:
        found.append(findings.ShallowBaseline(shallow, DEEP))
    return found


def _skipped_checks(comparison: Comparison) -> Iterator[Ruling]:
    sampling = comparison.sampling
    strict = comparison.sampling.strict
    if not comparison.rules.confidence:
        task_ids = [key for key, skips in sampling.skips.items() if skips.always_applied]
    elif strict and (strict.fails or strict.undecided):
        task_ids = list(sampling.skips)
    else:
        task_ids = [key for key, skips in sampling.skips.items() if skips.stopped]
    if task_ids:
        checks = sorted({name for key in task_ids for name in sampling.skips[key].checks})
        yield [Unfit("checks_skipped", task_ids=tuple(task_ids), checks=tuple(checks))]


def _on_rates(comparison: Comparison, *, has_errors: bool) -> Iterator[Ruling]:
    confidence = comparison.rules.confidence
    rows = comparison.compared
    yield from _skipped_checks(comparison)
    if not rows:
        yield [findings.NothingToCompare(outcome="pass")]
    elif all(task.cleared for task in comparison.candidate.tasks):
        yield [findings.AllReplayed(len(comparison.candidate.tasks), outcome="pass")]
    elif confidence:
        yield _statistical_ruling(comparison, confidence)
    elif not has_errors or comparison.sampling.assessment.worse:
        yield from _exact_rulings(comparison)


def _low_baseline(comparison: Comparison, base: Results) -> Finding | None:
    """With no earlier level, only the team can tell a collapse from a hard suite, and `accept --all` does."""
    if not comparison.compared or comparison.pass_rates[1] > COLLAPSE:
        return None
    if has_accepted_level(base) or any(each.all for each in new_acceptances(base, comparison.candidate)):
        return None
    rates = [run.pass_rate for run in history_of(base).runs]
    if max(rates) >= LEAST_LEVEL or has_collapsed(base):
        return None
    return Unfit("low_baseline", pass_rate=rates[-1])


def _against_baseline(comparison: Comparison, base: Results, *, has_errors: bool) -> Iterator[Ruling]:
    if trouble := health.baseline_trouble(base, comparison.pairs):
        yield [trouble]
        return
    rulings = list(_on_rates(comparison, has_errors=has_errors))
    is_worse = any(ruling[0].outcome != "pass" for ruling in rulings)
    drift = _drift(comparison)
    # A task that replays a collapsed run is as bad as that run.
    if has_collapsed(base) and drift and (is_worse or any(row.cleared for row in comparison.compared)):
        yield [Unfit("collapsed", drift=drift)]
        return
    if not is_worse and (low := _low_baseline(comparison, base)):
        rulings = [[low]]
    # A drop that is established in the other tasks stands. Nothing else can be said of a run with errors.
    yield from (ruling for ruling in rulings if not has_errors or ruling[0].outcome == "fail")
    if is_worse and (changed := exact.setup_changes(base, comparison.candidate)):
        yield [changed]
    percent = comparison.rules.max_cost_increase
    if percent is not None and not has_errors and (cost := exact.cost_increase(comparison, percent)):
        yield [cost]


def _drift(comparison: Comparison) -> Drift | None:
    """A recording run knows the branch's present state. Any other run passes on what its baseline knew."""
    base = comparison.base
    run = comparison.candidate
    if run.history:
        return run.history.drift
    if not base or not base.history or any(acceptance.all for acceptance in new_acceptances(base, run)):
        return None
    return base.history.drift


def _rulings(comparison: Comparison) -> Iterator[Ruling]:
    """Apply every rule that bears on this run. `decide` ranks what they find."""
    base = comparison.base
    run = comparison.candidate
    rules = comparison.rules
    if critical := exact.critical_failures(run):
        yield [critical]
    if trouble := health.run_trouble(run):
        yield [trouble]
    if not run.complete or (trouble and trouble.reason == "no_tasks"):
        return
    if base is None:
        crashes = None if trouble or run.shard else health.always_crashes(run)
        if crashes:
            yield [crashes]
        elif not trouble:
            yield [findings.NoBaseline(comparison.after.pass_rate, outcome="no-baseline")]
    elif run.shard:
        yield [Unfit("one_shard", shard=run.shard)]
    else:
        yield from ([finding] for finding in exact.unaccepted_edits(comparison))
        yield from _against_baseline(comparison, base, has_errors=trouble is not None)
        yield from ([finding] for finding in exact.suite_changes(comparison))
    if rules.fail_under is not None and not trouble:
        floor = exact.score_floor(run.tasks, rules.fail_under)
        if floor:
            yield [floor]


def _remarks(comparison: Comparison, found: list[Finding]) -> Iterator[Finding]:
    """Find what is worth telling, and what no rule has said yet."""
    named = {task_id for finding in found for task_id in finding.blamed}
    named.update(key for each in found if isinstance(each, findings.Undecided) for key in each.tasks)
    is_silent = any(
        isinstance(each, findings.ClearestTasks)
        or (isinstance(each, Unfit) and (each.in_baseline or each.reason in ("collapsed", "incomplete")))
        for each in found
    )
    if not is_silent and (worse := [key for key in comparison.sampling.assessment.worse if key not in named]):
        yield findings.ToleratedDrop(_changes(worse, comparison))
    errors = health.errors_in(comparison.candidate.tasks)
    if errors and all(errors != getattr(finding, "errors", None) for finding in found):
        yield errors


def cleared_elsewhere(base: Results | None, run: Results) -> list[TaskResult]:
    """The tasks that repeated a recording which is not this baseline's."""
    known = base.known_tasks if base else []
    recordings = {task.id: task.replay.recording for task in known if task.replay}
    return [task for task in run.tasks if task.cleared_by and task.cleared_by != recordings.get(task.id)]


def _as_seen_from(base: Results | None, run: Results) -> Results:
    """To any other baseline, replayed attempts prove nothing unchanged: they are a sample like any other."""
    sampled = {}
    for task in cleared_elsewhere(base, run) if base else ():
        attempts = [replace(attempt, replayed=False) for attempt in task.attempts]
        sampled[task.id] = task.model_copy(update={"attempts": attempts})
    if not sampled:
        return run
    return run.model_copy(update={"tasks": [sampled.get(t.id, t) for t in run.tasks]})


def decide(base: Results | None, candidate: Results, rules: Rules) -> Verdict:
    """The verdict depends on nothing else, so the same files and rules always give the same one."""
    comparison = compare(base, _as_seen_from(base, fixes.without_follow_ups(candidate)), rules)
    rulings = list(_rulings(comparison))
    if drift := _drift(comparison):
        if rules.fail_on_drift and candidate.history and candidate.complete:
            rulings.append([findings.Drifted(drift, outcome="fail")])
        elif not any(isinstance(ruling[0], Unfit) and ruling[0].drift for ruling in rulings):
            rulings.append([findings.Drifted(drift)])
    rulings.sort(key=lambda ruling: _PRECEDENCE.index(ruling[0].outcome))
    is_green = EXIT_CODES[rulings[0][0].outcome or "pass"] == 0
    guessed = health.unexplained_errors(comparison.candidate) if is_green else None
    if guessed and decide(base, health.assuming_the_worst(comparison.candidate), rules).exit_code:
        rulings.insert(0, [guessed])
    found = [finding for ruling in rulings for finding in ruling]
    if candidate.earlier_outcome and candidate.earlier_outcome != found[0].outcome:
        found.append(findings.Rerun(candidate.earlier_outcome))
    found += list(_remarks(comparison, found))
    return Verdict(tuple(found), comparison, rules, _as_seen_from(base, candidate))


def stored(rules: Rules) -> StoredRules:
    return StoredRules(**{name: getattr(rules, name) for name in StoredRules.model_fields})


def rules_of(run: Results, given: Mapping[str, Any]) -> Rules:
    """The rules that a run was gated by, or else the exact rule, with those `given` in their place."""
    kept = {
        name: Fraction(str(value)) if isinstance(value, float) else value for name, value in run.rules or ()
    }
    return Rules(**{**kept, **given})
