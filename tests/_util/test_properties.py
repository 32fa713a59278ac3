"""Seeded properties of the parsers and the arithmetic."""

import json
import random
import re
from fractions import Fraction
from types import SimpleNamespace

import pytest

from hango_eval._util import jsonio
from hango_eval._util.options import any_text, number
from hango_eval._util.text import printable, safe_name, shorten
from hango_eval._util.units import MICRO_CENTS_PER_DOLLAR, format_cost, parse_duration
from hango_eval.errors import UsageError
from hango_eval.runner.plan import split

PIECES = [*"ab.:/\\ #[\n\r\t\x00\x1b\x85\u2028\"'{},é", "::", "##[", "..", "e\u0302", "\ud83d", "😀"]


@pytest.fixture
def chance():
    return random.Random(11)


def odd_text(chance):
    return "".join(chance.choices(PIECES, k=chance.randrange(12)))


def odd_value(chance, depth=3):
    if depth and chance.random() < 0.6:
        items = [odd_value(chance, depth - 1) for _ in range(chance.randrange(4))]
        return items if chance.random() < 0.5 else {f"k{index}": item for index, item in enumerate(items)}
    return chance.choice([None, True, chance.randrange(-9, 10**12), odd_text(chance).replace("\ud83d", "")])


def test_a_duration_is_the_sum_of_its_parts(chance):
    for _ in range(500):
        hours, minutes, seconds, milliseconds = (chance.randrange(100) for _ in range(4))
        expected = hours * 3600 + minutes * 60 + seconds + 0.5 + milliseconds / 1000
        assert parse_duration(f"{hours}h{minutes}m{seconds}.5s{milliseconds}ms") == pytest.approx(expected)


@pytest.mark.parametrize("text", ["", "s", "5 m", "-1s", "1d", "1m30", "nan", "1e3", "1.2.3", "５s"])
def test_what_is_not_a_duration_is_refused(text):
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(text)


def test_decimals_are_read_exactly(chance):
    for _ in range(500):
        thousandths = chance.randrange(100_001)
        text = f"{thousandths // 1000}.{thousandths % 1000:03d}"
        assert number("0", "100")(text) == Fraction(thousandths, 1000)


def test_a_cost_is_shown_within_five_percent_and_never_as_zero(chance):
    for _ in range(2000):
        micro_cents = chance.randrange(1, 10 ** chance.randrange(1, 13) + 1)
        shown = float(format_cost(micro_cents)[1:].replace(",", "")) * MICRO_CENTS_PER_DOLLAR
        assert shown == pytest.approx(micro_cents, rel=0.051)


def test_json_reads_the_same_in_every_encoding(chance):
    for _ in range(500):
        value = {"value": odd_value(chance)}
        text = json.dumps(value, ensure_ascii=chance.random() < 0.5)
        encoding = chance.choice(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
        assert jsonio.parse_document(text.encode(encoding), "file") == value


def test_damaged_json_is_read_as_storable_values_or_refused_by_name(chance):
    outcomes = set()
    for _ in range(2000):
        data = bytearray(json.dumps([odd_value(chance), odd_text(chance)]).encode())
        data[chance.randrange(len(data))] = chance.randrange(256)
        try:
            json.dumps(jsonio.parse_document(bytes(data), "file"), ensure_ascii=False).encode()
            outcomes.add("read")
        except UsageError as error:
            outcomes.add(str(error).partition(":")[0])
    assert outcomes == {"read", "file"}


def test_nesting_is_limited_at_exactly_the_stated_depth():
    assert jsonio.parse("[" * 100 + "]" * 99 + ", []]")
    with pytest.raises(ValueError, match="nested"):
        jsonio.parse("[" * 101 + "]" * 101)


def test_labels_get_distinct_flat_names(chance):
    labels = {any_text(odd_text(chance).replace("\ud83d", "")) for _ in range(2000)}
    names = set(map(safe_name, labels))
    assert len(names) == len(labels)
    assert all(re.fullmatch(r"\w[\w.-]*", name, re.ASCII) for name in names)


def test_printable_text_is_inert_and_shortened_text_is_one_line(chance):
    for _ in range(5000):
        text = odd_text(chance)
        shown = printable(text)
        assert not re.search(r"(?m)^\s*::|##\[|[\x00\x1b\r\x85\u2028\ud83d]", shown), text
        assert len(shorten(text, 5)) <= 5 and len(shorten(text, 5).splitlines()) <= 1


def test_shards_partition_the_tasks_evenly_whatever_their_order(chance):
    for _ in range(200):
        durations = {f"t{index}": chance.randrange(1, 100) for index in range(chance.randrange(1, 40))}
        tasks, count = [SimpleNamespace(id=name) for name in durations], chance.randrange(1, 8)
        shards = split(tasks, count, durations)
        loads = [sum(durations[task.id] for task in shard) for shard in shards]
        assert sorted(task.id for shard in shards for task in shard) == sorted(durations)
        assert max(loads) - min(loads) <= max(durations.values())
        assert split(chance.sample(tasks, len(tasks)), count, durations) == shards
