import sys
from dataclasses import dataclass

from glue import CONCURRENCY, REPEAT, TASKS, attempt, checks
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Evaluator


@dataclass
class Checks(Evaluator):
    async def evaluate(self, ctx):
        return checks(ctx.inputs, ctx.output)


dataset = Dataset(name="bench", cases=[Case(name=t["id"], inputs=t) for t in TASKS], evaluators=[Checks()])
report = dataset.evaluate_sync(attempt, max_concurrency=CONCURRENCY, repeat=REPEAT, progress=False)
sys.exit(len(report.cases) != len(TASKS) * REPEAT or report.averages().assertions != 1)
