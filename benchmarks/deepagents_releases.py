"""The shipped suite, replayed across releases of deepagents: `python -m benchmarks.deepagents_releases`.

The local server is started on each release in turn, with its scripted model behind `--gateway`. Each upgrade
is gated as a pull request would be, and becomes the baseline if it needed live attempts. Only deepagents
changes: LangChain and the rest stay as they are installed.
"""

import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import click

from benchmarks.runs import Run
from tests.support.docs import ROOT
from tests.support.process import Cli

RELEASES = [f"0.7.{patch}" for patch in range(33)]
SESSION_IDS = r"session_[0-9a-f]+"  # After compaction the model is told the session's fresh id.


def installed(release, packages):
    folder = packages / release
    if not folder.exists():
        install = ["pip", "install", "--quiet", "--no-deps", "--target", folder, f"deepagents=={release}"]
        subprocess.run([sys.executable, "-m", *install], check=True)
    return folder


@contextmanager
def serving(cli, *options, env=None):
    """Gives the server's URL."""
    with (
        (cli.folder / "serve.log").open("a") as log,
        cli.start("serve", "--port", 0, *options, env=env, stderr=log) as server,
    ):
        try:
            if not (url := server.stdout.readline().strip()):
                raise click.ClickException(f"the local server did not start: see {log.name}")
            yield url
        finally:
            server.terminate()


@click.command(help=__doc__)
@click.option("--packages", type=click.Path(path_type=Path), default=ROOT / "build/deepagents")
@click.option("--out", type=click.Path(path_type=Path), default=ROOT / "evals/results/deepagents")
@click.argument("releases", nargs=-1)
def main(packages, out, releases):
    shutil.copytree(ROOT / "evals/tasks", out / "evals/tasks", dirs_exist_ok=True)
    cli, baseline = Cli(out), ()
    with socket.create_server(("127.0.0.1", 0)) as free:
        gateway = free.getsockname()[1]

    def run(label, server, *arguments):
        options = ("--base-url", server, "--api-key", "any-key-will-do", "--gateway", gateway)
        replay = ("--replay", "--replay-ignore", SESSION_IDS, "--report", f"{label}.md")
        env = {"OPENAI_BASE_URL": f"{provider}/v1", "ANTHROPIC_BASE_URL": provider}
        done = cli("run", "--label", label, *options, *replay, *baseline, *arguments, env=env, timeout=None)
        return Run.read(out, label, done), done.returncode

    print("| Release | Verdict | Tasks cleared | Live attempts | First difference |\n|---|---|--:|--:|---|")
    with serving(cli) as provider:
        for release in releases or RELEASES:
            model = ("--model-url", f"http://127.0.0.1:{gateway}/v1", "--model", "scripted")
            with serving(cli, *model, env={"PYTHONPATH": installed(release, packages.absolute())}) as server:
                gated, code = run(release, server, "--fail-on-task-regression" if baseline else "--record")
                row = [release, gated.verdict(code), gated.cleared, gated.live_attempts, gated.differences]
                print(f"| {' | '.join(map(str, row))} |", flush=True)
                if not baseline:
                    baseline = ("--baseline", f"evals/results/{release}.json")
                elif gated.live_attempts:
                    run(f"main-{release}", server, "--record")
                    baseline = ("--baseline", f"evals/results/main-{release}.json")


if __name__ == "__main__":
    main()
