"""Flags, the environment and `.env`."""

import inspect

import pytest

import hango_eval
from hango_eval._util.options import declared
from hango_eval.ci.inputs import OPTIONS
from hango_eval.cli.local import ServeSettings
from hango_eval.settings import JudgeSettings, Rules, Settings
from tests.support.builders import read_results, write_task


def test_flags_beat_the_environment_which_beats_dotenv(run, tmp_path):
    write_task(tmp_path)
    (tmp_path / ".env").write_text("HANGO_EVAL_LABEL=file\nHANGO_EVAL_REPEAT=2\nHANGO_EVAL_API_KEY=wrong\n")

    run(env={"HANGO_EVAL_LABEL": ""})
    run(env={"HANGO_EVAL_LABEL": "variable"})
    run("--label", "flag", env={"HANGO_EVAL_LABEL": "unused"})

    assert sorted(path.stem for path in tmp_path.glob("evals/results/*.json")) == ["file", "flag", "variable"]
    assert len(read_results(tmp_path, "flag")["tasks"][0]["attempts"]) == 2


@pytest.mark.parametrize(
    ("suffix", "newline", "encoding"),
    [("/", "\n", "utf-8-sig"), ("/v1", "\r\n", "utf-16"), ("/v1/ ", "\r", "utf-8")],
)
def test_dotenv_as_people_save_it(cli, hango, tmp_path, suffix, newline, encoding):
    write_task(tmp_path)
    hango.key = "pa$word${HOME}-123456"
    lines = [f"HANGO_EVAL_BASE_URL = {hango.url}{suffix}", "# note", f"export HANGO_EVAL_API_KEY={hango.key}"]
    (tmp_path / ".env").write_bytes(newline.join(lines).encode(encoding))

    assert cli("run", "--fail-under", 1).returncode == 0


def test_accents_survive_an_ascii_locale(run, tmp_path):
    write_task(tmp_path, "chào")
    (tmp_path / ".env").write_text("HANGO_EVAL_ONLY=chào\n", encoding="utf-8")

    done = run(env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"})

    assert done.returncode == 0 and "chào" in done.stdout


def test_a_dotenv_line_that_cannot_be_read_is_named_and_not_shown(cli, tmp_path):
    (tmp_path / ".env").write_text("A=1\n\nHANGO_EVAL_API_KEY: hunter2hunter2\n")

    done = cli("list")

    assert (done.returncode, done.stderr) == (2, "error: .env: line 3 is not NAME=value\n")


def test_a_key_with_a_trailing_newline_works(run, hango, tmp_path):
    write_task(tmp_path)

    assert run("--fail-under", 1, env={"HANGO_EVAL_API_KEY": hango.key + "\r\n"}).returncode == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--repeat", "0"], "--repeat: '0' is not a whole number"),
        (["--timeout", "5 min"], "--timeout: '5 min' is not a duration"),
        (["--timeout", "0s"], "longer than zero"),
        (["--fail-under", "90"], "from 0 to 1"),
        (["--max-regression", "nan"], "not a number"),
        (["--shard", "0/2"], "I from 1"),
        (["--base-url", "localhost:8080"], "http:// or https://"),
        (["--base-url", "http://me:hunter2@127.0.0.1"], "holds credentials"),
        (["--base-url", "http://127.0.0.1:port"], "--base-url"),
        (["--api-key", "hunter2\nhunter2"], "line break"),
        (["--baseline", "gone.json"], "gone.json: cannot be read"),
        (["--results-dir", "evals/tasks/greet.json"], "cannot be written"),
        (["--repaet", "2"], "--repeat"),
    ],
)
def test_a_bad_setting_is_exit_2_before_any_request(run, hango, tmp_path, arguments, cause):
    write_task(tmp_path)

    done = run(*arguments)

    assert done.returncode == 2 and cause in done.stderr
    assert "hunter2" not in done.stderr
    assert hango.requests == []


def test_missing_settings_are_named(cli, tmp_path):
    write_task(tmp_path)

    done = cli("run")

    assert done.returncode == 2 and "HANGO_EVAL_BASE_URL and HANGO_EVAL_API_KEY" in done.stderr


@pytest.mark.parametrize(("function", "holder"), [(hango_eval.run, Settings), (hango_eval.compare, Rules)])
def test_every_option_is_a_typed_and_documented_keyword_of_the_api(function, holder):
    parameters = inspect.signature(function).parameters

    for name, option in declared(holder).items():
        assert parameters[name].annotation is not inspect.Parameter.empty
        assert name == "tasks" or f"{name}: {option.help}" in function.__doc__


def test_no_key_shows_in_the_settings_repr():
    assert "hunter2" not in repr([Settings(api_key="hunter2"), JudgeSettings(api_key="hunter2")])


def test_a_mistyped_variable_is_named_with_the_likely_one_and_no_real_one_is(cli, tmp_path):
    write_task(tmp_path)
    (tmp_path / ".env").write_text("HANGO_EVAL_MAX_REGRESION=5\nHANGO_EVAL_BLANK=\nhango_eval_repeat=2\n")
    elsewhere = {n: o for n, o in (OPTIONS | declared(ServeSettings)).items() if n not in declared(Settings)}
    env = {option.variables[0]: "1234" for option in elsewhere.values()}
    env |= {"HANGO_EVAL_JUDGE_MODEL": "a", "HANGO_EVAL_LANGFUSE_SECRET_KEY": "b", "HANGO_EVAL_ZZZ": "c"}

    done = cli("list", env=env)

    assert done.returncode == 0
    assert [line for line in done.stderr.splitlines() if "warning" in line] == [
        f"warning: {name} is not a setting, and is ignored.{hint}"
        for name, hint in [
            ("HANGO_EVAL_LANGFUSE_SECRET_KEY", " Did you mean LANGFUSE_SECRET_KEY?"),
            ("HANGO_EVAL_MAX_REGRESION", " Did you mean HANGO_EVAL_MAX_REGRESSION?"),
            ("HANGO_EVAL_ZZZ", ""),
            ("hango_eval_repeat", " Did you mean HANGO_EVAL_REPEAT?"),
        ]
    ]
