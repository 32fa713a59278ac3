"""Setting up the judge for a run, and what a reviewer should know about it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hango_eval import options
from hango_eval.errors import MissingSettingError, UsageError, did_you_mean
from hango_eval.results.model import Results, TaskResult
from hango_eval.settings import Settings, from_environment
from hango_eval.text import counted

if TYPE_CHECKING:
    from hango_eval.checks.base import Judge
    from hango_eval.suite.task import Task

# A tight --timeout is meant for the agent; a judge that thinks needs its time anyway.
MIN_REPLY_SECONDS = 120.0

_REQUIRED: dict[str, options.Parser] = {
    "HANGO_EVAL_JUDGE_MODEL": options.plain,
    "HANGO_EVAL_JUDGE_BASE_URL": options.url,
    "HANGO_EVAL_JUDGE_API_KEY": options.secret,
}


def open_judge(tasks: Sequence["Task"], settings: Settings) -> "Judge | None":
    """The judge, if any of `tasks` needs one. Makes no request."""
    judged = [task for task in tasks if any(check.kind == "judge" for check in task.checks)]
    if not judged:
        return None
    given = {name: from_environment(name, parse) for name, parse in _REQUIRED.items()}
    if missing := [name for name, value in given.items() if not value]:
        raise MissingSettingError(
            f"set {' and '.join(missing)} in the environment or in .env: {judged[0].source} has a judge check"
        )
    from hango_eval.models.anthropic import Messages
    from hango_eval.models.judging import ModelJudge
    from hango_eval.models.openai import ChatCompletions

    apis = {"openai": ChatCompletions, "anthropic": Messages}
    if (api := from_environment("HANGO_EVAL_JUDGE_API", str.lower) or "openai") not in apis:
        raise UsageError(
            f"HANGO_EVAL_JUDGE_API: {api!r} is not openai or anthropic.{did_you_mean(api, apis)}"
        )
    model, base_url, key = given.values()
    patience = {"retry_for": settings.retry_for, "reply_timeout": max(settings.timeout, MIN_REPLY_SECONDS)}
    return ModelJudge(model, apis[api]("judge", base_url, key, **patience))


def _bare(model: str | None) -> str:
    """`anthropic/claude-x` at a gateway is `claude-x` at its maker."""
    return (model or "").rpartition("/")[2].lower()


def _was_judged(task: TaskResult) -> bool:
    return any(check.kind == "judge" for attempt in task.attempts for check in attempt.checks)


def judge_warnings(results: Results, base: Results | None) -> list[str]:
    if not (judge := results.judge_model):
        return []
    warnings = []
    if own := [task for task in results.tasks if _bare(task.model) == _bare(judge) and _was_judged(task)]:
        warnings.append(
            f"The judge, {judge}, is the agent's own model in {counted(len(own), 'task')}, "
            "and a model tends to favour its own answers."
        )
    if base and base.judge_model and base.judge_model != judge:
        warnings.append(
            f"The judge, {judge}, differs from the baseline's, {base.judge_model}: "
            "a change in judged tasks may be the judge's and not the agent's."
        )
    return warnings
