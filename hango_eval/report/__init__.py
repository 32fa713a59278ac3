"""Reports: one view of a verdict, a renderer for each format, and the files that `--report` names."""

from pathlib import Path

from hango_eval._util import jsonio
from hango_eval.errors import UsageError
from hango_eval.gate.verdict import Verdict
from hango_eval.records.store import results_path
from hango_eval.report.prose import Context
from hango_eval.settings import REPORT_FORMATS, REPORT_SUFFIXES, Settings


def render(verdict: Verdict, context: Context, format: str, *, limit: int | None = None) -> str:
    """The report in one of `REPORT_FORMATS`.

    `limit` is the most UTF-8 bytes of Markdown, and its default fits a comment. Each renderer is imported
    only when it is asked for, to keep start-up quick.
    """
    from hango_eval.report.view import View

    view = View(verdict, context)
    match format:
        case "text":
            from hango_eval.report.screen import as_text
            from hango_eval.report.terminal import report_blocks

            return as_text(report_blocks(view))
        case "markdown":
            from hango_eval.report.markdown import render_markdown

            return render_markdown(view, limit)
        case "json":
            from hango_eval.report.document import render_json

            return render_json(view)
        case "html":
            from hango_eval.report.page import render_html

            return render_html(view)
        case "junit":
            from hango_eval.report.junit import render_junit

            return render_junit(view)
    raise ValueError(f"{format!r} is not one of {', '.join(REPORT_FORMATS)}")


def _holds_results(path: Path) -> bool:
    with path.open("rb") as file:
        return b'"format_version"' in file.read(200)


def _fault(path: Path, settings: Settings) -> str | None:
    """Why a report must not be written to this path."""
    target = path.resolve()
    is_json = path.suffix.lower() == ".json"
    in_use = (results_path(settings.results_dir, settings.label), settings.baseline)
    is_in_use = target in [each.resolve() for each in in_use if each]
    if is_in_use or (is_json and path.is_file() and _holds_results(path)):
        return "it would overwrite a results file"
    if is_json and target.is_relative_to(settings.tasks.resolve()):
        return "it would be read as a task there"
    return None


def prepare_files(settings: Settings) -> None:
    """Refuse a bad name before anything is paid for, and leave no earlier verdict under a good one."""
    for path in settings.report:
        if fault := _fault(path, settings):
            raise UsageError(f"{path}: give the report another name: {fault}")
    for path in settings.report:
        try:
            # Writing an empty file proves that the report can be written later.
            with jsonio.replacing(path):
                pass
            path.unlink()
        except OSError as error:
            raise UsageError(f"{path}: the report cannot be written here: {error.strerror}") from None


def write_file(verdict: Verdict, context: Context, path: Path) -> None:
    """Write the report in the format that the path's suffix names."""
    with jsonio.replacing(path) as file:
        file.write(render(verdict, context, REPORT_SUFFIXES[path.suffix.lower()]).encode())
