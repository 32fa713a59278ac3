"""Writes the settings into both actions and the manual's table of inputs. Run it after adding a setting.

The outputs are written by hand in action.yml, and copied from there.
"""

import json
import re
from pathlib import Path

import yaml

from hango_eval._util.options import Option, declared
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
    """Replace what stands between the markers `start` and `end` with `lines`."""
    first = text.index(start) + len(start)
    return text[:first] + "".join(f"{line}\n" for line in lines) + text[text.index(end, first - 1) + 1 :]


def _scalar(text: str) -> str:
    """Quote the text if YAML would not read it as a plain string."""
    return json.dumps(text, ensure_ascii=False) if re.search(r": | #|^\W", text) else text


def _action_inputs() -> list[str]:
    lines = []
    for field, option in OPTIONS.items():
        description = _meaning(option)
        if default := JOB_DEFAULTS.get(field) or option.default:
            description += f" Default: {default}."
        lines.append(f"  {input_name(field)}:")
        lines.append(f"    description: {_scalar(description)}")
        if field == "github_token":
            lines.append("    default: ${{ github.token }}")
    return lines


def _host_variables() -> list[str]:
    """A composite action has to pass each input on to its step by name."""
    names = [input_name(field) for field in OPTIONS]
    return [f"        INPUT_{name.upper()}: ${{{{ inputs.{name} }}}}" for name in names]


def _host_outputs(container_action: str) -> list[str]:
    lines = []
    for name, output in yaml.safe_load(container_action)["outputs"].items():
        lines.append(f"  {name}:")
        lines.append(f"    description: {_scalar(output['description'])}")
        lines.append(f"    value: ${{{{ steps.gate.outputs.{name} }}}}")
    return lines


def _table_rows() -> list[str]:
    rows = []
    for field, option in OPTIONS.items():
        if field in IN_THE_TABLE:
            default = JOB_DEFAULTS.get(field) or (option.default and f"`{option.default}`")
            cells = (f"`{input_name(field)}`", default, _meaning(option))
            rows.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
    return rows


def _meaning(option: Option) -> str:
    return option.help + (" One a line." if option.repeatable else "")


def synced() -> dict[Path, str]:
    """Return what each file should hold."""
    container_path = ROOT / "action.yml"
    container = container_path.read_text(encoding="utf-8")
    container = _between(container, "\ninputs:\n", "\n\noutputs:", _action_inputs())

    host_path = ROOT / "host/action.yml"
    host = host_path.read_text(encoding="utf-8")
    host = _between(host, "\ninputs:\n", "\n\noutputs:", _action_inputs())
    host = _between(host, "\noutputs:\n", "\n\nruns:", _host_outputs(container))
    host = _between(host, "      env:\n", "\n      run:", _host_variables())

    manual_path = ROOT / "docs/action.md"
    manual = manual_path.read_text(encoding="utf-8")
    manual = _between(manual, "| Input | Default | Meaning |\n|---|---|---|\n", "\n\n", _table_rows())
    return {container_path: container, host_path: host, manual_path: manual}


if __name__ == "__main__":
    for path, text in synced().items():
        path.write_text(text, encoding="utf-8")
