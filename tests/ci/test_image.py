"""Runs the built image. scripts/image-test.sh builds it and sets the variables."""

import json
import os
import subprocess

import pytest

from tests.ci.runner import OWNER, break_agent, give_away, owners, pull_request, push
from tests.support import builders
from tests.support.scripted_model import ScriptedModel

IMAGE, BASE_IMAGE, ENGINE = (os.environ.get(name) for name in ("IMAGE", "BASE_IMAGE", "ENGINE"))
MOST_ADDED_BYTES = 135_000_000
"""Enough for the lock, and too little for the local server's packages or a stray environment."""

pytestmark = pytest.mark.skipif(not (IMAGE and BASE_IMAGE), reason="run `make image-test`")


def output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@pytest.fixture
def container():
    """Gives the command that runs an image as `docker run` would, on this machine's network."""
    made = []

    def command(*arguments, image=IMAGE, options=()):
        if ENGINE == "docker":
            return ["docker", "run", "--rm", "--network=host", *options, image, *arguments]
        made.append(output("buildah", "from", "--pull-never", image))
        entrypoint = json.loads(output("buildah", "inspect", made[-1]))["OCIv1"]["config"].get("Entrypoint")
        options = [option.replace("--workdir", "--workingdir") for option in options]
        return ["buildah", "run", *options, made[-1], "--", *(entrypoint or ()), *arguments]

    yield command
    if made:
        output("buildah", "rm", *made)


@pytest.fixture
def owner(action):
    if os.geteuid() != 0:
        return os.getuid(), os.getgid()
    give_away(action.workspace)
    return OWNER


def mounted(action, variables):
    """The runner's mounts, with paths in the variables translated as it does."""
    mounts = {action.workspace: "/github/workspace", action.folder / "steps": "/github/file_commands"}
    (action.folder / "steps").mkdir(exist_ok=True)
    options = ["--workdir=/github/workspace", *(f"--volume={host}:{inner}" for host, inner in mounts.items())]
    for name, value in variables.items():
        for host, inner in mounts.items():
            value = value.replace(str(host), inner)
        options.append(f"--env={name}={value}")
    return options


def test_as_the_action(container, action, github, hango, owner):
    action.launch = lambda variables: (container(options=mounted(action, variables)), dict(os.environ))
    (action.workspace / "hango_eval.py").write_text("raise SystemExit(9)")
    recorded = action(push())
    assert recorded.ending == (0, "no-baseline")
    action.upload(recorded)
    break_agent(hango, "second")
    assert action(pull_request()).ending == (1, "fail")
    assert "second" in github.comments[0]["body"]
    assert owners(action.workspace / "evals") == {owner}


def test_as_the_command_line(container, action, hango, owner):
    (action.workspace / "agent.py").write_text("def answer(text):\n    return text\n")
    builders.write_task(action.workspace, "python", target="agent:answer")
    builders.write_task(action.workspace, "chat", target="chat")
    if owner == OWNER:
        give_away(action.workspace)
    with ScriptedModel() as model:
        options = mounted(action, hango.env | model.chat_env)
        output(
            *container(
                "run", "--label", "image", "--record", "--replay", "--fail-under", "1", options=options
            )
        )
        again = ["--baseline", "evals/results/image.json", "--replay", "--report", "page.html"]
        output(*container("run", *again, options=options))
    assert len(builders.read_results(action.workspace, "image")["tasks"]) == 4
    assert builders.attempts_by_task(action.workspace)["chat"][0]["replayed"]
    assert owners(action.workspace) == {owner}
    assert output(*container("--version")).startswith("hango-eval")


def bare(container, image, *arguments):
    """Runs a program other than the entry point."""
    command = container(image=image, options=["--entrypoint="] if ENGINE == "docker" else [])
    return output(*(command if ENGINE == "docker" else command[: command.index("--") + 1]), *arguments)


def test_it_has_the_script_and_every_dependency(container):
    assert bare(container, IMAGE, "hango-eval", "--version").startswith("hango-eval")
    assert "No broken requirements" in bare(container, IMAGE, "python", "-m", "pip", "check")


def test_size(container):
    measure = ["du", "--summarize", "--bytes", "--one-file-system", "/opt", "/root", "/tmp", "/usr"]

    def size(image):
        return sum(int(line.split()[0]) for line in bare(container, image, *measure).splitlines())

    added = size(IMAGE) - size(BASE_IMAGE)
    print(f"The image adds {added / 1e6:.1f} MB to its base.")
    assert 0 < added < MOST_ADDED_BYTES
