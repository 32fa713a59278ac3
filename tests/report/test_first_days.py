"""What a new user is told on recording a baseline, forgetting a key, and accepting a drop."""

import re

from tests.gateway.shop import Shop
from tests.support.builders import write_task


def test_the_forecast_of_a_first_recording_covers_every_attempt(cli, model):
    shop = Shop(cli, model)
    shop.task("a")
    shop.task("b")

    shop.record()

    [most] = re.findall(r"up to (\d+) attempts in all", shop.said)
    assert int(most) == sum(len(task["attempts"]) for task in shop.tasks.values())


def test_a_missing_key_is_not_called_an_outage(cli):
    (cli.folder / "agent.py").write_text(
        "import os\ndef answer(text): return os.environ['MY_OPENAI_API_KEY']"
    )
    write_task(cli.folder, target="agent.py:answer")

    done = cli("run")

    assert done.returncode == 3
    assert "Set a valid API key for the agent's model" in done.stdout
    assert "provider is back" not in done.stdout


def test_an_acceptance_needs_a_reason_and_is_left_out_of_the_pass_rate(cli, model):
    shop = Shop(cli, model)
    shop.task("kept")
    shop.task("dropped")
    shop.record()
    shop.knobs({"dropped": {"result": "lost"}})
    for reason in ("…", "...", " "):
        refused = cli("accept", "dropped", "--reason", reason)
        assert refused.returncode == 2 and "say why" in refused.stderr
    assert cli("accept", "dropped", "--reason", "We lose orders now").returncode == 0

    shop.gate()

    assert "pass rate held at 100%, leaving out 1 accepted task; accepted on purpose" in shop.said
