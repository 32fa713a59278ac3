"""Sheets as people save them."""

import csv
import io
import json
import random
from pathlib import Path

import pytest

from hango_eval.suite import sheets

WANTED = {"question", "expected_answer"}
ROWS = [
    {"id": "a", "question": 'Say "hi", then\nstop; now', "expected_answer": "007"},
    {"id": "b", "question": "Hà Nội?"},
]
CLEAN = 'id,question,expected_answer\na,"Say ""hi"", then\nstop; now",007\nb,Hà Nội?,\n'
SEMICOLONS = 'id;question;expected_answer\na;"Say ""hi"", then\nstop; now";007\nb;Hà Nội?;\n'


def read(text, suffix=".csv", wanted=WANTED):
    return sheets.from_file(Path(f"sheet{suffix}"), text, wanted)


def cells(*arguments):
    return [row.cells for row in read(*arguments).rows]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        SEMICOLONS,
        f"```csv\n{CLEAN}```\n",
        "sep=;\n" + SEMICOLONS,
        'Refund cases, "final"; v2\n,,\n\n' + CLEAN,
        CLEAN.replace("id,question,expected_answer", " ID , Question ,Expected answer,,"),
        CLEAN.replace("\nb,", "\n\n,,\n  \nb, ").replace("?,", "? ") + ",,\n\n",
        CLEAN.replace("\nb,", "\nID,Question,expected_answer\nb,"),
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_rows(text):
    assert cells(text) == ROWS


def test_json_lines_keep_each_number_as_it_was_typed():
    text = (
        '{"Question": 1.10, "expected answer": true}\r\n\n{"question": "a\u2028b", "expected_answer": null}'
    )

    assert cells(text, ".jsonl") == [
        {"question": "1.10", "expected_answer": "true"},
        {"question": "a\u2028b"},
    ]


@pytest.mark.parametrize(
    "typed",
    [
        [['"Unfinished', "a"], ["Plain", "b"], ['A nail of 12"', "c"]],
        [['"Unfinished', "a"], ["A nail", '12"']],
        [["Quote it", '"Unfinished'], ["Plain", "b"]],
        [['"Carpe diem" means what?', "a"], ['Say "hi"', '"Hi", then "bye"']],
    ],
)
def test_quotes_that_were_typed_into_a_tsv_stay_as_typed(typed):
    text = "\n".join(map("\t".join, [["question", "expected_answer"], *typed]))

    assert [list(row.values()) for row in cells(text, ".tsv")] == typed


def test_a_typed_row_leaves_the_quoted_rows_of_a_tsv_whole():
    text = 'question\texpected_answer\n"Hi" there\ta\n"Two\nlines"\t"b ""c"""\nLast\td\n'

    rows = read(text, ".tsv").rows

    assert [(row.place, *row.cells.values()) for row in rows] == [
        ("line 2", '"Hi" there', "a"),
        ("line 3", "Two\nlines", 'b "c"'),
        ("line 5", "Last", "d"),
    ]


def test_a_single_column_that_stray_quotes_would_join_is_refused():
    with pytest.raises(ValueError, match="would join these lines"):
        read('question\n"Unfinished\nPlain\nA nail of 12"\n', ".tsv", {"question"})


def test_a_single_column_keeps_its_commas():
    assert cells("question\nHello, you\nBye\n", ".csv", {"question"})[0] == {"question": "Hello, you"}


@pytest.mark.parametrize(
    ("text", "suffix", "cause"),
    [
        ("", ".csv", "empty"),
        ("question,expected_answer\n", ".csv", "no rows"),
        (
            "question,expected_anser\na,b",
            ".csv",
            "no column 'expected_answer'. Did you mean 'expected_anser'",
        ),
        ("question,expected_answer,Question\na,b,c", ".csv", "line 1: two columns are named 'question'"),
        ("question,expected_answer\na,b\nHow much?,42,5\n", ".csv", "line 3: the row has more cells"),
        ('question,expected_answer\na,b\n"open,c\nd,e\n', ".csv", 'line 3: a cell starts with "'),
        ('{"question": "a"}\n{"question": }', ".jsonl", "line 2, column 14"),
        ('{"question": "a", "question": "b"}', ".jsonl", "line 1: the key 'question' is repeated"),
        ("question,expected_answer\na,5\nTotal,5", ".csv", "line 3: this looks like a row of totals"),
        ("question,expected_answer\n# old\na,5", ".csv", "line 2: this looks like a comment"),
        (
            "question,expected_answer,x\na,b,#N/A\nc,#REF!,",
            ".csv",
            "line 3: the column 'expected_answer' holds #REF",
        ),
        ('[\n{"question": "a"},\n]', ".json", "line 3, column 1: .*trailing comma"),
        ('["a"]', ".jsonl", "row 1: a row should be an object"),
        ("rows: []", ".yaml", "should hold a list of rows"),
        ('question,expected_answer\n"Hi,a\nBye,b\nA nail,2"', ".csv", "line 2: .* on line 4 would join"),
        pytest.param("question,expected_answer\n" + "a,b\n" * 100_001, ".csv", "100,000 rows", id="long"),
    ],
)
def test_what_cannot_be_read_one_way_is_refused(text, suffix, cause):
    with pytest.raises(ValueError, match=cause):
        read(text, suffix)


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ('n,m\n"1,250",a', "1250"),
        ("n,m\n1.250,a", "1.250"),
        ("n;m\n1,250;a\n42,5;b", "1.250"),
        ("n;m\n1.250;a\n42,5;b", "1250"),
        ('n,m\n"1,250",a\n"42,5",b', "1.250"),
        ("n;m\n1,250;a\n42.5;b", "1250"),
        ("n;m\n1,250;a", None),
        ("n;m\n1.250;a", None),
        ('n,m\n"1,250",a\n"42,5",b\n1.5,c', None),
    ],
)
def test_a_mark_before_three_digits_is_read_as_its_column_shows_or_refused(text, number):
    sheet = read(text, ".csv", {"n"})
    cell = sheet.rows[0].cells["n"]
    if number:
        assert sheet.as_number("n", cell) == number
    else:
        with pytest.raises(ValueError, match=f"write 1250 or {cell}0"):
            sheet.as_number("n", cell)


def test_whatever_a_csv_or_json_writer_writes_reads_back():
    rng = random.Random(4)
    pieces = ["a", ",", ";", "\t", '"', "\n", " ", "|", "é", "#", "\\", "\u2028"]
    for _ in range(300):
        rows = [{name: f"x{''.join(rng.choices(pieces, k=5))}y" for name in sorted(WANTED)} for _ in range(3)]
        file = io.StringIO()
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        writer = csv.DictWriter(file, sorted(WANTED), delimiter=rng.choice(",;\t|"), quoting=quoting)
        writer.writeheader()
        writer.writerows(rows)
        assert cells(file.getvalue(), rng.choice([".csv", ".tsv"])) == rows
        assert cells("\n".join(json.dumps(row, ensure_ascii=False) for row in rows), ".jsonl") == rows
