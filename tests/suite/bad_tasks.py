"""Task files that must be refused, each with words that its message has."""

from tests.support.builders import task


def without(key):
    return {name: value for name, value in task().items() if name != key}


BAD = {
    "key": (task(inputt="x"), "unknown key 'inputt'. Did you mean 'input'?"),
    "check-key": (task("a", {"kind": "tool_called", "value": "x", "mn": 2}), "Did you mean 'min'?"),
    "step-key": (task(steps=[{"input": "a", "newsession": True}]), "Did you mean 'new_session'?"),
    "kind": (task("a", {"kind": "final_contain", "value": "x"}), "Did you mean 'final_contains'"),
    "bare-kind": (task("a", {"kind": "contains", "value": "x"}), "Did you mean 'final_contains'?"),
    "synonym": (task(prompt="x"), "unknown key 'prompt'. Did you mean 'input'?"),
    "number": (task("a", {"kind": "final_contains", "value": 391}), "in double quotes"),
    "nonse": (task("a", {"kind": "final_not_contains", "value": "{{nonse}}"}), "Did you mean {{nonce}}?"),
    "upper-nonce": (task(steps=[{"input": "{{ Nonce }}"}]), "Did you mean {{nonce}}?"),
    "sead": (task(input="{{sead.code}}"), "Did you mean {{seed.code}}?"),
    "hidden-checks": (without("checks") | {"chekcs": []}, "at least one check"),
    "hidden-input": (without("input") | {"prompt": "x"}, "'input' is missing"),
    "unsound-twin": (task("twin", inputt="x"), "the id 'twin' is also used by"),
    "no-kind": (task("a", {"value": "x"}), "checks[0]: 'kind' is missing"),
    "no-id": (without("id"), "'id' is missing"),
    "no-input": (without("input"), "'input' is missing"),
    "blank-input": (task(input=" \n"), "input: should not be blank"),
    "both": (task(steps=[{"input": "a"}]) | {"input": "b"}, "not both"),
    "no-steps": (task(steps=[]), "steps: should not be empty"),
    "no-checks": (task(checks=[]), "at least one check"),
    "pattern": (task("a", {"kind": "final_matches", "value": "(?=x)"}), "does not compile"),
    "backspace": (task("a", {"kind": "final_matches", "value": "\bx"}), "word boundary"),
    "empty-value": (task("a", {"kind": "final_contains", "value": ""}), "should not be blank"),
    "min-zero": (task("a", {"kind": "tool_called", "value": "x", "min": 0}), "greater than 0"),
    "limit": (task("a", {"kind": "max_turns", "value": "six"}), "valid integer"),
    "boolean-limit": (task("a", {"kind": "max_turns", "value": True}), "whole number"),
    "state": (task("a", {"kind": "run_state", "value": "done"}), "'succeeded'"),
    "schema": (task("a", {"kind": "final_json", "value": {"type": "objet"}}), "not a JSON Schema"),
    "ref": (task("a", {"kind": "final_json", "value": {"$ref": "other.json"}}), "not inside it"),
    "seed": (task(input="{{seed.x}}"), "no 'setup'"),
    "function": (task(setup="gone.py:f"), "no file 'gone.py'"),
    "target": (task(target="chta"), "Did you mean 'chat'?"),
    "list": ([[task()]], "task 1: a task should be an object"),
    "repeated": ('{"id": "a", "id": "b"}', "the key 'id' is repeated"),
    "comma": ('{"id": "a",\n}', "trailing comma"),
    "comment": ('{\n// note\n"id": "a"}', "line 2, column 1: JSON does not allow comments"),
    "quotes": ("{“id”: 1}", "straight double quotes"),
    "backslash": (r'{"id": "\d"}', "must be doubled"),
    "empty": ("", "the file is empty"),
    "latin-1": ('{"id": "é"}'.encode("latin-1"), "save it as UTF-8"),
    "nested": ('{"agent": ' + "[" * 150 + "]" * 150 + "}", "nested more than 100"),
    "very-nested": ("[" * 1_000_000, "nested more than 100"),
    "huge": (" " * (17 * 1024 * 1024), "limit of 16 MB"),
}
