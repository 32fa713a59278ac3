"""Reading and writing results files."""

from pathlib import Path

from hango_eval._util import jsonio
from hango_eval._util.text import safe_name
from hango_eval._util.validation import validate
from hango_eval.errors import UsageError
from hango_eval.records.results import FORMAT_VERSION, Results
from hango_eval.settings import Settings

MAX_RESULTS_MEGABYTES = 256


def results_path(results_dir: Path, label: str) -> Path:
    return results_dir / f"{safe_name(label)}.json"


def parse_results(data: bytes, source: str) -> Results:
    document = jsonio.parse_document(data, source)
    if not isinstance(document, dict) or "format_version" not in document:
        raise UsageError(f"{source}: not a results file: it has no 'format_version'")
    version = document["format_version"]
    if type(version) is not int:
        raise UsageError(f"{source}: format_version should be a whole number, without quotes")
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{source}: format_version {version} is newer than this release reads ({FORMAT_VERSION}); "
            "upgrade hango-eval"
        )
    return validate(Results, document, source)


def read_results(path: Path) -> Results:
    if path.suffix.lower() != ".json" and not path.exists():
        usual = results_path(Settings.results_dir, str(path))
        raise UsageError(f"{path}: no such file. If that is a label, give its results file, such as {usual}")
    return parse_results(jsonio.read_bytes(path, MAX_RESULTS_MEGABYTES), str(path))


def write_results(results: Results, results_dir: Path) -> Path:
    path = results_path(results_dir, results.label)
    with jsonio.replacing(path) as file:
        file.write(Results.__pydantic_serializer__.to_json(results, indent=1))
        file.write(b"\n")
    return path
