import re

from tests.support import builders
from tests.support.fake_github import TOKEN
from tests.support.fake_hango import Answer, error

COMMANDS = "\n::add-mask::x\n  ::stop-commands::y\r::error::z ##[warning]w %0A::notice::v \x1b[2J"


def assert_only_our_commands(step):
    lines = re.split("[\r\n]", step.log)
    commands = [line for line in lines if line.lstrip().startswith("::")]
    assert commands and all(re.match(r"::(error|notice) title=", line) for line in commands)
    assert "##[" not in step.log and "\x1b" not in step.log


def test_what_an_agent_or_a_task_says_issues_no_command(action, hango, baseline):
    path = action.workspace / "evals/tasks/second.json"
    path.unlink()
    check = {"kind": "final_contains", "value": f"missing{COMMANDS}"}
    builders.write_json(path.with_name("a,b::c%.json"), builders.task("second", check))
    hango.agent = lambda turn: Answer(f"hello {COMMANDS}", calls=[COMMANDS])
    step = action()
    assert step.ending == (1, "fail")
    assert_only_our_commands(step)
    assert any("file=evals/tasks/a%2Cb%3A%3Ac%25.json::" in line for line in step.commands("error"))


def test_what_a_server_or_an_input_says_issues_no_command(action, hango, baseline):
    hango.intercept = lambda request, serve: error(401, COMMANDS)
    assert_only_our_commands(action())
    assert_only_our_commands(action(tasks=f"nowhere{COMMANDS}"))


def test_no_secret_reaches_the_log_a_file_or_the_comment(action, github, hango, baseline):
    secrets = [hango.key, TOKEN, "runtime-token-of-the-job"]
    hango.agent = lambda turn: Answer(" ".join(secrets))
    step = action(env={"ACTIONS_RUNTIME_TOKEN": secrets[2]})
    assert step.ending == (1, "fail")
    refused = action(repeat=TOKEN)
    files = [path.read_text(encoding="utf-8") for path in action.folder.rglob("*") if path.is_file()]
    everything = "".join([step.log, refused.log, github.comments[0]["body"], *files])
    assert "redacted" in step.summary and "redacted" in refused.summary
    assert not [secret for secret in secrets if secret in everything]
