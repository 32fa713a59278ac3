"""Every tuned number in the statistics, with its reason.

They were chosen with benchmarks/gate_simulation.py, so run it after changing one. "Evidence" is a Bayes
factor: how many times likelier the counts are after a drop than without one.
"""

# The model.

PRIOR_SHAPES = (0.05, 0.15, 0.5, 2.0, 8.0)
"""Values of a and b in Beta(a, b). They span suites from "always or never" to "every task is flaky"."""

CEILING = 8.0
CEILING_POWER = 1.5
"""A task's evidence is at most 8 × R ** 1.5, where R is the most that its counts could show with no prior.
So the prior may strengthen a sign of a drop, but cannot make one: else the one flaky task in a steady suite
would look halved whenever a shallow baseline saw it pass."""

TASK_LOSSES = {0.98: 0.41, 0.75: 0.02, 0.5: 0.56, 0.25: 0.01}
"""Shares of its pass rate that a task may have lost, with weights. A break and a halving weigh most, as
they are what a few attempts can catch."""

TOTAL_LOSSES = {0.5: 0.05, 0.2: 0.72, 0.1: 0.15, 0.05: 0.06, 0.02: 0.015, 0.005: 0.005}
"""Shares of its pass rate that a whole suite may have lost. The slightest weigh little, as only
very large runs can show them."""

# The verdict.

SUSPICIOUS = 5.0
"""Evidence from which an undecided run is not green. Much lower, and harmless changes are blocked."""

NEARLY_ALL = 0.9
"""The share of its pass rate that a task must have lost to count as broken."""

SUSPICIOUS_IF_PARTIAL = 10.0
"""Replaces `SUSPICIOUS` for a task that has lost less than that. It is higher because, against a shallow
baseline, some flaky task often looks halved however many attempts it gets."""

NEVER_PASSES = 10
"""Failures in a row after which a task that always passed is suspect, however shallow its baseline."""

LEAST_FOR_A_GAIN = 3
"""Attempts that a task needs to be called better, so that one chance pass is never announced."""

SHALLOW_DISCOUNT = 3.0
"""Evidence is divided by this for a poor task with a shallow baseline. No recording deepens such a task, so a
few lucky passes would block one change after another."""

FOLLOW_UP_BIAS = 4.0
"""With its follow-ups a baseline's total reads up to two points low, so evidence against it counts this many
times over."""

CLOSE_ENOUGH = 0.15
"""A net drop within this many tasks of the allowance is not followed up. The baseline's noise is as large."""

# Attempts on a change.

SMALL_SUITE = 20
LARGE_SUITE = 200
"""Numbers of tasks. In a large suite, one attempt at each task already pins down the total."""

OPENING = 3
STEADY_OPENING = 4
"""Attempts at each task in the first round. A halved task passes three attempts unnoticed one time in eight.
A small suite can afford a fourth at its steady tasks, where an attempt says most."""

STEADY_RATE = 0.95
LOW_RATE = 0.25
"""Baseline pass rates. A task below the low one has little to lose, and is not tested by itself."""

DOUBT_PER_ATTEMPT = 0.025
DOUBT_PER_FLAKINESS = 15.0
MOST_DOUBT = 2.0
"""The futility bound: a task is let go once its evidence is under a level that rises with each attempt,
so that none is chased for ever. It rises faster, by the square of its failure rate, for a flaky task,
whose attempts say little."""

TOTAL_DOUBT = 0.9
DOUBT_OVER_ALLOWANCE = 0.2
"""Evidence for the total above which the whole suite gets another round. Less is enough while the drop
measures more than an allowance above zero, which a harmless change seldom does."""

GAIN = 20.0
POSSIBLE_TOTAL_GAIN = 3.0
"""Evidence of a rise that can make up for a loss, and evidence of one in the total that is followed up.
They do not follow the confidence level, so that a higher level is never the harsher."""

LARGE_GAIN = 0.5
"""Before the gate fails on a task, any task whose rate looks this much higher is followed up too."""

CONFIRMATION = 2.0
"""Attempts go on until the evidence is this many times what is needed. False alarms tend to only just
reach the bar and then fall back, so this halves them, and costs a harmless change almost nothing."""

GROWTH = 0.5
"""Each round adds this share of the attempts so far. More wastes attempts, and less wastes time."""

USEFUL_FOR_SUITE = (10, 5)
USEFUL_FOR_TASK = (40, 10)
"""Attempts end at the first number, or at the second times the baseline's if that is more. Past that,
nearly all of the doubt that is left is the baseline's."""

FEW_SUSPECTS = 3
"""Once the gate has failed, up to this many suspect tasks are still settled, so that it can name them."""

# The baseline branch.

RECORDED = 6
RECORDED_IN_LARGE_SUITE = 2
"""Planned attempts at each task in a recording run. They are fixed, so that the branch's rate is unbiased."""

MOSTLY_PASSES = 0.65
"""The pass rate, four of six, from which a recording deepens a task. A poorer one has too little to lose."""

RECORDED_DOUBT = 0.7
"""Evidence of a drop from which a recording looks again at a task, so that its pool is cut if it fell."""

DEEP = 20
"""Attempts that a task's baseline needs to show a halving. Pooling stops here, as older runs are staler."""

RUNS_KEPT = 20
"""Runs whose counts are kept apart for each task. It is enough to pool `DEEP` single attempts."""

CUT_ON_DROP = 4.0
CUT_ON_RISE = 30.0
"""Evidence of a change in behaviour at which older runs leave the pool. A needless cut only makes the
baseline shallower, whereas a missed drop is blamed on the next pull request."""

DRIFT = 11.0
"""Evidence that raises drift, as a mean over the runs at which it may have begun. Every merge is another
look, and at this level few branches see a false alarm in 50 of them."""

PLAUSIBLE = 10.0
"""A drift may have begun at any run whose evidence is within this factor of the likeliest one's."""

RECOVERED = 1.0
"""Evidence under which drift ends. The gap to `DRIFT` keeps it from flickering."""

COLLAPSE = 0.5
"""A branch that keeps less than this share of its earlier pass rate has collapsed."""

LEAST_LEVEL = 0.2
"""A branch that was never seen at this pass rate may have collapsed before its history began. The weakest
agents in the public runs that the priors are fitted to pass about a quarter of their tasks."""
