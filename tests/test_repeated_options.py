"""An option that is given twice loses neither value."""

from tests.support.builders import write_task


def test_lists_add_up_and_a_second_tasks_folder_is_refused(cli, tmp_path):
    for name in "abcd":
        write_task(tmp_path, name)

    listed = cli("list", "--only", "a", "--only", "b,d")
    twice = cli("list", "--tasks", "evals", "--tasks", "evals/tasks")
    pushed = cli("run", "--push", "brain", "--push", "langfuse")

    assert [line.split()[0] for line in listed.stdout.splitlines()] == ["a", "b", "d"]
    assert twice.returncode == 2 and "'--tasks': it was given more than once" in twice.stderr
    assert pushed.returncode == 2 and "Did you mean 'braintrust'?" in pushed.stderr
