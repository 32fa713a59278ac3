import sys

import inspect_ai
from glue import CONCURRENCY, REPEAT, TASKS, attempt, checks
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, mean, scorer
from inspect_ai.solver import solver


@solver
def hango():
    async def solve(state, generate):
        state.metadata["output"] = await attempt(state.metadata["task"])
        return state

    return solve


@scorer(metrics=[mean()])
def passes():
    async def score(state, target):
        return Score(value=all(checks(state.metadata["task"], state.metadata["output"]).values()))

    return score


samples = [Sample(id=task["id"], input=task["input"], metadata={"task": task}) for task in TASKS]
suite = inspect_ai.Task(dataset=samples, solver=hango(), scorer=passes(), epochs=REPEAT)
[log] = inspect_ai.eval(suite, model=None, max_samples=CONCURRENCY, display="none")
sys.exit(log.status != "success" or log.results.scores[0].metrics["mean"].value != 1)
