"""A developer's clone, with a shell in which the commands of a report can be typed."""

import os
import re
import subprocess
import sys
import uuid

from tests.support.fake_github import REPOSITORY, TOKEN
from tests.support.process import Cli, clean_environment

IDENTITY = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
NEEDS_NO_SHELL = re.compile(r"hango-eval [\w ./-]+")


class Laptop:
    def __init__(self, folder, github):
        self.folder = folder
        self.bin = folder.parent / "bin"
        self.bin.mkdir()
        # Neither the developer's own login nor their git settings may reach a test.
        self.install("gh", "exit 1")
        self.install("hango-eval", f'exec {sys.executable} -P -m hango_eval "$@"')
        self.env = {
            "PATH": f"{self.bin}:{os.environ['PATH']}",
            "GITHUB_API_URL": github.api_url,
            "GITHUB_TOKEN": TOKEN,
            "GH_TOKEN": "",
            "GIT_CONFIG_GLOBAL": os.devnull,
        }
        folder.mkdir(exist_ok=True)
        self.git("init", "--quiet", "--initial-branch", "main")
        self.git("remote", "add", "origin", f"git@github.com:{REPOSITORY}.git")

    def install(self, name, script):
        (self.bin / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / name).chmod(0o755)

    def git(self, *arguments):
        command = ["git", *IDENTITY, *arguments]
        return subprocess.check_output(command, cwd=self.folder, env=self.env, text=True).strip()

    def commit(self):
        self.git("commit", "--quiet", "--allow-empty", "--message", uuid.uuid4().hex)
        return self.git("rev-parse", "HEAD")

    def __call__(self, command, **variables):
        env = self.env | variables
        if NEEDS_NO_SHELL.fullmatch(command):
            done = Cli(self.folder)(*command.split()[1:], env=env)
        else:
            env = clean_environment(env)
            done = subprocess.run(
                command, shell=True, cwd=self.folder, env=env, capture_output=True, text=True
            )
        print(command, done.stdout, done.stderr)  # pytest shows it when a test fails
        assert "Traceback" not in done.stderr
        assert TOKEN not in done.stdout + done.stderr
        return done

    def results(self, name):
        return self.folder / "evals/results" / name
