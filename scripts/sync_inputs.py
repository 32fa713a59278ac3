"""Writes the settings into both actions and the manual's table of inputs. Run it after adding a setting.

The outputs are written by hand in action.yml, and copied from there.
"""

import json
import re
from pathlib import Path

import yaml

from hango_eval._util.options import declared
from hango_eval.ci.github.host import input_name
from hango_eval.ci.inputs import OPTIONS, Inputs

ROOT = Path(__file__).parents[1]

# Where the job's default is not that of `hango-eval run`.
JOB_DEFAULTS = {
    "label": "like pr-12-a41c7d2 or main-16199e8",
    "namespace": "like pr-12; none on the baseline branch",
    "record": "true on the baseline branch",
    "live": "with replay, true in a scheduled run",
    "python": "in the host action, the job's python",
    "baseline_branch": "the pull request's base if it has a baseline, else the default branch",
    "github_token": "the job's token",
}
# The manual lists the other inputs once, as the options of `hango-eval run`.
IN_THE_TABLE = {"select", *JOB_DEFAULTS, *declared(Inputs)}


def _between(text: str, start: str, end: str, lines: list[str]) -> str:
    first = text.index(start) + len(start)
    return text[:first] + "".join(f"{line}\n" for line in lines) + text[text.index(end, first - 1) + 1 :]


def _scalar(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if re.search(r": | #|^\W", text) else text


def synced() -> dict[Path, str]:
    """What each file should hold."""
    inputs, variables, rows = [], [], []
    for field, option in OPTIONS.items():
        name, default = input_name(field), JOB_DEFAULTS.get(field)
        meaning = option.help + (" One a line." if option.repeatable else "")
        description = meaning + (f" Default: {said}." if (said := default or option.default) else "")
        inputs += [f"  {name}:", f"    description: {_scalar(description)}"]
        if field == "github_token":
            inputs.append("    default: ${{ github.token }}")
        variables.append(f"        INPUT_{name.upper()}: ${{{{ inputs.{name} }}}}")
        if field in IN_THE_TABLE:
            cells = (f"`{name}`", default or (option.default and f"`{option.default}`"), meaning)
            rows.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")

    paths = [ROOT / name for name in ("action.yml", "host/action.yml", "docs/action.md")]
    container, host, manual = (path.read_text(encoding="utf-8") for path in paths)
    outputs = []
    for name, output in yaml.safe_load(container)["outputs"].items():
        outputs += [f"  {name}:", f"    description: {_scalar(output['description'])}"]
        outputs.append(f"    value: ${{{{ steps.gate.outputs.{name} }}}}")
    host = _between(host, "\noutputs:\n", "\n\nruns:", outputs)
    host = _between(host, "      env:\n", "\n      run:", variables)
    texts = [_between(action, "\ninputs:\n", "\n\noutputs:", inputs) for action in (container, host)]
    texts.append(_between(manual, "| Input | Default | Meaning |\n|---|---|---|\n", "\n\n", rows))
    return dict(zip(paths, texts, strict=True))


if __name__ == "__main__":
    for path, text in synced().items():
        path.write_text(text, encoding="utf-8")
