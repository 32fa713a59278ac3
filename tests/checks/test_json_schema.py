"""`final_json` with hard answers and odd schemas."""

from tests.support.builders import attempts_by_task, write_task

SLOW = r"^(\w+\s?)+$"
SENTENCE = "An ordinary sentence that goes on for quite a while before it ends!"
DRAFT_4 = "http://json-schema.org/draft-04/schema#"
KEYED = {"patternProperties": {SLOW: {"type": "integer"}}, "additionalProperties": False}
NESTED = {"$schema": DRAFT_4, "pattern": SLOW, "items": {"$ref": "#"}}

ANSWERS = {
    "slow": ({"pattern": SLOW}, f'"{SENTENCE}"', 0, "does not match"),
    "slow-key": (KEYED, f'{{"{SENTENCE}": 1}}', 0, "Additional properties"),
    "slow-nested": (NESTED, f'["{SENTENCE}"]', 0, "$[0]"),
    "key": (KEYED, '{"a b": 1}', 1, "fits"),
    "key-type": (KEYED, '{"a": "1"}', 0, "$.a"),
    "listed": ({"properties": {"a": True}, "additionalProperties": False}, '{"a": 1}', 1, "fits"),
    "named-pattern": ({"properties": {"pattern": {"const": "("}}}, '{"pattern": "("}', 1, "fits"),
    "letters": ({"pattern": r"^\p{L}+$"}, '"Việt"', 1, "fits"),
    "defined": ({"$ref": "#/$defs/n", "$defs": {"n": {"type": "integer"}}}, "1", 1, "fits"),
    "infinite": ({"multipleOf": 0.01}, "1e999", 0, "not JSON"),
}

REFUSED = {
    "dialect": ({"$schema": []}, "$schema should be a string"),
    "circle": ({"$ref": "#"}, "leads back to itself"),
    "dangling": ({"properties": {"a": {"$ref": "#/$defs/gone"}}}, "not inside it"),
    "old": ({"$schema": DRAFT_4, "patternProperties": {"(": {}}}, "does not compile"),
    "lookahead": ({"items": {"pattern": "(?=a)"}}, "RE2"),
    "unevaluated": ({"patternProperties": {"a": {}}, "unevaluatedProperties": False}, "additionalProperties"),
}


def test_answers_are_judged_and_none_hangs(run, tmp_path):
    for name, (schema, text, _, _) in ANSWERS.items():
        write_task(tmp_path, name, {"kind": "final_json", "value": schema}, script={"text": text})

    run(timeout=60)

    graded = attempts_by_task(tmp_path)
    for name, (_, _, score, reason) in ANSWERS.items():
        [check] = graded[name][0]["checks"]
        assert check["score"] == score and reason in check["reason"], name


def test_a_schema_that_cannot_work_is_refused_before_any_request(run, hango, tmp_path):
    for name, (schema, _) in REFUSED.items():
        write_task(tmp_path, name, {"kind": "final_json", "value": schema})

    done = run()

    assert (done.returncode, hango.requests) == (2, [])
    for name, (_, cause) in REFUSED.items():
        assert any(f"{name}.json" in line and cause in line for line in done.stderr.splitlines()), name
