"""A label's last run counts as this change's only if its commit is in this branch."""

import subprocess

from tests.gateway.shop import Shop


def test_a_task_is_not_called_fixed_on_a_branch_that_never_broke_it(cli, model):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, *arguments], cwd=cli.folder, check=True, capture_output=True)

    def commit(branch, start, knobs):
        git("checkout", "-b", branch, start)
        shop.knobs(knobs)
        git("add", "knobs.json")
        git("commit", "-m", branch)

    shop = Shop(cli, model)
    shop.task("order")
    git("init", "-b", "trunk")
    git("commit", "--allow-empty", "-m", "Start")
    shop.record()
    for branch, start in (("unrelated", "trunk"), ("mended", "broken-mended")):
        commit(f"broken-{branch}", "trunk", {"*": {"result": "lost"}})
        shop.gate(exits=1)
        commit(branch, start, {})
        shop.gate()
        assert ("fixed since the last run" in shop.said) == (branch == "mended")
