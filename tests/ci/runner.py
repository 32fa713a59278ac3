"""Plays GitHub's runner: starts entrypoint.py with the variables and files that a container action gets."""

import json
import os
import re
import subprocess
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.support import forking
from tests.support.fake_github import FORK_ID, REPOSITORY, REPOSITORY_ID, TOKEN, WORKFLOW, sha, zipped
from tests.support.fake_hango import Answer

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text(encoding="utf-8"))
ENTRYPOINT = forking.ENTRYPOINT
OWNER = (1001, 118)


@dataclass(frozen=True)
class Trigger:
    name: str
    ref: str
    commit: str
    payload: dict
    actor: str = "a-developer"
    head_commit: str | None = None

    @property
    def head(self):
        """What GitHub says of the run that made an artifact."""
        if head := self.payload.get("pull_request", {}).get("head"):
            return {"branch": head["ref"], "commit": self.head_commit, "fork": head["repo"]["id"] == FORK_ID}
        return {"branch": self.ref.removeprefix("refs/heads/"), "commit": self.commit}


def push(commit="main-1", branch="main", name="push"):
    return Trigger(name, f"refs/heads/{branch}", commit, {})


def pull_request(commit="change-1", base="main", base_commit="main-1", fork=False, **fields):
    head = {"sha": sha(commit), "ref": "change", "repo": {"id": FORK_ID if fork else REPOSITORY_ID}}
    target = {"sha": sha(base_commit), "ref": base, "repo": {"id": REPOSITORY_ID}}
    payload = {"pull_request": {"number": 12, "head": head, "base": target}}
    name = fields.pop("name", "pull_request")
    return Trigger(name, "refs/pull/12/merge", "test-merge", payload, head_commit=commit, **fields)


def merge_group(base_commit="main-1"):
    payload = {"merge_group": {"base_ref": "refs/heads/main", "base_sha": sha(base_commit)}}
    return Trigger("merge_group", "refs/heads/gh-readonly-queue/main/pr-12-abc", "queued", payload)


def read_outputs(files):
    return dict(line.split("=", 1) for line in (files / "output").read_text(encoding="utf-8").splitlines())


class Step:
    """One use of the action."""

    def __init__(self, trigger, run_id, files, process):
        self.trigger, self.run_id, self.files, self.process = trigger, run_id, files, process

    def wait(self):
        self.log = self.process.communicate(timeout=300)[0]
        self.code = self.process.returncode
        self.summary = (self.files / "summary").read_text(encoding="utf-8")
        self.outputs = read_outputs(self.files)
        assert self.outputs.keys() <= ACTION["outputs"].keys()
        self.ending = (self.code, self.outputs.get("verdict"))
        print(self.log)  # pytest shows it when a test fails
        return self

    def commands(self, level):
        return re.findall(rf"^\s*::{level}\b.*", self.log, re.MULTILINE)


class Runner:
    def __init__(self, folder, github, server=None):
        self.folder, self.workspace, self.github = folder, folder / "workspace", github
        self.workspace.mkdir()
        self.inputs = {}
        if server:
            self.use(server)
        self.attempts = Counter()
        """By run. A step that is given a run's id is in its next attempt."""
        self.launch = lambda variables: (ENTRYPOINT, variables)

    def use(self, server):
        self.inputs = {"base_url": server.url, "api_key": server.key}

    def __call__(self, trigger=None, **options):
        return self.start(trigger, popen=forking.popen, **options).wait()

    def begin(self, trigger, run_id):
        """The run's id, and the folder of the files that the runner gives a step."""
        if run_id is None:
            run_id = self.github.start_run(trigger.name)
            if pull := trigger.payload.get("pull_request"):
                self.github.head = pull["head"]["sha"]
        self.attempts[run_id] += 1
        files = self.folder / "steps" / str(len(list(self.folder.glob("steps/*"))))
        files.mkdir(parents=True)
        repository = {} if trigger.name == "schedule" else {"repository": {"default_branch": "main"}}
        (files / "event.json").write_text(json.dumps(trigger.payload | repository))
        for name in ("output", "summary"):
            (files / name).touch()
        return run_id, files

    def start(self, trigger=None, *, run_id=None, env=None, popen=forking.new_process, **inputs):
        trigger = trigger or pull_request()
        run_id, files = self.begin(trigger, run_id)
        given = {f"INPUT_{name.upper()}": text for name, text in self.input_texts(inputs).items()}
        command, variables = self.launch(self.variables(trigger, run_id, files) | given | (env or {}))
        process = popen(
            command,
            cwd=self.workspace,
            env={"PATH": os.environ["PATH"]} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        return Step(trigger, run_id, files, process)

    def upload(self, step):
        """What the workflow's upload-artifact step does."""
        paths = [
            self.workspace / path for name, path in step.outputs.items() if name.endswith("-file") and path
        ]
        return self.github.upload(
            zipped({path.name: path.read_bytes() for path in paths}),
            name=step.outputs["artifact-name"],
            **step.trigger.head,
            run_id=step.run_id,
        )

    def results(self, step):
        return json.loads((self.workspace / step.outputs["results-file"]).read_bytes())

    def input_texts(self, inputs):
        defaults = {name: declared.get("default", "") for name, declared in ACTION["inputs"].items()}
        given = {name.replace("_", "-"): str(value) for name, value in (self.inputs | inputs).items()}
        assert given.keys() <= defaults.keys()
        return {
            name: value.replace("${{ github.token }}", TOKEN) for name, value in (defaults | given).items()
        }

    def variables(self, trigger, run_id, files):
        return {
            "CI": "true",
            "HOME": str(files),
            "GITHUB_ACTIONS": "true",
            "GITHUB_ACTOR": trigger.actor,
            "GITHUB_API_URL": self.github.api_url,
            "GITHUB_GRAPHQL_URL": self.github.url + self.github.graphql_path,
            "GITHUB_SERVER_URL": "https://github.example",
            "GITHUB_EVENT_NAME": trigger.name,
            "GITHUB_EVENT_PATH": str(files / "event.json"),
            "GITHUB_OUTPUT": str(files / "output"),
            "GITHUB_STEP_SUMMARY": str(files / "summary"),
            "GITHUB_REF": trigger.ref,
            "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_JOB": "evals",
            "GITHUB_RUN_ATTEMPT": str(self.attempts[run_id]),
            "GITHUB_RUN_ID": str(run_id),
            "GITHUB_SHA": sha(trigger.commit),
            "GITHUB_WORKFLOW_REF": f"{REPOSITORY}/{WORKFLOW}@{trigger.ref}",
            "GITHUB_WORKSPACE": str(self.workspace),
        }


def break_agent(hango, *task_ids):
    """Make the stand-in's agent fail the tasks whose ids are given, or all of them."""

    def agent(turn):
        broken = not task_ids or turn.agent["slug"].startswith(tuple(f"eval-{name}" for name in task_ids))
        return Answer("no" if broken else turn.input)

    hango.agent = agent


def give_away(folder):
    for path in (folder, *folder.rglob("*")):
        os.chown(path, *OWNER)


def owners(folder):
    return {(path.stat().st_uid, path.stat().st_gid) for path in (folder, *folder.rglob("*"))}
