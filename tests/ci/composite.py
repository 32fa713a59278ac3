"""Plays GitHub's runner for host/action.yml, by the rules in its CompositeActionHandler and ScriptHandler."""

import os
import re
import subprocess
from types import SimpleNamespace

import yaml

from tests.ci.runner import ROOT, Runner, pull_request, read_outputs
from tests.support.fake_github import TOKEN, zipped
from tests.support.forking import MACHINE_ENVIRONMENT

HOST = yaml.safe_load((ROOT / "host/action.yml").read_text(encoding="utf-8"))
BASH = ["bash", "--noprofile", "--norc", "-e", "-o", "pipefail"]


def _value(expression, contexts):
    """The part of the expression language that the action uses. No job is ever cancelled here."""
    value = True
    for term in expression.split("&&"):
        left, _, right = (side.strip() for side in term.partition("!="))
        assert re.fullmatch(r"always\(\)|(inputs|github|steps)\.[\w.-]+", left), left
        value = value and (left == "always()" or contexts.get(left, ""))
        if right:
            value = value != right.strip("'")
    return value


def _filled(text, contexts):
    def as_text(value):
        return str(value).lower() if isinstance(value, bool) else value

    return re.sub(r"\$\{\{(.*?)\}\}", lambda match: as_text(_value(match[1], contexts)), as_text(text))


class HostRunner(Runner):
    """Its jobs share one machine, so the gate is installed only by the first."""

    def __init__(self, folder, github, path):
        self.path, self.temp, self.installed = path, folder / "temp", False
        self.temp.mkdir()
        super().__init__(folder, github)

    def __call__(self, trigger=None, *, run_id=None, env=None, **inputs):
        trigger = trigger or pull_request()
        run_id, files = self.begin(trigger, run_id)
        variables = self.variables(trigger, run_id, files) | (env or {})
        variables |= {
            "PATH": self.path,
            "RUNNER_TEMP": str(self.temp),
            "GITHUB_ACTION_PATH": str(ROOT / "host"),
        }
        contexts = {"github.token": TOKEN, "github.run_attempt": variables["GITHUB_RUN_ATTEMPT"]}
        contexts |= {f"inputs.{name}": text for name, text in self.input_texts(inputs).items()}
        job = SimpleNamespace(code=0, log="", artifact=None, run_id=run_id)
        for step in HOST["runs"]["steps"]:
            if not (_filled(step["if"], contexts) not in ("", "false") if "if" in step else job.code == 0):
                continue
            if "uses" in step:
                assert step["uses"].startswith("actions/upload-artifact@")
                given = {name: _filled(text, contexts) for name, text in step["with"].items()}
                job.artifact = self._upload_artifact(given, trigger, run_id)
            elif "id" in step or not self.installed:
                self._run(step, variables, contexts, files, job)
                self.installed = job.code == 0 or "id" in step
        job.outputs = {name: _filled(output["value"], contexts) for name, output in HOST["outputs"].items()}
        job.summary = (files / "summary").read_text(encoding="utf-8")
        job.ending = (job.code, job.outputs["verdict"])
        print(job.log)  # pytest shows it when a test fails
        return job

    def _run(self, step, variables, contexts, files, job):
        assert step["shell"] == "bash" and "${{" not in step["run"]
        (script := files / "script.sh").write_text(step["run"], encoding="utf-8")
        own = {name: _filled(text, contexts) for name, text in step.get("env", {}).items()}
        # Installing needs this machine's way to the package index.
        machine = {} if "id" in step else MACHINE_ENVIRONMENT
        env = machine | variables | own | {name: machine[name] for name in ("HOME",) if name in machine}
        ended = subprocess.run([*BASH, script], cwd=self.workspace, env=env, capture_output=True, text=True)
        job.code, job.log = ended.returncode, job.log + ended.stdout + ended.stderr
        contexts |= {
            f"steps.{step.get('id')}.outputs.{name}": text for name, text in read_outputs(files).items()
        }

    def _upload_artifact(self, given, trigger, run_id):
        patterns = [line.strip() for line in given["path"].splitlines() if line.strip()]
        assert not any(".." in pattern.split("/") for pattern in patterns)
        paths = [self.workspace / pattern for pattern in patterns]
        top = os.path.commonpath([path.parent for path in paths])
        return self.github.upload(
            zipped({os.path.relpath(path, top): path.read_bytes() for path in paths}),
            name=given["name"],
            **trigger.head,
            run_id=run_id,
        )
