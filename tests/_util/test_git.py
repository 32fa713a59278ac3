"""Which files count as ignored, against git's own answer."""

import random
import subprocess

import pytest

from hango_eval._util.git import GitIgnore

PATTERNS = [
    "*.csv",
    "!keep.csv",
    "data/",
    "/data",
    "a/*",
    "!a/data",
    "**/b",
    "b/**",
    "!*.json",
    "# x",
    "",
    "t.*",
]
FILES = [
    f"{folder}{name}"
    for folder in ("", "a/", "data/", "a/data/", "a/b/")
    for name in ("t.json", "keep.csv", "x.csv")
]


@pytest.mark.process
def test_the_answer_is_gits(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    subprocess.run(["git", "init", "-q"], check=True)
    for name in FILES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    chance, seen = random.Random(0), set()
    for _ in range(60):
        for name in (".gitignore", "a/.gitignore", ".git/info/exclude"):
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text("\r\n".join(chance.sample(PATTERNS, 3)))
        asked = subprocess.run(["git", "check-ignore", *FILES], capture_output=True, text=True)
        git = GitIgnore()
        assert [name for name in FILES if git.ignores(tmp_path / name)] == asked.stdout.split()
        seen.add(asked.stdout)
    assert len(seen) > 10


def test_a_link_to_an_ignored_file_is_ignored(tmp_path):
    (tmp_path / ".gitignore").write_text("private/\n[\n!\n")
    (tmp_path / "link.json").symlink_to("private/task.json")
    assert GitIgnore().ignores(tmp_path / "link.json")
    assert not GitIgnore().ignores(tmp_path / "task.json")
