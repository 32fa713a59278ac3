"""The gate as one CI job. However it ends, it leaves a verdict, a summary and a comment that are true.

Whatever is particular to a CI service is behind `Host`.
"""

import dataclasses
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any, Literal, Protocol

from hango_eval import pipeline, report
from hango_eval._util.log import log
from hango_eval._util.options import Given
from hango_eval._util.redaction import short_commit
from hango_eval.baselines import BaselineStore
from hango_eval.ci import counts
from hango_eval.ci.inputs import Inputs, Revision, read_inputs, read_settings, typed
from hango_eval.earlier import CiJob
from hango_eval.errors import EvalError, NoVerdictError, UsageError
from hango_eval.gate.reuse import EarlierRuns
from hango_eval.records.results import Results
from hango_eval.report import gfm
from hango_eval.report.markdown import render_error
from hango_eval.report.prose import Context
from hango_eval.report.terminal import MAX_ANNOTATIONS, annotations, print_report
from hango_eval.settings import Settings, warn_of_unknown_variables

Level = Literal["error", "warning", "notice"]

_SECONDS_TO_PUBLISH = 4
"""Once told to stop. GitHub's runner kills a cancelled step after 10."""


class Host(Protocol):
    """A CI service, as one job sees it."""

    change: Revision
    max_summary_bytes: int
    max_comment_bytes: int

    def enter(self, folder: Path) -> None:
        """Make this folder of the checkout the working directory."""

    def prepare(self, settings: Settings) -> BaselineStore:
        """Refuse settings that cannot work here, and open the store of baselines."""

    def explain(self, error: EvalError) -> EvalError:
        """The error, or one that also says what about this host caused it."""

    def explain_no_verdict(self, settings: Settings) -> Sequence[str]:
        """What about this host may have kept the run from a verdict."""

    def annotate(self, level: Level, message: str, **properties: str | None) -> None: ...

    def set_outputs(self, outputs: Mapping[str, str | Path]) -> None: ...

    def add_summary(self, markdown: str) -> None: ...

    def earlier_runs(self, settings: Settings) -> EarlierRuns:
        """The runs of this change that left their files. Failing to read one is no error."""

    def kept_counts(self) -> str:
        """The text that was last posted with the comment, or nothing."""

    def mark_comment_pending(self, markdown: str) -> None:
        """Replace an earlier run's comment, if there is one. Failing to is no error."""

    def post_comment(self, markdown: str, counts: str | None) -> str:
        """The comment's URL, or nothing. Failing to comment never changes the verdict.

        `counts` is kept unseen in the comment. With None, the comment keeps those that it has.
        """


@dataclasses.dataclass(frozen=True)
class _Ending:
    """How the job ends: its exit code, and the texts for the step's summary and the comment."""

    exit_code: int
    verdict: str
    summary: str
    comment: str
    counts: str | None = None


def _on_stop(handler: Callable[[int, Any], object]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handler)


