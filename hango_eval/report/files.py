"""The files that `--report` names."""

from pathlib import Path

from hango_eval._util import jsonio
from hango_eval._util.log import log
from hango_eval.errors import UsageError
from hango_eval.gate.verdict import Verdict
from hango_eval.records.store import results_path
from hango_eval.report import render
from hango_eval.report.prose import Context
from hango_eval.settings import REPORT_FORMATS, Settings


def _holds_results(path: Path) -> bool:
    with path.open("rb") as file:
        return b'"format_version"' in file.read(200)


def _fault(path: Path, settings: Settings) -> str | None:
    where, is_json = path.resolve(), path.suffix.lower() == ".json"
    kept = (results_path(settings.results_dir, settings.label), settings.baseline)
    if where in [each.resolve() for each in kept if each] or (
        is_json and path.is_file() and _holds_results(path)
    ):
        return "it would overwrite a results file"
    if is_json and where.is_relative_to(settings.tasks.resolve()):
        return "it would be read as a task there"
    return None


def prepare(settings: Settings) -> None:
    """Refuse a bad name before anything is paid for, and leave no earlier verdict under a good one."""
    for path in settings.report:
        if fault := _fault(path, settings):
            raise UsageError(f"{path}: give the report another name: {fault}")
    for path in settings.report:
        try:
            with jsonio.replacing(path):
                pass
            path.unlink()
        except OSError as error:
            raise UsageError(f"{path}: the report cannot be written here: {error.strerror}") from None


def write(verdict: Verdict, context: Context, settings: Settings) -> None:
    for path in settings.report:
        with jsonio.replacing(path) as file:
            file.write(render(verdict, context, REPORT_FORMATS[path.suffix.lower()]).encode())
        log.info("Report: %s", path)
