"""Reading YAML."""

import json
import random

import pytest
import yaml

from hango_eval._util.validation import resolved
from hango_eval.suite import yamlio

LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40))
TOWER = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))


def test_nothing_is_guessed():
    words = ["no", "on", "1.10", "007", "0x1F", "1_000", "12:30", "2026-01-02", "true", ".inf", "1e999"]

    assert yamlio.parse(f"[{', '.join(words)}]") == words
    assert resolved(yamlio.parse(f"[{', '.join(words)}, '5', 5]")) == [
        *["no", "on", 1.1, "007", "0x1F", "1_000", "12:30", "2026-01-02", True, ".inf", "1e999", "5", 5]
    ]


def test_aliases_merges_and_several_documents():
    text = "---\n- &a {x: a, y: b}\n- {y: c, <<: *a} # note\n---\nz: !!str 5\n---\n"

    assert yamlio.parse(text) == [[{"x": "a", "y": "b"}, {"x": "a", "y": "c"}], {"z": "5"}]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: b\nc: !!python/object/apply:os.system [ls]", "line 2: tags such as !!python"),
        ("a: b\na: c", "line 2: the key 'a' is repeated"),
        ("a: b\ninput: {{case.q}}", "line 2: a value that starts with {{ needs quotes"),
        ("a: b\ninput: {{case.q}} now", "line 2.*starts with {{ needs quotes"),
        ("é😀: b\ninput: Where is order #12?", "line 2: a # starts a comment"),
        ("input: Note: this", "line 1.*a colon and a space"),
        ("a: {amount: 1,000}", "'000' has no value"),
        ("a: b\nc:\u00a0d\ne: f", "line 2: it has a no-break space"),
        ("```yaml\na: b\n```", "line 1.*code fence"),
        ("a:\n\tb: c", "line 2.*not tabs"),
        ('a: "\\d+"', "backslash"),
        ('a: b\nc: "open\nd: e\n', "line 2"),
        ("a: b\nc: \x07", "line 2.*U\\+0007"),
        ("a: &a [*a]", "no &a ends before"),
        ("# nothing\n", "empty"),
        pytest.param(LAUGHS, "aliases expand to more than", id="laughs"),
        pytest.param(TOWER, "nested more than 100", id="tower"),
        pytest.param("[" * 100_000, "nest", id="deep"),
    ],
)
def test_refusals_give_the_line_and_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        yamlio.parse(text)


def random_value(rng, depth):
    if depth and rng.random() < 0.6:
        items = [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
        return items if rng.random() < 0.5 else {f"k{index}": item for index, item in enumerate(items)}
    words = "".join(rng.choices(["a", " ", "#", ":", "\n", "é", "'", '"', "{{", "no", "-", "1"], k=4))
    return rng.choice([words, rng.randint(-99, 99), round(rng.random(), 3), True, None])


def test_what_yaml_and_json_writers_write_reads_back_and_damage_is_only_ever_refused():
    rng = random.Random(3)
    for _ in range(300):
        value = {"top": random_value(rng, 3)}
        for text in (yaml.safe_dump(value), json.dumps(value)):
            assert resolved(yamlio.parse(text)) == value
            cut = rng.randrange(len(text))
            try:
                yamlio.parse(text[:cut] + rng.choice("&*![]{}:\t'\"%?\n") + text[cut + 1 :])
            except ValueError as error:
                assert str(error).startswith("line ")


def test_lines():
    lines = yamlio.LineFinder("id: a\nchecks:\n  - kind: x\n  - kind: y\n    value: z\n")

    assert [lines.of(path) for path in ([], ["checks", 0], ["checks", 1, "y", "value"], ["checks", 9])] == [
        *[1, 3, 5, 2]
    ]