class Job:
    """Runs the gate for either action or `hango-eval ci`, and reports through the host."""

    def __init__(
        self, open_host: Callable[[Inputs], Host], given: Given, spell: Callable[[str], str]
    ) -> None:
        self._given = given
        self._spell = spell
        self._inputs, self._faults = read_inputs(given, spell)
        self._host = open_host(self._inputs)
        # A shard leaves the comment to the job that merges.
        self._comments = self._inputs.comment and bool(self._inputs.merge or not typed(given, "shard"))

    def run(self) -> int:
        ending = self._conclude()
        host = self._host
        try:
            host.set_outputs({"verdict": ending.verdict})
            host.add_summary(ending.summary)
        finally:
            with suppress(KeyboardInterrupt):
                url = host.post_comment(ending.comment, ending.counts) if self._comments else ""
                host.set_outputs({"comment-url": url})
            signal.alarm(0)
        return ending.exit_code

    def _conclude(self) -> _Ending:
        try:
            try:
                _on_stop(signal.default_int_handler)
                if self._comments:
                    # A job can be killed at any moment, and must not leave an earlier verdict standing.
                    self._host.mark_comment_pending(self._bare_report("⏳", "no verdict yet"))
                return self._evaluate()
            except EvalError as error:
                return self._ending_for_error(self._host.explain(error))
            finally:
                # From here on a signal sets a deadline, so that there is time to write the comment.
                signal.signal(signal.SIGALRM, signal.default_int_handler)
                _on_stop(lambda *_: signal.alarm(_SECONDS_TO_PUBLISH))
        except KeyboardInterrupt:
            signal.alarm(_SECONDS_TO_PUBLISH)
            return self._ending_without_verdict("the job was cancelled")
        except BaseException:
            log.exception("This is a fault in hango-eval.")
            return self._ending_without_verdict("the action crashed (see its log)")

    def _settings(self) -> Settings:
        warn_of_unknown_variables()
        faults = list(self._faults)
        try:
            settings = read_settings(self._given, self._spell, self._inputs, self._host.change)
        except UsageError as error:
            faults.append(str(error))
        if faults:
            raise UsageError("\n".join(faults))
        return settings

    def _evaluate(self) -> _Ending:
        host = self._host
        inputs = self._inputs
        if inputs.working_directory:
            host.enter(inputs.working_directory)
        settings = self._settings()
        store = host.prepare(settings)
        required = inputs.missing_baseline == "fail"
        job = CiJob(host.change.job, host.change.commit, lambda: self._earlier_runs(settings))
        if inputs.merge:
            files = _shard_files(inputs.merge)
            evaluation = pipeline.evaluate_shards(
                files, settings, store=store, baseline_required=required, job=job
            )
        else:
            evaluation = pipeline.evaluate(settings, store=store, baseline_required=required, job=job)
        verdict = evaluation.verdict
        before = verdict.comparison.before
        after = verdict.comparison.after
        host.set_outputs(
            {
                "results-file": evaluation.path,
                "replay-file": evaluation.replay_path or "",
                "artifact-name": self._artifact_name(settings, evaluation.results),
                "pass-rate": _decimal(after.pass_rate),
                "baseline-pass-rate": _decimal(before.pass_rate if before else None),
            }
        )
        hints = host.explain_no_verdict(settings) if verdict.outcome == "inconclusive" else ()
        context = dataclasses.replace(
            evaluation.context,
            title=inputs.title,
            notes=(*hints, *evaluation.context.notes),
            links=(*evaluation.context.links, ("run", host.change.run_url)),
        )
        print_report(verdict, context)
        for notice in (*hints, *evaluation.notices):
            host.annotate("notice", notice)
        level: Level = "error" if evaluation.exit_code else "warning"
        if verdict.exit_code:
            host.annotate(level, verdict.headline)
        for annotation in islice(annotations(verdict, context), MAX_ANNOTATIONS - 1):
            host.annotate(level, annotation.message, file=annotation.file, title=annotation.title)

        page = evaluation.path.with_suffix(".html")
        report.write_file(verdict, context, page)
        host.set_outputs({"report-file": page})
        summary = report.render(verdict, context, "markdown", limit=host.max_summary_bytes)
        comment = summary
        kept = counts.with_verdict(host.kept_counts(), verdict) if self._comments else ""
        room = host.max_comment_bytes - len(kept)
        if len(summary.encode()) > room:
            comment = report.render(verdict, context, "markdown", limit=room)
        return _Ending(evaluation.exit_code, verdict.outcome, summary, comment, kept)

    def _earlier_runs(self, settings: Settings) -> EarlierRuns:
        counted = counts.runs_in(self._host.kept_counts()) if self._inputs.comment else []
        # Without replay only blamed tasks are carried, and a comment says whether there are any.
        is_known_clear = self._inputs.comment and not any(run.results.tasks for run in counted)
        needs_files = settings.replay or self._host.change.is_rerun or not is_known_clear
        found = self._host.earlier_runs(settings) if needs_files else EarlierRuns()
        # The sort is stable, so a run's files come before its own counts.
        runs = sorted([*found.runs, *counted], key=lambda run: run.results.created_at or "", reverse=True)
        return EarlierRuns(runs, found.notes, self._host.change.is_rerun)

    def _artifact_name(self, settings: Settings, results: Results) -> str:
        """Only a whole run on the baseline branch takes the baseline's name: others would bury it."""
        name = self._inputs.baseline_artifact
        if settings.shard:
            return f"{name}-shard-{settings.shard[0]}"
        # A cancelled re-run would overwrite the baseline that its first attempt made.
        is_cut_rerun = self._host.change.is_rerun and not results.complete
        return name if settings.record and not is_cut_rerun else f"{name}-candidate"

    def _ending_for_error(self, error: EvalError) -> _Ending:
        self._host.annotate("error", str(error))
        context = Context(links=(("run", self._host.change.run_url),), title=self._inputs.title)
        markdown = render_error(str(error), context)
        return _Ending(error.exit_code, "inconclusive", markdown, markdown)

    def _ending_without_verdict(self, cause: str) -> _Ending:
        self._host.annotate("error", f"No verdict: {cause}.")
        markdown = self._bare_report("⚠️", f"no verdict, {cause}")
        return _Ending(NoVerdictError.exit_code, "inconclusive", markdown, markdown)

    def _bare_report(self, icon: str, state: str) -> str:
        """Uses no template or view, since that may be what broke. `state` is our own text."""
        change = self._host.change
        title = gfm.prose(self._inputs.title)
        return f"### {icon} {title}: {state}\n\n`{short_commit(change.commit)}` · [run]({change.run_url})\n"


def _shard_files(folder: Path) -> list[Path]:
    # download-artifact gives each artifact a folder of its own, unless told to merge them.
    files = sorted(folder.glob("*.json")) or sorted(folder.glob("*/*.json"))
    if not files:
        raise UsageError(f"{folder}: there are no shards' results to merge; the shards' jobs say why")
    return files


def _decimal(rate: Fraction | None) -> str:
    return "" if rate is None else str(round(float(rate), 6))
