"""Text that reads the same, reasoning, and numbers in words."""

import random
import unicodedata
from decimal import Decimal

import pytest

from hango_eval._util.text import normalized, without_reasoning
from hango_eval.checks import text
from hango_eval.checks.text import last_number, read_number

SAME = [
    ("can't", "can’t"),
    ('"a"', "“a”"),
    ("12 kg", "12\u00a0kg"),
    ("12 kg", "12\u202fkg"),
    ("e-mail", "e‑mail"),
    ("10-12", "10–12"),
    ("-5", "−5"),
    ("password", "pass\u200bwo\u00adrd"),
    ("A12", "Ａ１２"),
    ("file", "ﬁle"),
    ("wait...", "wait…"),
    ("a\nb", "a\r\nb"),
    ("Hà Nội", unicodedata.normalize("NFD", "Hà Nội")),
]


@pytest.mark.parametrize(("plain", "fancy"), SAME)
def test_text_that_reads_the_same_is_the_same_either_way_round(plain, fancy):
    for said, wanted in ((plain, fancy), (fancy, plain)):
        assert text.contains(f"So {said}!", wanted) and text.equals(f" {said}\n", wanted)
        assert text.matches(said, "^" + wanted.replace(".", r"\.") + "$") or "\r" in wanted
        assert text.masked(f"So {said}!", wanted) == "So [masked]!"


@pytest.mark.parametrize(
    ("said", "wanted"),
    [
        ("10²", "102"),
        ("ma", "mà"),
        ("a-b", "—"),
        ("can't", "’"),
        ("ab", "\u200b"),
        ("a - b", "\n- "),
        ("A", "a"),
    ],
)
def test_text_that_reads_differently_differs(said, wanted):
    assert not text.contains(said, wanted) and not text.equals(said, wanted)


def test_a_space_stands_for_a_line_break_or_several_spaces():
    assert text.contains("4111\n1111   1111", "4111 1111 1111")
    assert text.masked("card 4111\n1111.", "4111 1111") == "card [masked]."


def test_patterns_about_special_characters_keep_their_meaning():
    assert text.matches("a’", r"\x{2019}") and text.matches("a’", "[‘-”]")
    assert not text.matches("ab", "\u200b") and not text.matches("a’", "^[^’]*$")
    assert not text.matches("waitabc", "wait…")


def test_masking_leaves_nothing_that_the_check_would_find():
    rng = random.Random(1)
    letters = ["a", "S", "ß", "s", " ", "\n", "\u00a0", "’", "'", "\u200b", "é", "e\u0301"]
    for _ in range(3000):
        said, wanted = ("".join(rng.choices(letters, k=k)) for k in (12, 2))
        assert normalized(normalized(said)) == normalized(said)
        if wanted.strip():
            for ignore_case in (False, True):
                rest = text.masked(said, wanted, ignore_case).replace("[masked]", "#")
                assert not text.contains(rest, wanted, ignore_case), (said, wanted)


@pytest.mark.parametrize(
    ("said", "answer"),
    [
        ("<think>Maybe 42? No.</think>It is 41.", "It is 41."),
        ("\n<Thinking>a\nb</Thinking>\n\nc", "c"),
        ("Maybe 42?</think>41", "41"),
        ("<think>Maybe 42", ""),
        ("<think>a</think>b <reasoning>c</reasoning>d", "b d"),
        ("Use the <think> tag for 42.", "Use the <think> tag for 42."),
        ("Write `<think>a</think>` first.", "Write `<think>a</think>` first."),
        (" as it is\n", " as it is\n"),
    ],
)
def test_reasoning_is_not_the_answer(said, answer):
    assert without_reasoning(said) == answer


@pytest.mark.parametrize(
    ("said", "number"),
    [
        ("From 3 items, it is $1,234.50.", "1234.5"),
        ("142.55", "142.55"),
        ("1,234", "1234"),
        ("1,234,567", "1234567"),
        ("1234,567", "1234567"),
        ("42,5 €", "42.5"),
        ("0,125", "0.125"),
        ("1.234,56", "1234.56"),
        ("1.234.567", "1234567"),
        ("12,34,567", "1234567"),
        ("1\u202f234\u202f567", "1234567"),
        ("in 5 100", "100"),
        ("It is −7.", "-7"),
        ("-$3.20", "-3.2"),
        ("pages 10-12", "12"),
        ("order A-17", "17"),
        ("1,2,3", "3"),
        ("1, 2", "2"),
        ("about .5", "0.5"),
        ("Done.5", "5"),
        ("1.5e3", "1500"),
        ("**４２**", "42"),
        ("25 m²", "25"),
        ("42" + " and so on" * 1000, "42"),
        ("none", None),
    ],
)
def test_the_last_number(said, number):
    assert last_number(said) == (number and Decimal(number))


def test_numbers_read_back_in_each_countrys_spelling():
    rng = random.Random(2)
    for _ in range(2000):
        number = Decimal(rng.randint(-(10 ** rng.randint(1, 14)), 10 ** rng.randint(1, 14))) / 100
        for group, mark in (",", "."), (".", ","), ("\u00a0", ","), ("'", "."), ("", ","), ("", "."):
            written = f"{number:,.2f}".translate({ord(","): group, ord("."): mark})
            assert read_number(written) == last_number(f"It is {written}.") == number, written
    assert [read_number(word) for word in ("", "1 2", "A1", "1.2.3", "NaN", "9" * 5000)] == [None] * 6
