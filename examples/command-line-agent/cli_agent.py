"""Runs a command-line agent in the attempt's own folder.

AGENT_COMMAND is the agent, which gets the input as its last argument. To confine it to a container:

    AGENT_COMMAND='docker run --rm -v {folder}:/work -w /work my-agent-image'
"""

import asyncio
import os
import shlex

from hango_eval import AttemptError


def write_notes(case):
    (case.folder / "notes.txt").write_text("We recieved the parcel.\n")


async def run(text, folder):
    command = [word.replace("{folder}", str(folder)) for word in shlex.split(os.getenv("AGENT_COMMAND", ""))]
    if not command:
        raise AttemptError("set AGENT_COMMAND to the agent's command line")
    try:
        agent = await asyncio.create_subprocess_exec(
            *command, text, cwd=folder, stdout=asyncio.subprocess.PIPE
        )
    except OSError as error:
        raise AttemptError(f"AGENT_COMMAND cannot be started: {error}") from error
    try:
        answer, _ = await agent.communicate()
    finally:
        if agent.returncode is None:  # The attempt timed out, or the run was stopped.
            agent.terminate()
    return {"text": answer.decode(errors="replace"), "state": "failed" if agent.returncode else "succeeded"}
